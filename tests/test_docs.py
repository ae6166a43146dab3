"""The examples in the manual run."""

import re
from pathlib import Path

import speechenc
from reference.checkpoints import voice_like
from speechenc.models import registry

DOCS = Path(__file__).parents[1] / "docs"


def python_blocks(name):
    return re.findall(r"```python\n(.*?)```", (DOCS / name).read_text(), re.DOTALL)


def test_a_family_is_one_file_and_one_registry_line(monkeypatch, empty_cache):
    names = {"__name__": __name__}
    exec(python_blocks("adding-a-family.md")[0], names)
    family = names["FAMILY"]
    monkeypatch.setattr(registry, "FAMILIES", (*registry.FAMILIES, family))
    monkeypatch.setitem(
        registry.CATALOGUE, "plain-small", (family, family.catalogue["plain-small"])
    )
    with speechenc.load("random:plain-small:q8_0") as model:
        result = model.encode(voice_like(45 * 16000), sample_rate=16000, layer="all")
    assert result.embeddings.shape == (3, 45 * 50, 64)
