"""speechenc and its peers. Each runs in a process of its own, since their ggmls cannot share one.

A contender takes a `Setup` and returns a function from a `Job` to a result. That function may also
return its own time, if the work that is compared is only part of the call.
"""

import itertools
import pickle
import subprocess
import sys
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from benchmarks import onnx_transducer
from reference import load_reference

RATE, USUAL_SECONDS = 16000, 11
DECODER_BATCH, ENCODER_BATCH = 8, 4
ONE_ONNX_LENGTH = ("granite", "qwen3")
"""Exports of these only run at the length that they were made for."""
COMMAND = [sys.executable, "-m", "speechenc"]
_INPUT = "input_values"  # As `moonshine_onnx` names it.


@dataclass(frozen=True)
class Setup:
    checkpoint: Path
    folder: Path
    """For the files that each tool makes of the checkpoint. They are kept between runs."""
    task: str = "encode"
    threads: int = 2

    def made(self, name, write):
        from filelock import FileLock

        with FileLock(self.folder / f"{name}.lock"):
            if not (path := self.folder / name).exists():
                write(path)
        return str(path)

    def gguf(self, kind):
        return self.folder / f"{kind}.gguf"


@dataclass(frozen=True)
class Job:
    clips: list
    paths: list
    """The same clips as WAV files."""
    pieces: list
    """The clips as speechenc cuts them, for peers that cannot take long audio."""
    text: str | None = None
    """What they say, if they are whole utterances."""


def _batches(pieces, size):
    return [pieces[first : first + size] for first in range(0, len(pieces), size)]


def speechenc(kind, setup):
    import speechenc

    model = speechenc.load(setup.gguf(kind), device="cpu", threads=setup.threads)
    call, pool = partial(getattr(model, setup.task), sample_rate=RATE), ThreadPoolExecutor(16)

    def run(job):
        results = list((pool.map if len(job.clips) > 1 else map)(call, job.clips))
        if setup.task == "encode":
            return results[0].embeddings
        return " ".join(result.text for result in results)

    return run


def speechenc_command(kind, setup):
    def run(job):
        with tempfile.TemporaryDirectory() as out:
            options = ["-m", setup.gguf(kind), "-t", str(setup.threads), "-o", f"{out}/", "-q"]
            subprocess.run([*COMMAND, setup.task, *job.paths, *options], check=True)
            return " ".join(path.read_text() for path in sorted(Path(out).glob("*.txt"))) or None

    return run


def transcribe_cpp(kind, batched, setup):
    import transcribe_cpp

    transcribe_cpp.set_log_callback(lambda *_: None)
    model = transcribe_cpp.Model(setup.gguf(kind), backend="cpu")
    session, is_whisper = model.session(n_threads=setup.threads), model.arch == "whisper"
    settings = {"language": "en", "timestamps": "none"} if is_whisper else {}

    def read(samples):
        try:
            return session.run(samples, **settings)
        except transcribe_cpp.OutputTruncated as error:
            return error.partial_result

    def encode(job):
        timings = [read(piece).timings for piece in job.pieces]
        return None, sum(each.mel_ms + each.encode_ms for each in timings) / 1000

    def transcribe(job):
        if not batched:
            return " ".join(read(piece).text for piece in job.pieces)
        batches = _batches(job.pieces, DECODER_BATCH)
        run = partial(session.run_batch, return_exceptions=True, **settings)
        results = itertools.chain.from_iterable(map(run, batches))
        return " ".join(getattr(each, "partial_result", each).text for each in results)

    return encode if setup.task == "encode" else transcribe


def as_command(start, setup):
    """A program that loads a peer and runs it once, for our commands to be compared with."""
    program = "import pickle, sys; start, setup, job = pickle.load(sys.stdin.buffer); "
    command = [sys.executable, "-c", program + "start(setup)(job)"]

    def run(job):
        task = pickle.dumps((start, setup, job))
        subprocess.run(command, input=task, check=True)

    return run


@cache
def _reference(kind, checkpoint):
    import torch

    warnings.simplefilter("ignore")
    reference = load_reference(checkpoint).eval()
    if kind == "int8":
        torch.ao.quantization.quantize_dynamic(reference, {torch.nn.Linear}, inplace=True)
    return reference.to(torch.bfloat16) if kind == "bf16" else reference


def pytorch(kind, setup):
    import torch

    torch.set_num_threads(setup.threads)
    reference = _reference(kind, setup.checkpoint)
    dtype = torch.bfloat16 if kind == "bf16" else torch.float32

    @torch.inference_mode()
    def encode(job):
        # Every output is kept, as ours are: for Inkling their memory is much of the time.
        *_, output = [reference(reference.features(each).to(dtype)).float() for each in job.pieces]
        return output.reshape(-1, output.shape[-1]).numpy()

    return encode if setup.task == "encode" else lambda job: " ".join(reference.texts(job.pieces))


def _export_onnx(reference, batch, path):
    """Save the encoder, with ONNX Runtime's fused attention and norms where it finds them."""
    import torch
    from onnxscript.rewriter.ort_fusions import optimize_for_ort

    samples = np.random.default_rng(0).random(USUAL_SECONDS * RATE, np.float32)
    example = torch.cat([reference.features(samples)] * batch)
    export = partial(torch.onnx.export, reference, (example,), input_names=[_INPUT], verbose=False)
    axes = range(0 if batch > 1 else 1, example.ndim)
    try:
        program = export(dynamic_shapes=[dict.fromkeys(axes, torch.export.Dim.AUTO)])
    except torch.onnx.OnnxExporterError:  # Only the older exporter takes the conformers.
        names = {axis: f"axis{axis}" for axis in axes}
        export(str(path), dynamic_axes={_INPUT: names}, dynamo=False)
    else:
        optimize_for_ort(program.model)
        program.save(path)


def _onnx_encoder(kind, batch, setup):
    """The path of an export, which is made if it is not there yet."""

    def export(path):
        _export_onnx(_reference("f32", setup.checkpoint), batch, path)

    def quantize(path):
        from onnx import TensorProto
        from onnxruntime.quantization import quantize_dynamic

        from speechenc.engines.kernels.instruction_sets import usable_instruction_sets

        quantize_dynamic(
            exported,
            path,
            op_types_to_quantize=["MatMul"],  # Its 8-bit convolutions are slower than float ones.
            per_channel=True,
            # Without VNNI its sums saturate, which leaves Parakeet a cosine of 0.12.
            reduce_range=usable_instruction_sets()[0].name in ("avx2", "avx512"),
            extra_options={"DefaultTensorType": TensorProto.FLOAT},
        )

    exported = setup.made(f"f32.batch{batch}.onnx", export)
    return exported if kind == "f32" else setup.made(f"int8.batch{batch}.onnx", quantize)


def _onnx_session(path, threads, spins=False):
    """A session whose threads stop spinning after each run, unless it `spins`."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    options.add_session_config_entry("session.force_spinning_stop", "0" if spins else "1")
    return onnxruntime.InferenceSession(path, options)


def onnx_runtime(kind, batch, setup):
    """The encoder alone. A batch holds similar lengths, padded, and is spared a mask's cost."""
    import torch

    torch.set_num_threads(1)  # Only the front end runs in PyTorch.
    session = _onnx_session(_onnx_encoder(kind, batch, setup), setup.threads)
    reference = _reference("f32", setup.checkpoint).to("meta")  # Frees its weights.

    def features(pieces):
        if len(pieces) == 1:
            return reference.features(pieces[0]).numpy()
        padded = (np.pad(piece, (0, len(pieces[0]) - len(piece))) for piece in pieces)
        return np.concatenate([reference.features(piece).numpy() for piece in padded])

    def encode(job):
        batches = _batches(sorted(job.pieces, key=len, reverse=True), batch)
        *_, output = [session.run(None, {_INPUT: features(each)})[0] for each in batches]
        return output.reshape(-1, output.shape[-1])

    return encode


def moonshine_onnx(encoder, setup):
    """The makers' package on their 8-bit files, or with our `exported` encoder in place of theirs.

    It takes one clip at a time. It has no option for threads, so it is handed its sessions.
    """
    from unittest import mock  # At the top, it would slow the start of every peer's command.

    from moonshine_onnx import MoonshineOnnxModel, load_tokenizer

    folder, is_exported = setup.checkpoint / "ort", encoder == "exported"
    path = _onnx_encoder("int8", 1, setup) if is_exported else folder / "encoder_model.ort"
    sessions = [
        _onnx_session(path, setup.threads),
        _onnx_session(folder / "decoder_model_merged.ort", setup.threads, spins=True),
    ]
    with mock.patch("onnxruntime.InferenceSession", side_effect=sessions):
        model, tokenizer = MoonshineOnnxModel(folder, "tiny"), load_tokenizer()

    def tokens(piece):
        # Its own limit of 192 would let a short clip that loops run for long.
        return model.generate(piece[None], max_len=8 + 6 * len(piece) // RATE)[0]

    return lambda job: " ".join(tokenizer.decode_batch([tokens(each) for each in job.pieces]))


def onnx_asr(kind, setup):
    """A transducer's encoder and decoder in ONNX Runtime, one clip at a time."""
    import torch

    torch.set_num_threads(1)
    reference = _reference("f32", setup.checkpoint)
    step = setup.made("step.onnx", partial(onnx_transducer.export_step, reference.whole))
    encoder = _onnx_session(_onnx_encoder(kind, 1, setup), setup.threads)
    decoder = _onnx_session(step, setup.threads, spins=True)
    reference.to("meta")

    def text(piece):
        frames = encoder.run(None, {_INPUT: reference.features(piece).numpy()})[0][0]
        tokens = onnx_transducer.greedy(decoder, reference.whole.config, frames)
        return reference.processor.decode(tokens, skip_special_tokens=True)

    return lambda job: " ".join(map(text, job.pieces))


def one_per_core(start, setup):
    """A peer on one thread, called for as many pieces at once as there are threads."""
    run, pool = start(replace(setup, threads=1)), ThreadPoolExecutor(setup.threads)

    def run_all(job):
        results = list(pool.map(run, (replace(job, pieces=[each]) for each in job.pieces)))
        return results[-1] if setup.task == "encode" else " ".join(results)

    return run_all


def faster_whisper_model(setup):
    import ctranslate2
    from faster_whisper import WhisperModel

    files = ["tokenizer.json", "preprocessor_config.json"]
    converter = ctranslate2.converters.TransformersConverter(
        str(setup.checkpoint), copy_files=files
    )
    path = setup.made("ctranslate2", lambda path: converter.convert(str(path), quantization="int8"))
    return WhisperModel(path, "cpu", compute_type="int8", cpu_threads=setup.threads)


def faster_whisper(batched, setup):
    import faster_whisper
    from faster_whisper.audio import pad_or_trim

    model = faster_whisper_model(setup)
    # Left to detect the language, it would run its encoder twice.
    settings = {"language": "en", "beam_size": 1, "temperature": 0, "without_timestamps": True}

    def encode(job):
        for piece in job.pieces:
            output = model.encode(pad_or_trim(model.feature_extractor(piece)))
        return np.array(output)[0]

    def transcribe(job):
        found = (model.transcribe(piece, **settings)[0] for piece in job.pieces)
        return "".join(segment.text for segments in found for segment in segments)

    def transcribe_batched(job):
        """It batches within one recording, so the pieces are joined into one."""
        edges = itertools.pairwise(np.cumsum([0, *map(len, job.pieces)]) / RATE)
        clips = [{"start": start, "end": end} for start, end in edges]
        segments, _ = faster_whisper.BatchedInferencePipeline(model).transcribe(
            np.concatenate(job.pieces), clip_timestamps=clips, batch_size=DECODER_BATCH, **settings
        )
        return "".join(segment.text for segment in segments)

    return encode if setup.task == "encode" else transcribe_batched if batched else transcribe


def _each(tool, start, kinds, *arguments, suffix=""):
    return {f"{tool} {kind}{suffix}": partial(start, kind, *arguments) for kind in kinds.split()}


CONTENDERS = {
    **_each("speechenc", speechenc, "q8_0 f16 bf16 f32"),
    **_each("speechenc", speechenc_command, "q8_0", suffix=" command"),
    **_each("torch", pytorch, "f32 bf16 int8"),
    **_each("onnxruntime", onnx_runtime, "f32 int8", 1),
    **_each("onnxruntime", onnx_runtime, "int8", ENCODER_BATCH, suffix=" batched"),
    **_each("moonshine-onnx", moonshine_onnx, "published exported", suffix=" encoder"),
    **_each("onnx-transducer", onnx_asr, "int8"),
    **_each("transcribe.cpp", transcribe_cpp, "q8_0 f16", False),
    **_each("transcribe.cpp", transcribe_cpp, "q8_0", True, suffix=" batched"),
    "faster-whisper int8": partial(faster_whisper, False),
    "faster-whisper int8 batched": partial(faster_whisper, True),
}
_MOONSHINE_ONNX = [name for name in CONTENDERS if name.startswith("moonshine-onnx")]
CONTENDERS |= {
    f"{name} {suffix}": partial(wrapper, CONTENDERS[name])
    for suffix, wrapper, names in (
        ("per core", one_per_core, ["onnxruntime int8", "onnx-transducer int8", *_MOONSHINE_ONNX]),
        ("command", as_command, ["transcribe.cpp q8_0", *_MOONSHINE_ONNX]),
    )
    for name in names
}


def runs(contender, model, task="encode"):
    """Whether a tool can run that model here."""
    tool = contender.split()[0]
    if model.startswith("w2v-bert") and contender in ("speechenc f32", "speechenc bf16"):
        return False  # With these, 24 GB would not hold the others' weights.
    if tool == "transcribe.cpp":
        return model.startswith(("moonshine", "whisper", "granite", "qwen3", "parakeet"))
    if tool == "onnx-transducer" or (tool, task) == ("torch", "transcribe"):
        return model.startswith("parakeet")
    if tool == "onnxruntime":
        return not model.startswith(ONE_ONNX_LENGTH)
    if tool == "moonshine-onnx":
        return model.startswith("moonshine")
    return tool != "faster-whisper" or model.startswith("whisper")
