"""Store transformers' word error rate on the corpus: `python -m reference.word_errors MODEL...`."""

import json
import sys

from reference import load_reference
from reference.corpus import RATES, read, trained, transcripts, word_error_rate

for name in sys.argv[1:]:
    reference, truth = load_reference(trained(name)), transcripts()
    texts = reference.texts([read(path) for path in truth])
    rate = word_error_rate(truth.values(), texts, normalised=not name.startswith("wav2vec2"))
    rates = json.loads(RATES.read_text()) if RATES.exists() else {}
    RATES.write_text(json.dumps(rates | {name: rate}, indent=2, sort_keys=True) + "\n")
