"""The command that serves models to other programs."""

from functools import partial
from pathlib import Path
from typing import Annotated

from speechenc.cli.flags import (
    MODEL_HELP,
    CpuMask,
    Device,
    Quiet,
    ThreadCounts,
    Waiting,
    model_names,
    option,
    own,
)
from speechenc.cli.messages import show_notes
from speechenc.engines.threads.counts import configure_process, parse_threads
from speechenc.extras import require_extra
from speechenc.options import DEFAULT_TRANSCRIBER, LoadOptions
from speechenc.server.settings import KEY_VARIABLE, ServeOptions, read_api_key

_limit = partial(option, "Limits")

_Models = Annotated[
    list[str] | None,
    own(
        "-m --model MODEL",
        f"{MODEL_HELP} Repeat it for several; whisper-1 means the first.",
        autocompletion=model_names,
        show_default=DEFAULT_TRANSCRIBER,
    ),
]
_Aligner = Annotated[
    str | None,
    own(
        "--aligner MODEL",
        "The CTC model that times words for models that cannot.",
        autocompletion=model_names,
    ),
]
_KeyFile = Annotated[
    Path | None,
    own("--api-key-file FILE", "The key that clients must send.", show_default=f"${KEY_VARIABLE}"),
]


def serve(
    model: _Models = None,
    aligner: _Aligner = None,
    host: Annotated[
        str, own("--host ADDRESS", "Any other address needs an API key.")
    ] = ServeOptions.host,
    port: Annotated[int, own("--port N", "0 takes any that is free.")] = ServeOptions.port,
    api_key_file: _KeyFile = None,
    max_upload: Annotated[
        float, _limit("--max-upload MB", "The size of a request.")
    ] = ServeOptions.max_upload,
    max_duration: Annotated[
        float, _limit("--max-duration SECONDS", "The length of an upload's audio.")
    ] = ServeOptions.max_duration,
    max_result: Annotated[
        float, _limit("--max-result MB", "The size of an array in a response.")
    ] = ServeOptions.max_result,
    max_requests: Annotated[
        int, _limit("--max-requests N", "Requests under way at once.")
    ] = ServeOptions.max_requests,
    idle_timeout: Annotated[
        float, _limit("--idle-timeout SECONDS", "How long a client may stall.")
    ] = ServeOptions.idle_timeout,
    quiet: Quiet = False,
    device: Device = LoadOptions.device,
    threads: ThreadCounts = None,
    cpu_mask: CpuMask = None,
    wait: Waiting = None,
) -> None:
    """Keep models loaded, behind OpenAI's audio API and a WebSocket for live audio.

    speechenc serve
    speechenc serve -m whisper-base:q8_0 -m wav2vec2-base-960h --port 9000
    """
    require_extra("serve", "serve")
    options = ServeOptions(
        host=host,
        port=port,
        api_key=read_api_key(api_key_file),
        max_upload=max_upload,
        max_duration=max_duration,
        max_result=max_result,
        max_requests=max_requests,
        idle_timeout=idle_timeout,
    )
    load = LoadOptions(device=device, threads=parse_threads(threads))
    configure_process(cpu_mask, wait)
    show_notes(quiet)
    from speechenc.server import run

    run.serve(model or [DEFAULT_TRANSCRIBER], aligner, load, options)
