"""Stand-ins for files as other tools publish them, and for checkpoints as people save them."""

import gc
import json
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import gguf
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import speechenc
from reference.checkpoints import SHAPES, random_tensor, voice_like, write_random_weights
from reference.corpus import relative_error
from speechenc.models.decoding.streams import SharedDecoder
from speechenc.models.decoding.transcriber import ChunkTranscript
from speechenc.models.layers.language_model import LanguageModel
from speechenc.results import Segment
from tests.foreign_files import (
    Type,
    granite_pair,
    interleaved,
    qwen3_asr_cpp,
    read_gguf,
    write_gguf,
)
from tests.helpers import STORED, layer_of, write_clip
from tests.test_families import stored

TOKENS, MERGES = "tokenizer.ggml.tokens", "tokenizer.ggml.merges"


class StopError(Exception):
    pass


def first_step(name, **options):
    """The prompt's tokens before the audio and after it, and the logits that follow."""
    seen, around, begin = [], LanguageModel.around, SharedDecoder.prefill

    def noted_around(self, before, audio, after):
        seen.extend([before, after])
        return around(self, before, audio, after)

    def stop_after_begin(*arguments):
        seen.append(begin(*arguments)[0])
        raise StopError

    with pytest.MonkeyPatch.context() as patch, speechenc.load(name) as model:
        patch.setattr(LanguageModel, "around", noted_around)
        patch.setattr(SharedDecoder, "prefill", stop_after_begin)
        with pytest.raises(StopError):
            model.transcribe(voice_like(8000), sample_rate=16000, **options)
    return SimpleNamespace(before=seen[0], after=seen[1], logits=seen[2])


@pytest.fixture(scope="module")
def granite(checkpoint, tmp_path_factory):
    return speechenc.convert(checkpoint("granite"), tmp_path_factory.mktemp("g") / "g.gguf", "f32")


def write_pair(folder, whole, keys=(), name="g.gguf"):
    audio, (text_keys, text) = granite_pair(whole)
    write_gguf(folder / "mmproj.gguf", *audio)
    return write_gguf(folder / name, text_keys | dict(keys), text)


@pytest.mark.parametrize("pre", ["granite-docling", "refact"])
def test_llama_cpps_names_for_granites_tokenizers(granite, tmp_path, pre):
    found = first_step(write_pair(tmp_path, granite, {"tokenizer.ggml.pre": pre}))
    assert relative_error(found.logits, first_step(granite).logits) < 1e-4


def test_granites_question_mark_does_not_join_the_line_break(granite, tmp_path):
    metadata, tensors = read_gguf(granite)
    tokens = metadata[TOKENS]
    tokens[tokens.index("th")] = "?Ċ"
    keys = {MERGES: ["? Ċ"], "tokenizer.ggml.pre": "granite"}
    after = first_step(write_gguf(tmp_path / "g.gguf", metadata | keys, tensors)).after
    assert [tokens[n] for n in after][-14:] == [*"t?ĊĠASSISTANT:"]


@pytest.mark.parametrize(
    ("file", "name", "punctuates"),
    [
        ("a.gguf", "Granite Speech 4.1 2b", True),
        ("granite-speech-4.1-2b-q4_k.gguf", None, True),
        ("granite-speech-4.1-2b-q4_k.gguf:f32", None, True),
        ("granite-4.0-1b-speech-Q4_1.gguf", "Granite 4.0 1b Speech", False),
        ("granite-speech-4.1-2b-plus-f16.gguf", None, False),
    ],
)
def test_granite_4_1_from_other_tools_is_asked_to_punctuate(
    granite, tmp_path, file, name, punctuates
):
    write_pair(tmp_path, granite, {"general.name": name} if name else {}, file.partition(":")[0])
    tokens = read_gguf(granite)[0][TOKENS]
    prompt = "".join(tokens[n] for n in first_step(tmp_path / file).after)
    assert ("punctuation" in prompt) == punctuates


def test_a_renamed_checkpoint_of_granite_4_1(checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint("granite"), tmp_path / "model")
    (folder / "out_llm.safetensors").touch()
    metadata, _ = read_gguf(speechenc.convert(folder, tmp_path / "a.gguf"))
    assert metadata["stt.variant"] == "granite-speech-4.1-2b"


@pytest.fixture(scope="session")
def granite_3(checkpoint, tmp_path_factory):
    """A checkpoint with 3.3's size of vocabulary and a LoRA, and llama.cpp's three files of it."""
    root = tmp_path_factory.mktemp("granite-3")
    folder, pair = shutil.copytree(checkpoint("granite"), root / "model"), root / "pair"
    config = json.loads((folder / "config.json").read_text())
    config["text_config"]["vocab_size"] = 49160
    (folder / "config.json").write_text(json.dumps(config))
    shapes = json.loads((STORED / "granite" / SHAPES).read_text())
    write_random_weights(
        {n: [49160, 64] if s == [262, 64] else s for n, s in shapes.items()}, folder
    )
    pair.mkdir()
    audio, (text_keys, text) = granite_pair(
        speechenc.convert(checkpoint("granite"), root / "small.gguf", "f32")
    )
    text["token_embd.weight"] = random_tensor(
        "language_model.model.embed_tokens.weight", (49160, 64)
    )
    text["output.weight"] = random_tensor("language_model.lm_head.weight", (49160, 64))
    write_gguf(pair / "mmproj.gguf", *audio)
    write_gguf(pair / "g.gguf", text_keys, text)
    theirs, llama_cpps = {}, {}
    for name, outputs in {"q": 64, "v": 32}.items():
        down, up = random_tensor(f"{name}A", (4, 64)), random_tensor(f"{name}B", (outputs, 4))
        stem = f"language_model.model.layers.0.self_attn.{name}_proj"
        theirs |= {f"{stem}.lora_A.weight": down, f"{stem}.lora_B.weight": up}
        llama_cpps[f"blk.0.attn_{name}.weight.lora_a"] = down
        llama_cpps[f"blk.0.attn_{name}.weight.lora_b"] = interleaved(up, 32) if name == "q" else up
    save_file(theirs, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text('{"lora_alpha": 8}')
    keys = {"general.architecture": "granite", "adapter.type": "lora", "adapter.lora.alpha": 8.0}
    write_gguf(pair / "g-LoRA.gguf", keys | {"general.type": "adapter"}, llama_cpps)
    return SimpleNamespace(checkpoint=folder, pair=pair)


@pytest.mark.parametrize("kernels", ["", "stock"])
def test_granite_3s_lora_file_is_merged(granite_3, monkeypatch, kernels):
    monkeypatch.setenv("SPEECHENC_KERNELS", kernels)
    expected = first_step(f"{granite_3.checkpoint}:f32").logits
    assert relative_error(first_step(granite_3.pair / "g.gguf").logits, expected) < 1e-4


def test_a_lora_on_quantised_weights_and_its_replacement(granite_3, tmp_path):
    pair = shutil.copytree(granite_3.pair, tmp_path / "pair")
    keys, tensors = read_gguf(granite_3.pair / "g.gguf")
    for name, (values, _) in tensors.items():
        if values.ndim == 2:
            tensors[name] = gguf.quantize(values, Type.Q8_0), Type.Q8_0
    path = write_gguf(pair / "g.gguf", keys, tensors)
    expected = first_step(f"{granite_3.checkpoint}:f32").logits
    assert relative_error(first_step(path).logits, expected) < 0.02
    keys, tensors = read_gguf(granite_3.pair / "g-LoRA.gguf")
    gc.collect()  # Windows keeps the file as it is while the last model has it open.
    write_gguf(pair / "g-LoRA.gguf", keys | {"adapter.lora.alpha": 1e-6}, tensors)
    assert relative_error(first_step(path).logits, expected) > 0.1


def test_a_run_does_not_resume_with_another_lora(granite_3, cli):
    pair = shutil.copytree(granite_3.pair, Path("pair"))
    write_clip("a.wav", 0.3)
    command = "transcribe", "a.wav", "-m", pair / "g.gguf", "-o", "out/"
    assert cli(*command).status == 0
    keys, tensors = read_gguf(granite_3.pair / "g-LoRA.gguf")
    write_gguf(pair / "g-LoRA.gguf", keys | {"adapter.lora.alpha": 1e-6}, tensors)
    assert "another model" in cli(*command).err


def test_granite_3_is_refused_without_a_lora_that_fits(granite_3, cli):
    pair = shutil.copytree(granite_3.pair, Path("pair"))
    keys, tensors = read_gguf(granite_3.pair / "g-LoRA.gguf")
    write_gguf(
        pair / "g-LoRA.gguf", keys, {n.replace("_v", "_output"): x for n, x in tensors.items()}
    )
    write_clip("a.wav")
    cli("transcribe", "a.wav", "-q", "-m", pair / "mmproj.gguf").assert_fails(1, "g.gguf", "LoRA")
    assert cli("info", pair / "mmproj.gguf").status == 0


@pytest.fixture(scope="module")
def qwen(checkpoint, tmp_path_factory):
    return speechenc.convert(
        checkpoint("qwen3-asr"), tmp_path_factory.mktemp("q") / "q.gguf", "f32"
    )


def test_the_files_of_qwen3_asr_cpp(qwen, cli):
    keys, tensors = qwen3_asr_cpp(qwen)
    path = write_gguf("theirs.gguf", keys, tensors)
    assert speechenc.describe(path).dialect == "qwen3-asr.cpp"
    assert relative_error(first_step(path).logits, first_step(qwen).logits) < 1e-4
    write_gguf("aligner.gguf", keys | {"qwen3-asr.classify_num": 5000}, tensors)
    cli("info", "aligner.gguf").assert_fails(1, "classify_num", "not supported")


def test_special_tokens_that_a_converter_left_as_padding(qwen, tmp_path):
    metadata, tensors = read_gguf(qwen)
    tokens = [each for each in metadata[TOKENS] if not re.fullmatch("<.+>", each)]
    metadata[TOKENS] = tokens + [f"[PAD{n}]" for n in range(len(tokens), 151936)]
    metadata["stt.qwen3_asr.decoder.vocab_size"] = 151936
    del metadata["tokenizer.ggml.token_type"]
    tensors["dec.token_embd.weight"] = np.zeros((151936, 96), np.float16)
    found = first_step(write_gguf(tmp_path / "early.gguf", metadata, tensors), language="en")
    special = [number for number in (*found.before, *found.after) if number >= len(tokens)]
    assert special == [151644, 151645, 151644, 151669, 151670, 151645, 151644, 151704]


def test_seamless_needs_a_language(checkpoint, cli):
    write_clip("a.wav", 0.3)
    command = ("transcribe", "a.wav", "-q", "-m", checkpoint("seamless"), "-f", "json")
    cli(*command).assert_fails(2, "cannot detect a language", "--language")
    assert json.loads(cli(*command, "--translate").text)["language"] == "en"


@pytest.mark.parametrize(("chunk", "parts"), [(None, 2), (20, 1), (0, 1)])
def test_seamless_reads_15_seconds_at_a_time(checkpoint, monkeypatch, chunk, parts):
    with speechenc.load(checkpoint("seamless")) as model:
        lengths = []

        def read(clips, _):
            lengths.extend(clip.seconds for clip in clips)
            return [ChunkTranscript((Segment(0, clip.seconds, "word " * 40),)) for clip in clips]

        monkeypatch.setattr(model.recognizer.transcriber, "transcribe", read)
        model.transcribe(voice_like(19 * 16000), sample_rate=16000, language="en", chunk=chunk)
    assert len(lengths) == parts
    assert parts == 1 or max(lengths) <= 15


def assert_only_encodes(cli, folder, name, cause):
    samples, expected = stored(name)
    outcome = cli("convert", folder, "--type", "f32", "-o", "a.gguf")
    assert (outcome.status, outcome.err.count("warning"), cause in outcome.err) == (0, 1, True)
    with speechenc.load("a.gguf") as model:
        assert relative_error(layer_of(model, samples, "output"), expected["output"]) < 1e-4
    write_clip("a.wav")
    cli("transcribe", "a.wav", "-q", "-m", "a.gguf:f16").assert_fails(2, cause)


@pytest.mark.parametrize(
    "name", ["whisper", "moonshine", "qwen3-asr", "wav2vec2-base", "w2v-bert-ctc"]
)
def test_a_checkpoint_without_its_tokenizer(checkpoint, cli, name):
    leave_out = shutil.ignore_patterns("*token*", "vocab.json", "merges.txt", "*.jinja")
    folder = shutil.copytree(checkpoint(name), Path("checkpoint-500"), ignore=leave_out)
    assert_only_encodes(cli, folder, name, "without tokenizer.json or vocab.json")
    assert speechenc.describe(folder).commands == ["encode"]
    shutil.copytree(checkpoint(name), folder, dirs_exist_ok=True)
    assert "transcribe" in speechenc.describe(folder).commands


def test_granite_without_its_tokenizer_keeps_its_ctc_head(checkpoint, cli):
    folder = shutil.copytree(checkpoint("granite"), Path("model"))
    (folder / "tokenizer.json").unlink()
    write_clip("a.wav")
    assert (
        cli("ctc", "a.wav", "-m", folder).text
        == cli("ctc", "a.wav", "-m", checkpoint("granite")).text
    )


@pytest.mark.parametrize("name", ["whisper", "moonshine"])
@pytest.mark.parametrize("prefix", ["", "encoder."])
def test_an_encoder_that_was_saved_alone(checkpoint, cli, name, prefix):
    folder = shutil.copytree(checkpoint(name), Path("model"))
    tensors = load_file(folder / "model.safetensors").items()
    own = {
        prefix + n.partition("encoder.")[2]: x for n, x in tensors if n.startswith("model.encoder.")
    }
    save_file(own, folder / "model.safetensors")
    assert_only_encodes(cli, folder, name, "without its decoder")


def test_a_decoder_in_an_absent_shard_is_damage(checkpoint, cli):
    folder = shutil.copytree(checkpoint("moonshine"), Path("model"))
    tensors = load_file(folder / "model.safetensors")
    places = {name: f"{name.split('.')[1]}.safetensors" for name in tensors}
    save_file(
        {n: x for n, x in tensors.items() if "model.encoder" in n}, folder / "encoder.safetensors"
    )
    (folder / "model.safetensors").unlink()
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    cli("info", "-q", folder).assert_fails(1, "is missing")
