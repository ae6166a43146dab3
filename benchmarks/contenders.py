"""speechenc and its peers. Each runs in a process of its own, since their ggmls cannot share one.

A contender takes a `Setup` and returns a function from a `Job` to a result. That function may also
return its own time, if the work that is compared is only part of the call.
"""

import itertools
import pickle
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np

from reference import load_reference

RATE, USUAL_SECONDS = 16000, 11
STREAMS = 8
TOKENS = 256
"""Where transcribe.cpp cuts a language model off."""
ONE_ONNX_LENGTH = ("granite", "qwen3")
"""Exports of these only run at the length that they were made for."""
COMMAND = [sys.executable, "-m", "speechenc"]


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
        return self.folder / f"{'decoder.' if self.task == 'decode' else ''}{kind}.gguf"


@dataclass(frozen=True)
class Job:
    clips: list
    paths: list
    """The same clips as WAV files."""
    pieces: list
    """The clips as speechenc cuts them, for peers that cannot take long audio."""
    text: str | None = None
    """What they say, if they are whole utterances."""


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


def speechenc_decoder(kind, streams, setup):
    import speechenc
    from speechenc.bench.workload import decode_fixed, load_decoder

    model = speechenc.load(setup.gguf(kind), device="cpu", threads=setup.threads)
    network, _ = load_decoder(model)

    def per_token(job):
        frames = [model.encode(job.clips[0], sample_rate=RATE).embeddings] * streams
        decoded = decode_fixed(model.engine, network, frames, TOKENS)
        return None, (decoded.prompt_seconds / TOKENS + decoded.token_seconds) / streams

    return per_token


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
        batches = (job.pieces[n : n + STREAMS] for n in range(0, len(job.pieces), STREAMS))
        run = partial(session.run_batch, return_exceptions=True, **settings)
        results = itertools.chain.from_iterable(map(run, batches))
        return " ".join(getattr(each, "partial_result", each).text for each in results)

    def decode(job):
        """Random text never ends, so it is cut off. Its `decode_ms` misses Granite's steps."""
        for shift in range(0, 4000, 400):
            start, result = time.perf_counter(), read(np.roll(job.clips[0], shift))
            seconds = time.perf_counter() - start
            if len(result.text.split()) > 0.9 * TOKENS:  # Else it has stopped at a repetition.
                encoding = (result.timings.mel_ms + result.timings.encode_ms) / 1000
                return None, (seconds - encoding) / TOKENS
        raise RuntimeError("the random decoder keeps repeating itself")

    return {"encode": encode, "transcribe": transcribe, "decode": decode}[setup.task]


def transcribe_cpp_process(kind, setup):
    """A program that loads it, and does nothing else, for commands to be compared with."""
    program = "import pickle, sys; start, setup, job = pickle.load(sys.stdin.buffer); "
    command = [sys.executable, "-c", program + "start(setup)(job)"]

    def run(job):
        task = pickle.dumps((partial(transcribe_cpp, kind, False), setup, job))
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

    return encode


def _export_onnx(reference, path):
    """With ONNX Runtime's fused attention and norms, where its rewriter finds them."""
    import torch
    from onnxscript.rewriter.ort_fusions import optimize_for_ort

    samples = np.random.default_rng(0).random(USUAL_SECONDS * RATE, np.float32)
    example = reference.features(samples)
    export = partial(torch.onnx.export, reference, (example,), input_names=["x"], verbose=False)
    axes = range(1, example.ndim)
    try:
        program = export(dynamic_shapes=[dict.fromkeys(axes, torch.export.Dim.AUTO)])
    except torch.onnx.OnnxExporterError:  # Only the older exporter takes the conformers.
        export(str(path), dynamic_axes={"x": {axis: f"axis{axis}" for axis in axes}}, dynamo=False)
    else:
        optimize_for_ort(program.model)
        program.save(path)


def onnx_runtime(kind, setup):
    import onnxruntime
    import torch
    from onnx import TensorProto
    from onnxruntime.quantization import quantize_dynamic

    torch.set_num_threads(1)  # Only the front end runs in PyTorch.
    reference = _reference("f32", setup.checkpoint)
    path = setup.made("f32.onnx", partial(_export_onnx, reference))
    if kind == "int8":  # Its 8-bit convolutions are slower than its float ones.
        settings = {
            "op_types_to_quantize": ["MatMul"],
            "per_channel": True,
            "extra_options": {"DefaultTensorType": TensorProto.FLOAT},
        }
        path = setup.made("int8.onnx", partial(quantize_dynamic, path, **settings))
    reference.to("meta")  # Frees its weights.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = setup.threads, 3
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(path, options)

    def encode(job):
        feeds = ({"x": reference.features(piece).numpy()} for piece in job.pieces)
        *_, output = [session.run(None, feed)[0] for feed in feeds]
        return output.reshape(-1, output.shape[-1])

    return encode


def faster_whisper(batched, setup):
    import ctranslate2
    import faster_whisper
    from faster_whisper.audio import pad_or_trim

    files = ["tokenizer.json", "preprocessor_config.json"]
    converter = ctranslate2.converters.TransformersConverter(
        str(setup.checkpoint), copy_files=files
    )
    path = setup.made("ctranslate2", lambda path: converter.convert(str(path), quantization="int8"))
    model = faster_whisper.WhisperModel(path, "cpu", compute_type="int8", cpu_threads=setup.threads)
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
            np.concatenate(job.pieces), clip_timestamps=clips, batch_size=STREAMS, **settings
        )
        return "".join(segment.text for segment in segments)

    return encode if setup.task == "encode" else transcribe_batched if batched else transcribe


def _each(tool, start, kinds, *arguments, suffix=""):
    return {f"{tool} {kind}{suffix}": partial(start, kind, *arguments) for kind in kinds.split()}


CONTENDERS = {
    **_each("speechenc", speechenc, "q8_0 f16 bf16 f32"),
    **_each("speechenc", speechenc_command, "q8_0", suffix=" command"),
    **_each("speechenc", speechenc_decoder, "q8_0 q4_k q4_0", 1, suffix=" 1 stream"),
    **_each("speechenc", speechenc_decoder, "q8_0 q4_k q4_0", STREAMS, suffix=" 8 streams"),
    **_each("torch", pytorch, "f32 bf16 int8"),
    **_each("onnxruntime", onnx_runtime, "f32 int8"),
    **_each("transcribe.cpp", transcribe_cpp, "q8_0 f16 q4_k q4_0", False),
    **_each("transcribe.cpp", transcribe_cpp, "q8_0", True, suffix=" batched"),
    **_each("transcribe.cpp", transcribe_cpp_process, "q8_0", suffix=" command"),
    "faster-whisper int8": partial(faster_whisper, False),
    "faster-whisper int8 batched": partial(faster_whisper, True),
}


def runs(contender, model):
    """Whether a tool can run that model here."""
    tool = contender.split()[0]
    if model.startswith("w2v-bert") and contender in ("onnxruntime f32", "speechenc bf16"):
        return False  # With these, 24 GB would not hold the others' weights.
    if tool == "transcribe.cpp":
        return model.startswith(("moonshine", "whisper", "granite", "qwen3"))
    if tool == "onnxruntime":
        return not model.startswith(ONE_ONNX_LENGTH)
    return tool != "faster-whisper" or model.startswith("whisper")
