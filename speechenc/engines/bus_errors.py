"""Outliving a model that is cut short in mid-pass, as `cp` does before it writes.

To read a mapping beyond its file's end raises SIGBUS. Zeros are put in the mapping's place, the
pass goes on, and its `Watch` then refuses the result. Only the command takes over the signal.
"""

import ctypes
import mmap
import signal
import sys
from ctypes import c_int, c_int64, c_size_t, c_void_p

from speechenc.mapping import changed_files

_MAP_FIXED = 0x10


def _blank_changed_files(number: int) -> None:
    if sys.platform == "win32":
        return
    libc, files = ctypes.CDLL(None), changed_files()
    if not files:
        libc.signal(number, None)
        signal.raise_signal(number)
    import numpy as np

    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED
    for data in (np.frombuffer(file.data, np.uint8) for file in files if file.data):
        place = c_void_p(data.ctypes.data), c_size_t(data.size)
        libc.mmap(*place, mmap.PROT_READ, flags, -1, c_int64(0))


# A handler of Python's own would only run later, while the read repeated for ever.
_handler = ctypes.CFUNCTYPE(None, c_int)(_blank_changed_files)


def survive_cut_files() -> None:
    if sys.platform != "win32":  # Windows lets nobody shorten a file that is mapped.
        ctypes.CDLL(None).signal(signal.SIGBUS, _handler)
