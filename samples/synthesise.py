"""Make `hello.flac` with the Piper voice en_US-ljspeech-medium. Needs `pip install piper-tts`."""

from pathlib import Path

import numpy as np
import soundfile
from huggingface_hub import hf_hub_download
from piper import PiperVoice

TEXT = "The small boat left the harbor just before the rain began."
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"

model, config = (hf_hub_download("rhasspy/piper-voices", VOICE + end) for end in ("", ".json"))
voice = PiperVoice.load(model, config)
samples = np.concatenate([chunk.audio_int16_array for chunk in voice.synthesize(TEXT)])
soundfile.write(Path(__file__).with_name("hello.flac"), samples, voice.config.sample_rate)
