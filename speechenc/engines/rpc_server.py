"""Offer a device to `-d rpc:HOST:PORT`, one client at a time, in this ggml's own protocol version.

Whoever can reach the port can run code on this machine.
"""

import argparse
import ctypes
import signal
import sys

from speechenc.engines.devices import backend_function, backends, find_device, not_built
from speechenc.engines.engine import thread_counts
from speechenc.errors import DeviceError, SpeechencError


def serve(endpoint: str, device_name: str, threads: int | None) -> None:
    if "rpc" not in backends():
        raise not_built("rpc")
    device, count = find_device(device_name), thread_counts("cpu", threads)["cpu"]
    text, size = ctypes.c_char_p, ctypes.c_size_t
    signature = (None, text, text, size, size, ctypes.POINTER(ctypes.c_void_p))
    start = backend_function("rpc", "ggml_backend_rpc_start_server", *signature)
    start(endpoint.encode(), None, count, 1, ctypes.c_void_p(device.handle))
    raise DeviceError(f"cannot listen on {endpoint}; give an address of this machine, and a port")


def main() -> None:
    parser = argparse.ArgumentParser(f"python -m {__package__}.rpc_server", description=__doc__)
    parser.add_argument("endpoint", nargs="?", default="127.0.0.1:50052", metavar="ADDRESS:PORT")
    parser.add_argument("-d", "--device", default="auto")
    parser.add_argument("-t", "--threads", type=int)
    options = parser.parse_args()
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's handler would never get its turn.
    try:
        serve(options.endpoint, options.device, options.threads)
    except SpeechencError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
