"""What is special to Inkling: exact windows, and checkpoints of which little is wanted."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save

import speechenc
from reference.checkpoints import voice_like
from tests.test_hub import hub as hub
from tests.test_hub import info


@pytest.mark.parametrize("chunk", [None, 1, 1.03, 2.5, 7.77])
@pytest.mark.parametrize("layer", ["features", "output"])
def test_long_audio_is_exact_whatever_the_window(checkpoint, chunk, layer):
    samples = voice_like(45 * 16000 + 1)
    with speechenc.load(checkpoint("inkling")) as model:
        whole, cut = (
            model.encode(samples, sample_rate=16000, layer=layer, chunk=each) for each in (0, chunk)
        )
    assert cut.window
    np.testing.assert_array_equal(cut.times, whole.times)
    np.testing.assert_array_equal(cut.embeddings, whole.embeddings)


def test_only_the_shards_with_a_tower_are_fetched(hub, checkpoint):
    folder = checkpoint("inkling")
    weights = load_file(folder / "model.safetensors")
    weights["model.llm.embed.weight"] = np.zeros((4, 96), np.float32)
    places = {name: f"{name.split('.')[1]}.safetensors" for name in weights}
    hub.files = {path.name: path.read_bytes() for path in folder.glob("*.json")}
    hub.files["model.safetensors.index.json"] = json.dumps({"weight_map": places}).encode()
    for shard in set(places.values()):
        hub.files[shard] = save({name: weights[name] for name in places if places[name] == shard})
    assert json.loads(info("org/repo").text)["family"] == "inkling"
    fetched = {path.rpartition("/")[2] for path in hub.requests if path.endswith(".safetensors")}
    assert fetched == {"audio.safetensors", "visual.safetensors"}
    hub.requests.clear()
    assert (info("org/repo:q8_0").status, hub.requests) == (0, [])


def test_other_levels_are_refused(cli, checkpoint, tmp_path):
    path = shutil.copytree(checkpoint("inkling"), tmp_path / "model") / "config.json"
    path.write_text(path.read_text().replace("-7.0", "-5.0"))
    cli("info", "-q", path.parent).assert_fails(1, "dmel_min_value")
