"""speechenc and its peers. Each runs in a process of its own, since their ggmls cannot share one.

A contender takes a `Setup` and returns a function from samples to a result. That function may also
return its own time, if the work that is compared is only part of the call.
"""

import warnings
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from reference import load_reference


@dataclass(frozen=True)
class Setup:
    checkpoint: Path
    folder: Path
    """For the files that each tool makes of the checkpoint. They are kept between runs."""
    task: str
    threads: int

    def made(self, name, write):
        path = self.folder / name
        if not path.exists():
            write(path)
        return str(path)

    def gguf(self, kind):
        return self.folder / f"{kind}.gguf"


def speechenc(kind, setup):
    import speechenc

    model = speechenc.load(setup.gguf(kind), device="cpu", threads=setup.threads)
    if setup.task == "encode":
        return lambda samples: model.encode(samples, sample_rate=16000).embeddings
    return lambda samples: model.transcribe(samples, sample_rate=16000).text


def transcribe_cpp(kind, setup):
    import transcribe_cpp

    transcribe_cpp.set_log_callback(lambda *_: None)
    session = transcribe_cpp.Model(setup.gguf(kind), backend="cpu").session(n_threads=setup.threads)

    def encode(samples):
        timings = session.run(samples).timings
        return None, (timings.mel_ms + timings.encode_ms) / 1000

    return encode if setup.task == "encode" else lambda samples: session.run(samples).text


def pytorch(kind, setup):
    import torch

    torch.set_num_threads(setup.threads)
    reference = load_reference(setup.checkpoint)
    dtype = torch.bfloat16 if kind == "bf16" else torch.float32
    if kind == "int8":
        warnings.simplefilter("ignore")
        torch.ao.quantization.quantize_dynamic(reference, {torch.nn.Linear}, inplace=True)
    reference.to(dtype)

    @torch.inference_mode()
    def encode(samples):
        output = reference(reference.features(samples).to(dtype))
        return output.reshape(-1, output.shape[-1]).float().numpy()

    return encode


def onnx_runtime(kind, setup):
    import onnxruntime
    import torch
    from onnxruntime.quantization import quantize_dynamic

    torch.set_num_threads(1)  # Only the front end runs in PyTorch.
    reference = load_reference(setup.checkpoint)

    def export(path):
        warnings.simplefilter("ignore")
        example = reference.features(np.random.default_rng(0).random(48000, np.float32))
        export = partial(
            torch.onnx.export,
            reference.eval(),
            (example,),
            str(path),
            input_names=["x"],
            verbose=False,
        )
        axes = range(1, example.ndim)
        try:
            export(dynamic_shapes=[dict.fromkeys(axes, torch.export.Dim.AUTO)])
        except torch.onnx.OnnxExporterError:  # Only the older exporter takes the conformers.
            export(dynamic_axes={"x": {axis: f"axis{axis}" for axis in axes}}, dynamo=False)

    path = setup.made("f32.onnx", export)
    if kind == "int8":  # Its 8-bit convolutions are slower than its float ones.
        settings = {"op_types_to_quantize": ["MatMul"], "per_channel": True}
        path = setup.made("int8.onnx", partial(quantize_dynamic, path, **settings))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = setup.threads, 3
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(path, options)
    return lambda samples: session.run(None, {"x": reference.features(samples).numpy()})[0][0]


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

    def encode(samples):
        return np.array(model.encode(pad_or_trim(model.feature_extractor(samples))))[0]

    def transcribe(samples):
        runner = faster_whisper.BatchedInferencePipeline(model) if batched else model
        # Left to detect the language, it would run its encoder twice.
        segments, _ = runner.transcribe(samples, language="en", beam_size=1)
        return "".join(segment.text for segment in segments)

    return encode if setup.task == "encode" else transcribe


CONTENDERS = {
    **{f"speechenc {kind}": partial(speechenc, kind) for kind in ("q8_0", "f16", "f32")},
    **{f"torch {kind}": partial(pytorch, kind) for kind in ("f32", "bf16", "int8")},
    **{f"onnxruntime {kind}": partial(onnx_runtime, kind) for kind in ("f32", "int8")},
    **{f"transcribe.cpp {kind}": partial(transcribe_cpp, kind) for kind in ("q8_0", "f16")},
    "faster-whisper int8": partial(faster_whisper, False),
    "faster-whisper batched": partial(faster_whisper, True),
}


def runs(contender, model, task):
    """Whether a tool can do that task with that model."""
    tool = contender.split()[0]
    if tool == "transcribe.cpp":
        return model.startswith(("moonshine", "whisper", "granite", "qwen3"))
    if tool == "faster-whisper":
        return model.startswith("whisper") and (task != "encode" or "batched" not in contender)
    if tool == "onnxruntime":  # Exports of these two only run at the length they were made for.
        return task == "encode" and not model.startswith(("granite", "qwen3"))
    return tool == "speechenc" or task == "encode"
