"""PyTorch's own tensors and data loaders, with trained weights."""

import numpy as np
import pytest
import soundfile
import torch

import speechenc
from reference.corpus import trained, transcripts


@pytest.fixture(scope="module")
def model():
    with speechenc.load(trained("moonshine-tiny"), threads=1) as model:
        yield model


@pytest.fixture(scope="module")
def paths():
    return sorted(transcripts(), key=lambda path: path.stat().st_size)[:6]


@pytest.mark.parametrize(
    "tensor_of",
    [
        lambda x: x.requires_grad_() * 1,
        lambda x: x.bfloat16(),
        lambda x: x.half()[None],
        lambda x: x.double().expand(2, -1),
        lambda x: (x * 32768).short()[None],
        lambda x: (x * 2**31).int(),
        lambda x: torch.stack([x, x], 1)[:, 0],
    ],
)
def test_a_tensor_gives_the_text_of_its_file(model, paths, tensor_of):
    samples, rate = soundfile.read(paths[-1], dtype="float32")
    text = model.transcribe(paths[-1]).text
    assert model.transcribe((tensor_of(torch.from_numpy(samples)), rate)).text == text != ""


@pytest.mark.parametrize(
    "tensor", [torch.zeros(8000, device="meta"), torch.zeros(8000).to_sparse(), torch.ones(4, 8000)]
)
def test_a_tensor_that_is_not_one_clip_is_refused(model, tensor):
    with pytest.raises(speechenc.AudioError):
        model.encode(tensor, sample_rate=16000)


class Pooled(torch.utils.data.Dataset):
    def __init__(self, model, paths):
        self.model, self.paths = model, paths

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.model.encode(self.paths[index], pool="mean").embeddings


@pytest.mark.parametrize("start", ["fork", "spawn", "forkserver"])
def test_the_workers_of_a_data_loader_use_the_model(model, paths, start):
    expected = [each.embeddings for each in model.encode_many(paths, pool="mean")]
    loader = torch.utils.data.DataLoader(
        Pooled(model, paths), 2, num_workers=2, multiprocessing_context=start, timeout=120
    )
    np.testing.assert_array_equal(torch.cat(list(loader)), expected)


def test_a_data_loader_that_forks_feeds_many(model, paths):
    rows = [dict(zip(("array", "sampling_rate"), soundfile.read(p), strict=True)) for p in paths]
    loader = torch.utils.data.DataLoader(rows, None, num_workers=2, multiprocessing_context="fork")
    two_epochs = (row for _ in range(2) for row in loader)
    texts = [each.text for each in model.transcribe_many(two_epochs)]
    assert texts == 2 * [model.transcribe(path).text for path in paths]
