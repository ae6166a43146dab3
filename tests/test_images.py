"""Pictures through `encode`. Their values are compared with transformers' in `reference/`."""

import json
import shutil
import sys

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file, save_file

import speechenc
from tests.helpers import write_clip

PIXELS = np.random.RandomState(0).randint(0, 256, (70, 100, 3), np.uint8)


@pytest.fixture(scope="module")
def model(checkpoint):
    with speechenc.load(checkpoint("inkling")) as model:
        yield model


@pytest.fixture
def picture(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "picture.png")
    return tmp_path / "picture.png"


@pytest.fixture
def encode(cli, checkpoint, picture):
    return lambda line: cli("encode", "-q", "-m", checkpoint("inkling"), *line.split())


def assert_shows(model, path, pixels):
    """Undo the normalisation and the cutting into patches. Outside the picture lies -1."""
    rows, columns = -(-pixels.shape[0] // 40), pixels.shape[1] // 40 + 1
    patches = model.encode(path, layer="features").embeddings.reshape(rows, columns, 40, 40, 3)
    found = np.block([[[patch] for patch in row] for row in patches])
    found = 255 * (found * [0.268630, 0.261303, 0.275777] + [0.481455, 0.457828, 0.408211])
    expected = np.full(found.shape, -1.0)
    expected[: pixels.shape[0], : pixels.shape[1]] = pixels
    np.testing.assert_allclose(found, expected, atol=1e-2)


def read_json(path):
    return np.array(json.loads(path.read_text())["embeddings"], np.float32)


READERS = {
    "npy": np.load,
    "npz": lambda path: np.load(path)["embeddings"],
    "safetensors": lambda path: load_file(path)["embeddings"],
    "json": read_json,
    "jsonl": read_json,
}


@pytest.mark.parametrize("format", READERS)
def test_every_format_holds_a_row_per_patch(encode, model, picture, format):
    assert encode(f"picture.png -o out.{format}").text == ""
    result = READERS[format](picture.with_name(f"out.{format}"))
    assert result.shape == (6, 96)
    np.testing.assert_array_equal(result, model.encode(picture).embeddings)


def test_pictures_and_audio_in_one_run(encode, model, picture):
    write_clip("clip.wav")
    lines = encode("picture.png clip.wav --pool mean").text.splitlines()
    image, audio = map(json.loads, lines)
    assert (image["duration"], audio["duration"], audio["frame_rate"]) == (0, 1, 20)
    mean = model.encode(picture).embeddings.mean(0)
    np.testing.assert_allclose(image["embeddings"], mean, atol=1e-6)


@pytest.mark.parametrize(("options", "words"), [("", "a row per patch"), ("--pool max", "patches")])
def test_a_terminal_is_told_nothing_of_seconds(encode, monkeypatch, options, words):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    outcome = encode(f"picture.png --timing {options}")
    assert words in outcome.text
    for word in ("second", "real time", "0 s", "frames"):
        assert word not in outcome.text + outcome.err


@pytest.mark.parametrize("size", [(1, 1), (39, 39), (40, 40), (41, 41), (70, 100)])
def test_patches_around_their_size(model, picture, size):
    pixels = PIXELS[: size[0], : size[1]]
    Image.fromarray(pixels).save(picture)
    assert_shows(model, picture, pixels)


@pytest.mark.parametrize("name", ["a.bmp", "a.TIF", "a.webp", "a.jpg", "a.gif"])
def test_other_kinds_of_file(model, tmp_path, name):
    Image.fromarray(PIXELS).save(tmp_path / name)
    with Image.open(tmp_path / name) as image:
        assert_shows(model, tmp_path / name, np.asarray(image.convert("RGB")))


@pytest.mark.filterwarnings("error")
def test_greys_and_transparency(model, picture):
    grey = PIXELS[..., :1]
    for stored in (grey[..., 0], grey[..., 0] * np.uint16(257), PIXELS[..., :2]):
        Image.fromarray(stored).save(picture)
        assert_shows(model, picture, grey)
    Image.fromarray(grey[..., 0]).convert("P").save(picture, transparency=bytes(range(256)))
    assert_shows(model, picture, grey)


def test_a_photograph_is_turned_upright(model, picture):
    exif = Image.Exif()
    exif[0x0112] = 6  # To be turned clockwise.
    Image.fromarray(PIXELS).save(picture, exif=exif)
    assert_shows(model, picture, np.rot90(PIXELS, -1))


@pytest.mark.parametrize(
    ("scale", "longest", "size"),
    [(2, 2048, (200, 140)), (2, 135, (135, 95)), (2, 50, (100, 70)), (0.5, 2048, (50, 35))],
)
def test_a_checkpoint_says_how_to_resize(checkpoint, picture, tmp_path, scale, longest, size):
    folder = shutil.copytree(checkpoint("inkling"), tmp_path / "model")
    settings = {"rescale_image_frac": scale, "rescale_image_max_upscaled_long_edge": longest}
    (folder / "processor_config.json").write_text(json.dumps({"image_processor": settings}))
    resized = Image.fromarray(PIXELS).resize(size, Image.Resampling.LANCZOS)
    with speechenc.load(speechenc.convert(folder, tmp_path / "model.gguf")) as model:
        assert_shows(model, picture, np.asarray(resized))


def test_a_picture_too_large_for_one_batch(model, picture):
    strip = PIXELS[:40, :80]
    Image.fromarray(strip).save(picture)
    expected = np.tile(model.encode(picture).embeddings, (130, 1))
    Image.fromarray(np.tile(strip, (130, 1, 1))).save(picture)
    np.testing.assert_allclose(model.encode(picture).embeddings, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("kept", "cause"), [(0, "not an image"), (20, "image"), (5000, "truncated")]
)
def test_a_picture_cut_short(encode, picture, kept, cause):
    picture.write_bytes(picture.read_bytes()[:kept])
    encode("picture.png -o a.npy").assert_fails(1, "picture.png", cause)
    assert not picture.with_name("a.npy").exists()


def test_a_missing_picture(encode):
    encode("other.png -o a.npy").assert_fails(1, "other.png", "No such file")


@pytest.mark.parametrize("limit", [6000, 1000])
def test_a_picture_with_too_many_pixels(encode, monkeypatch, limit):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", limit)
    encode("picture.png -o a.npy").assert_fails(1, "picture.png", "7000 pixels")


@pytest.mark.parametrize(
    ("options", "word"),
    [
        ("--offset 1", "offset"),
        ("--duration 1", "duration"),
        ("--chunk 5", "chunk"),
        ("--layer 0", "numbered"),
        ("--plot plot.png", "--plot"),
    ],
)
def test_options_for_audio_are_refused(encode, options, word):
    encode(f"picture.png -o a.npy {options}").assert_fails(2, "picture.png", word)


def test_without_pillow(encode, monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL", None)
    encode("picture.png -o a.npy").assert_fails(2, "speechenc[images]")


def test_a_model_with_no_image_tower(cli, small_gguf, picture):
    outcome = cli("encode", picture, "-m", small_gguf, "-o", "a.npy")
    outcome.assert_fails(1, "cannot encode images", "inkling")


def test_damaged_weights(cli, checkpoint, picture, tmp_path):
    path = shutil.copytree(checkpoint("inkling"), tmp_path / "model") / "model.safetensors"
    weights = load_file(path)
    weights["model.visual.final_norm.weight"][0] = np.nan
    save_file(weights, path)
    cli("encode", "-q", picture, "-m", path.parent, "-o", "a.npy").assert_fails(1, "finite")
