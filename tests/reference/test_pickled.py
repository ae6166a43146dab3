"""`pytorch_model.bin` as PyTorch writes it, in both of its formats."""

import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import speechenc
from reference.corpus import relative_error
from speechenc.store.pickled import read_pickled
from tests.helpers import layer_of
from tests.test_families import stored

pytestmark = pytest.mark.parametrize("zipped", [True, False])


def test_types_views_and_truncation(tmp_path, zipped):
    base, path = torch.randn(6, 8, generator=torch.manual_seed(0)), tmp_path / "weights.bin"
    weights = {
        "whole": base,
        "view": base[2:, 1:5].T,
        "half": base.half(),
        "brain": base.bfloat16(),
        "parameter": torch.nn.Parameter(base + 1),
    }
    torch.save(weights | {"steps": torch.tensor(3)}, path, _use_new_zipfile_serialization=zipped)
    found = read_pickled(path)
    assert found.keys() == weights.keys()
    for name, values in weights.items():
        assert np.array_equal(found[name].floats(), values.detach().float().numpy()), name
    for size in range(0, path.stat().st_size, 13):
        (tmp_path / "cut.bin").write_bytes(path.read_bytes()[:size])
        with pytest.raises(speechenc.ModelError, match="damaged"):
            read_pickled(tmp_path / "cut.bin")


def test_a_checkpoint_runs(checkpoint, tmp_path, zipped):
    folder = shutil.copytree(checkpoint("wav2vec2-base"), tmp_path / "model")
    weights = load_file(folder / "model.safetensors")
    torch.save(weights, folder / "pytorch_model.bin", _use_new_zipfile_serialization=zipped)
    (folder / "model.safetensors").unlink()
    samples, expected = stored("wav2vec2-base")
    with speechenc.load(f"{folder}:f32") as model:
        assert relative_error(layer_of(model, samples, "ctc"), expected["ctc"]) < 1e-4
