"""The five text decoders against transformers: logits, greedy tokens, prompts and text."""

import shutil

import gguf
import numpy as np
import pytest
import torch
import transformers

import speechenc
from reference import load_reference
from reference.checkpoints import voice_like
from reference.corpus import data_folder, read, relative_error, trained
from speechenc.models.decoding.search import Search
from speechenc.models.decoding.streams import SharedDecoder
from speechenc.models.decoding.transcriber import Clip, Recording
from speechenc.options import DecodeOptions

FIXTURES = data_folder() / "fixtures"
WITH_DECODERS = [
    *(f"moonshine/{name}" for name in ("transcribe-cpp-F32.gguf", "crispasr-F32.gguf", "hf")),
    *(f"granite-speech/{name}" for name in ("transcribe-cpp-BF16.gguf", "crispasr-F16.gguf", "hf")),
    *(f"qwen3-asr/{name}.gguf" for name in ("transcribe-cpp-BF16", "crispasr-F16", "qwenasr-BF16")),
    *(f"qwen3-asr/{name}" for name in ("hf", "hf-transformers")),
]


@pytest.fixture(params=["", "stock"])
def kernels(request, monkeypatch):
    monkeypatch.setenv("SPEECHENC_KERNELS", request.param)


@pytest.fixture
def logged(monkeypatch):
    """The logits of every step that any decoder takes."""
    steps = []

    def logging(step):
        def logged_step(*arguments):
            logits = step(*arguments)
            steps.append(np.concatenate(logits))
            return logits

        return logged_step

    monkeypatch.setattr(SharedDecoder, "prefill", logging(SharedDecoder.prefill))
    monkeypatch.setattr(SharedDecoder, "step", logging(SharedDecoder.step))
    return steps


def assert_matches_fixture(model, family, logged):
    """The first logits also show that the prompt is the one that transformers was given."""
    expected = np.load(FIXTURES / family / "expected.npz")
    # Only one reading: a random decoder's text does not account for the audio.
    recognizer, samples = model.recognizer, read(FIXTURES / "jfk.wav")
    clip = Clip(model.frames.layers_of(samples, ("output",))[0], len(samples) / 16000, Recording())
    text = recognizer.transcriber.transcribe([clip], DecodeOptions())[0].text
    logits = np.concatenate(logged)
    assert relative_error(logits, expected["step_logits"]) < 1e-4
    assert logits.argmax(1).tolist() == expected["greedy_ids"].tolist()
    assert text == str(expected["text"]).strip()


@pytest.mark.parametrize("name", WITH_DECODERS)
def test_every_dialect_gives_the_stored_logits_and_text(name, kernels, logged):
    with speechenc.load(f"{FIXTURES / name}:f32") as model:
        assert_matches_fixture(model, name.partition("/")[0], logged)


def write_text_half(family, path):
    """llama.cpp's language model, made from CrispASR's as `formats/` describes the two."""
    source = gguf.GGUFReader(FIXTURES / family / "crispasr-F16.gguf")
    is_granite = family == "granite-speech"
    name, theirs = ("granite", "granite_speech.llm") if is_granite else ("qwen3vl", "qwen3asr.llm")
    keys = {
        "block_count": "n_layers",
        "embedding_length": "d_model",
        "feed_forward_length": "ff_dim",
        "attention.head_count": "n_heads",
        "attention.head_count_kv": "n_kv_heads",
        "rope.dimension_count" if is_granite else "attention.key_length": "head_dim",
        "attention.layer_norm_rms_epsilon": "rms_norm_eps",
        "rope.freq_base": "rope_theta",
        "embedding_scale": "embedding_multiplier",
        "attention.scale": "attention_multiplier",
        "residual_scale": "residual_multiplier",
        "logit_scale": "logits_scaling",
    }
    copied = {f"{name}.{key}": f"{theirs}.{leaf}" for key, leaf in keys.items()}
    copied["tokenizer.ggml.eos_token_id"] = f"{theirs}.eos_token_id"
    writer = gguf.GGUFWriter(path, name)
    for key, original in copied.items():
        if field := source.fields.get(original):
            writer.add_key_value(key, field.contents(), field.types[0])
    writer.add_tokenizer_model("gpt2")
    writer.add_token_list(source.fields["tokenizer.ggml.tokens"].contents())
    writer.add_token_merges(source.fields["tokenizer.ggml.merges"].contents())
    size = source.fields[f"{theirs}.head_dim"].contents()
    for tensor in source.tensors:
        if tensor.name.startswith(("blk.", "token_embd", "output")):
            values = tensor.data.astype(np.float32)
            if is_granite and tensor.name.endswith(("attn_q.weight", "attn_k.weight")):
                halves = values.reshape(-1, 2, size // 2, values.shape[1])
                values = halves.swapaxes(1, 2).reshape(values.shape)
            writer.add_tensor(tensor.name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.mark.parametrize("family", ["granite-speech", "qwen3-asr"])
@pytest.mark.parametrize("named", ["mmproj.gguf", "text.gguf", "text.gguf:f32"])
def test_a_pair_works_from_either_half(tmp_path, family, named, logged):
    shutil.copy(FIXTURES / family / "llama-cpp-mmproj-F32.gguf", tmp_path / "mmproj.gguf")
    write_text_half(family, tmp_path / "text.gguf")
    with speechenc.load(tmp_path / named) as model:
        assert_matches_fixture(model, family, logged)


def test_a_pair_that_is_incomplete_or_ambiguous_says_so(cli, tmp_path):
    audio = FIXTURES / "jfk.wav"
    write_text_half("qwen3-asr", "text.gguf")
    cli("transcribe", audio, "-m", "text.gguf").assert_fails(1, "no mmproj file beside it")
    alone = FIXTURES / "qwen3-asr/llama-cpp-mmproj-F32.gguf"
    cli("transcribe", audio, "-m", alone).assert_fails(2, "--decoder")
    for name, original in (("mmproj.gguf", alone), ("other.gguf", "text.gguf")):
        shutil.copy(original, name)
    cli("transcribe", audio, "-m", "mmproj.gguf").assert_fails(2, "other.gguf", "--decoder")
    assert cli("transcribe", audio, "-m", "mmproj.gguf", "--decoder", "other.gguf").text
    typed = cli("transcribe", audio, "-m", "mmproj.gguf", "--decoder", "other.gguf:q4_0")
    typed.assert_fails(2, "runs as it is stored")


@pytest.mark.parametrize("family", ["granite-speech", "qwen3-asr"])
@pytest.mark.parametrize("beam", [1, 3])
def test_a_language_model_gives_the_same_text_in_any_batch(family, beam):
    samples = read(FIXTURES / "jfk.wav")
    with speechenc.load(f"{FIXTURES / family / 'hf'}:q8_0") as model:
        transcriber = model.recognizer.transcriber
        frames = [
            model.encode(samples[:n], sample_rate=16000).embeddings for n in (176000, 9000, 50000)
        ]
        clips = [Clip(each, 1.0, Recording()) for each in frames]
        alone = [transcriber.transcribe([clip], DecodeOptions(beam=beam))[0] for clip in clips]
        assert transcriber.transcribe(clips, DecodeOptions(beam=beam)) == alone
        assert len(set(alone)) == 3


@pytest.mark.parametrize("name", ["moonshine", "whisper", "seamless", "seamless-v2"])
@torch.inference_mode()
def test_decoders_with_cross_attention_on_random_weights(checkpoint, name, kernels, logged):
    reference, samples = load_reference(checkpoint(name)), voice_like(20000)
    with speechenc.load(f"{checkpoint(name)}:f32") as model:
        transcriber, features = model.recognizer.transcriber, reference.features(samples)
        prompt = [transcriber.config.start_token, 4]
        frames = model.frames.layers_of(samples, ("output",))[0]
        (found,) = transcriber.together([transcriber.continued(frames, prompt, Search(12, ()))], 1)
    expected = reference.logits(reference(features)[0], [*prompt, *found.tokens[:-1]])[1:]
    assert relative_error(np.concatenate(logged), expected) < 1e-4
    assert list(found.tokens) == expected.argmax(1).tolist()


@pytest.mark.parametrize("options", [{}, {"translate": True}, {"prompt": "T-REX, DINOSAURIER!"}])
def test_whisper_writes_the_text_of_transformers(options):
    reference, samples = (
        load_reference(trained("whisper-tiny")),
        read(data_folder() / "speech/other/fleurs-de-001.ogg"),
    )
    theirs = {"language": "de", "task": "translate" if "translate" in options else "transcribe"}
    if prompt := options.get("prompt"):
        tokenizer = transformers.AutoTokenizer.from_pretrained(trained("whisper-tiny"))
        theirs["prompt_ids"] = tokenizer.get_prompt_ids(prompt, return_tensors="pt")
    result = reference.whole.generate(
        reference.features(samples), return_timestamps=True, return_segments=True, **theirs
    )
    tokens = torch.cat([segment["tokens"] for segment in result["segments"][0]])
    expected = reference.tokenizer.decode(
        tokens[tokens < reference.whole.config.eos_token_id].tolist()
    )
    with speechenc.load("whisper-tiny:f32") as model:
        ours = model.transcribe(samples, sample_rate=16000, language="German", **options)
    assert ours.text == expected.strip()


def test_seamless_writes_the_language_asked_for(checkpoint, logged):
    reference, samples = load_reference(checkpoint("seamless")), read(FIXTURES / "jfk.wav")[:24000]
    codes = reference.whole.generation_config.text_decoder_lang_to_code_id
    with speechenc.load(f"{checkpoint('seamless')}:f32") as model:
        for language in codes:
            logged.clear()
            model.transcribe(samples, sample_rate=16000, language=language)
            expected = reference.whole.generate(
                reference.features(samples),
                tgt_lang=language,
                max_new_tokens=1,
                output_logits=True,
                return_dict_in_generate=True,
            )
            assert relative_error(logged[0], expected.logits[0].numpy()) < 1e-4
