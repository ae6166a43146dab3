"""Decoding a transducer, against the stored logits and greedy steps of transformers."""

import json
from functools import cache

import numpy as np
import pytest
import soundfile
from safetensors.numpy import load_file, save_file

import speechenc
from reference.checkpoints import rebuild_with_lively_joint, transducer_clips
from reference.corpus import relative_error
from speechenc.models.decoding import transducer
from speechenc.models.decoding.transcriber import Clip, Recording
from speechenc.models.decoding.transducer import Emission
from speechenc.options import DecodeOptions
from tests.helpers import SAMPLE, STORED, layer_of
from tests.test_families import FASTEST_AND_STOCK, LOGIT_ERROR, stored

PIECES = ["<unk>", "<pad>", "▁the", "▁a", "▁cat", "▁b", "▁", *"abcst7,."]
BLANK = len(PIECES)

both_heads = pytest.mark.parametrize("name", ["parakeet", "parakeet-rnnt"])
both_lowerings = pytest.mark.parametrize("kernels", FASTEST_AND_STOCK)


@pytest.fixture(scope="session")
def lively(tmp_path_factory):
    folder = tmp_path_factory.mktemp("transducers")
    return cache(lambda name: rebuild_with_lively_joint(STORED / name, folder / name))


def greedy(model, clips):
    frames = [layer_of(model, clip, "output") for clip in clips]
    return transducer.greedy(model.engine, model.recognizer.transcriber.network, frames)


def transcripts(model, clips):
    heard = [
        Clip(layer_of(model, each, "output"), len(each) / 16000, Recording()) for each in clips
    ]
    return model.recognizer.transcriber.transcribe(heard, DecodeOptions())


def assert_takes_the_stored_steps(model, name):
    expected = np.load(STORED / name / "joint.npz")
    for number, path in enumerate(greedy(model, transducer_clips())):
        tokens, moves = expected[f"steps{number}"].T
        steps = np.stack([tokens, moves.cumsum() - moves, moves * (name == "parakeet")], 1)
        found = [[each.token, each.frame, each.duration] for each in path.emissions]
        assert found == steps[tokens != BLANK].tolist()


@both_heads
@both_lowerings
@pytest.mark.parametrize("kind", LOGIT_ERROR)
def test_the_joints_logits_at_every_frame_after_every_token(
    lively, monkeypatch, name, kernels, kind
):
    monkeypatch.setenv("SPEECHENC_KERNELS", kernels)
    expected, frames = np.load(STORED / name / "joint.npz"), stored(name)[1]["output"]
    with speechenc.load(f"{lively(name)}:{kind}", device="cpu") as model:
        network = model.recognizer.transcriber.network
        paths = transducer.begin(model.engine, network, [frames[n:] for n in range(len(frames))])
        for token, wanted in zip(
            expected["tokens"], expected["logits"].swapaxes(0, 1), strict=True
        ):
            for path in paths:
                path.token = token
            logits, states = zip(*transducer.score(model.engine, network, paths), strict=True)
            assert relative_error(np.stack(logits)[:, 0], wanted) < LOGIT_ERROR[kind]
            for path, state in zip(paths, states, strict=True):
                path.state = state[0]


@both_heads
@both_lowerings
def test_greedy_steps_and_text_are_those_of_transformers(lively, monkeypatch, name, kernels):
    monkeypatch.setenv("SPEECHENC_KERNELS", kernels)
    with speechenc.load(f"{lively(name)}:f32", device="cpu") as model:
        assert_takes_the_stored_steps(model, name)
        found = transcripts(model, transducer_clips())
    texts = [" ".join(segment.text for segment in each.segments) for each in found]
    assert texts == [
        " ".join(text.split()) for text in np.load(STORED / name / "joint.npz")["texts"]
    ]
    # The RNN-T writes its limit of ten tokens at one frame of the first clip, and of the last.
    assert [each.is_reliable for each in found] == [name == "parakeet", True, name == "parakeet"]


def test_a_tokens_probability_is_its_share_among_the_tokens(lively):
    frames, logits = (
        stored("parakeet")[1]["output"],
        np.load(STORED / "parakeet/joint.npz")["logits"],
    )
    chances = np.exp(logits[:, 0, : BLANK + 1])
    first = np.flatnonzero(chances.argmax(1) != BLANK)[0]
    with speechenc.load(f"{lively('parakeet')}:f32") as model:
        network = model.recognizer.transcriber.network
        [path] = transducer.greedy(model.engine, network, [frames[first:]])
    expected = chances[first].max() / chances[first].sum()
    assert path.emissions[0].probability == pytest.approx(expected, abs=1e-4)


@both_heads
def test_a_clips_path_does_not_depend_on_its_batch(lively, name):
    clips = [each[start:] for each in transducer_clips() for start in (0, 700, 2000)]
    with speechenc.load(f"{lively(name)}:q8_0", device="cpu") as model:
        alone = [greedy(model, [clip])[0].emissions for clip in clips]
        assert [path.emissions for path in greedy(model, clips)] == alone
    assert sum(map(len, alone)) > 30


def test_a_corpus_run_gives_each_file_its_own_result(lively, cli, believed):
    speech, rate = soundfile.read(SAMPLE)
    names, options = [f"{n}.wav" for n in range(4)], ("-m", lively("parakeet"), "-f", "jsonl")
    for number, name in enumerate(names):
        soundfile.write(name, speech[5000 * number :], rate)

    def segments(*inputs):
        lines = cli("transcribe", *inputs, *options, "--words").text.splitlines()
        return [json.loads(line)["segments"] for line in lines]

    together = segments(*names)
    assert together == [segments(name)[0] for name in names]
    assert all(each[0]["words"] for each in together)


def test_words_are_timed_by_their_letters_and_never_overlap(checkpoint):
    steps = [
        *(("▁cat", 2, 4, 0.8), ("s", 3, 4, 0.6), (",", 9, 1, 0.1), ("▁", 10, 0, 0.1)),
        *(("7", 11, 0, 0.5), ("<unk>", 12, 1, 0.1), ("▁a", 30, 4, 1.0), ("▁b", 32, 1, 1.0)),
        *((".", 33, 1, 0.1), ("▁", 33, 0, 0.1), ("7", 34, 4, 0.9)),
    ]
    emissions = [Emission(PIECES.index(piece), *rest) for piece, *rest in steps]
    with speechenc.load(checkpoint("parakeet")) as model:
        segments = model.recognizer.transcriber.segments(emissions, seconds=2.9)
    assert [(each.start, each.end, each.text) for each in segments] == [
        (0.16, 0.96, "cats, 7"),
        (2.4, 2.64, "a b."),
        (2.72, 2.9, "7"),
    ]
    assert [tuple(vars(word).values()) for each in segments for word in each.words] == [
        ("cats,", 0.16, 0.56, 0.7),
        ("7", 0.88, 0.96, 0.5),
        ("a", 2.4, 2.56, 1.0),
        ("b.", 2.56, 2.64, 1.0),
        ("7", 2.72, 2.9, 0.9),
    ]


def with_bias(folder, changes, **settings):
    tensors = load_file(folder / "model.safetensors")
    tensors["joint.head.bias"][list(changes)] = list(changes.values())
    save_file(tensors, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | settings))
    return folder


@pytest.mark.parametrize(("limit", "each_frame"), [(3, 3), (0, 50), (2**24, 50)])
def test_a_tdt_that_never_moves_on_is_made_to(tmp_path, limit, each_frame):
    folder = rebuild_with_lively_joint(STORED / "parakeet", tmp_path / "model")
    with speechenc.load(with_bias(folder, {4: 99, BLANK + 1: 99}, max_symbols_per_step=limit)) as m:
        [path] = greedy(m, [transducer_clips()[0][:2560]])
    assert [each.frame for each in path.emissions] == [0] * each_frame + [1] * each_frame
    assert path.has_looped


@pytest.mark.parametrize("output", [3, BLANK + 2])
def test_damaged_weights_are_an_error(tmp_path, cli, output):
    folder = with_bias(
        rebuild_with_lively_joint(STORED / "parakeet", tmp_path / "m"), {output: np.nan}
    )
    cli("transcribe", SAMPLE, "-m", folder, "-q").assert_fails(1, "NaN", "damaged")


@pytest.mark.parametrize("option", [("--beam", 2), ("--translate",), ("--prompt", "cat")])
def test_what_a_transducer_cannot_do_is_wrong_usage(checkpoint, cli, option):
    outcome = cli("transcribe", SAMPLE, "-m", checkpoint("parakeet"), "-q", *option)
    outcome.assert_fails(2, "cannot honour", option[0])
