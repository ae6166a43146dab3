"""What differs between Windows and other systems, where no library hides it.

Every command imports this, so whatever only Windows needs is imported where it is used.
"""

import errno
import io
import math
import os
import re
import select
import signal
import stat
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import Empty, Queue
from typing import Any, TextIO

_WAKE_SECONDS = 0.1 if sys.platform == "win32" else None
_BUSY_SECONDS = 2.0
_LONGEST_PATH = 247  # Of a folder, unless long paths are enabled.
_NAMED_PIPE = r"(?i)[\\/]{2}[^\\/]+[\\/]pipe[\\/]"
_DEVICE = r"(CON|PRN|AUX|NUL|CONIN\$|CONOUT\$|(COM|LPT)[1-9¹²³]) *(\..*)?"
_NOT_ON_WINDOWS = rf'(?is).*[\0-\x1f<>:"\\|?*].*|.*[. ]|{_DEVICE}'

_seeking = threading.Lock()


def read_at(descriptor: int, size: int, position: int) -> bytes:
    """Bytes of a file. Its own position is left alone, since threads and forks share it."""
    if sys.platform != "win32":
        return os.pread(descriptor, size, position)
    with _seeking:
        before = os.lseek(descriptor, 0, os.SEEK_CUR)
        try:
            os.lseek(descriptor, position, os.SEEK_SET)
            return os.read(descriptor, size)
        finally:
            os.lseek(descriptor, before, os.SEEK_SET)


def stamp(file: int | Path) -> tuple[int, int, int]:
    """What differs after any write: the size, and the times of the content and of any change."""
    status = os.stat(file)  # noqa: PTH116 (a descriptor too)
    if sys.platform != "win32":
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns
    if isinstance(file, Path):
        with file.open("rb", 0) as opened:
            return stamp(opened.fileno())
    import ctypes
    import msvcrt

    # There `st_ctime` is when the file was made. FILE_BASIC_INFO's fourth time is what we want.
    handle, times = ctypes.c_void_p(msvcrt.get_osfhandle(file)), (ctypes.c_int64 * 5)()
    ctypes.windll.kernel32.GetFileInformationByHandleEx(handle, 0, times, ctypes.sizeof(times))
    return status.st_size, status.st_mtime_ns, times[3]


def replace(draft: Path, path: Path) -> None:
    """Rename a file over another.

    Windows refuses if that one is read-only, or while either is open, as a virus scanner has any
    new file for a moment.
    """
    if sys.platform == "win32":
        deadline = time.monotonic() + _BUSY_SECONDS
        while time.monotonic() < deadline and not path.is_dir():
            with suppress(PermissionError):
                draft.replace(path)
                return
            with suppress(OSError):
                path.chmod(stat.S_IWRITE)
            time.sleep(0.02)
    draft.replace(path)


@contextmanager
def long_paths_named() -> Iterator[None]:
    """For a block that makes files. Windows says of too long a path that it is not found."""
    try:
        yield
    except OSError as error:
        path = error.filename2 or error.filename
        is_vague = sys.platform == "win32" and error.errno in (errno.ENOENT, errno.EINVAL)
        if is_vague and path and len(str(Path(path).absolute())) > _LONGEST_PATH:
            raise OSError(errno.ENAMETOOLONG, "The path is too long", path) from error
        raise


def lock_of(file: Path) -> Path:
    """What to lock in a file's name. On Windows, a lock on the file would keep out its readers."""
    return file.with_suffix(".lock") if sys.platform == "win32" else file


def can_name_file(name: str) -> bool:
    """Whether a relative path with `/` between its parts means just that to the system."""
    parts = name.split("/") if sys.platform == "win32" else ()
    return not any(re.fullmatch(_NOT_ON_WINDOWS, part) for part in parts)


def from_root(path: str) -> str:
    """An absolute path in the form of Unix, where a drive or a server is the first folder."""
    absolute = os.path.abspath(path)  # noqa: PTH100 (a link keeps its name)
    if sys.platform != "win32":
        return absolute
    return "/" + absolute.replace(":", "", 1).replace("\\", "/").lstrip("/?.")


def with_wildcards_expanded(paths: list[str]) -> list[str]:
    """Arguments as a Unix shell would have passed them. Those of Windows leave `*` and `?` be."""
    if sys.platform != "win32":
        return paths
    import glob

    def matches(path: str) -> list[str]:
        pattern = path.replace("[", "[[]")  # Unlike those two, it may be part of a name.
        return sorted(glob.glob(pattern)) if {"*", "?"} & set(path) else []  # noqa: PTH207

    return [each for path in paths for each in matches(path) or [path]]


def is_pipe_by_name(path: object) -> bool:
    return sys.platform == "win32" and bool(re.match(_NAMED_PIPE, str(path)))


def status_of(place: int | str | os.PathLike[str]) -> os.stat_result | None:
    """None if it cannot be had. A named pipe of Windows would take the question for its reader."""
    try:
        return None if is_pipe_by_name(place) else os.stat(place)  # noqa: PTH116 (a descriptor too)
    except OSError, ValueError:
        return None


def is_folder(path: str) -> bool:
    return not is_pipe_by_name(path) and os.path.isdir(path)  # noqa: PTH112 (never raises)


def open_at_once(path: str, flags: int) -> int:
    """A descriptor, opened without waiting for a FIFO's writer, which could not be stopped."""
    if sys.platform == "win32":
        return os.open(path, flags)
    descriptor = os.open(path, flags | os.O_NONBLOCK)
    os.set_blocking(descriptor, True)
    return descriptor


def is_terminal(descriptor: int) -> bool:
    if sys.platform != "win32":
        return os.isatty(descriptor)
    import ctypes
    import msvcrt

    # There `isatty` holds for NUL too.
    handle, mode = ctypes.c_void_p(msvcrt.get_osfhandle(descriptor)), ctypes.c_uint32()
    return bool(ctypes.windll.kernel32.GetConsoleMode(handle, ctypes.byref(mode)))


def is_readable(pipe: int, seconds: float) -> bool:
    """Whether data or the end comes within that time."""
    if sys.platform == "win32":
        import _winapi
        import msvcrt

        start = time.perf_counter()
        with suppress(OSError):  # The read will tell what is the matter.
            while not _winapi.PeekNamedPipe(msvcrt.get_osfhandle(pipe))[0]:
                if (waited := time.perf_counter() - start) > seconds:
                    return False
                # Such a pipe holds 4 KB, so a fast writer must not have to wait for a timer.
                time.sleep(0 if waited < 0.001 else 0.005)
        return True
    try:
        return bool(select.select([pipe], [], [], seconds)[0])
    except ValueError:  # It ends at descriptor 1023. Only `select` is dependable on macOS's FIFOs.
        poll = select.poll()
        poll.register(pipe, select.POLLIN)
        return bool(poll.poll(1000 * seconds))


def interruptibly[Answer](wait: Callable[[float | None], Answer]) -> Answer:
    """The first true answer of a wait with a timeout. On Windows, Ctrl-C ends no such wait."""
    while not (answer := wait(_WAKE_SECONDS)):
        pass
    return answer


def next_in[Answer](items: Queue[Answer]) -> Answer:
    """A queue's next item, for which the wait can be interrupted."""
    while True:
        with suppress(Empty):
            return items.get(timeout=_WAKE_SECONDS)


def signal_self(number: int) -> None:
    """Send this process a signal, from any thread. On Windows, `kill` would end it."""
    if sys.platform == "win32":
        signal.raise_signal(number)
    else:
        os.kill(os.getpid(), number)


class _Redirected(io.FileIO):
    """A standard stream of Windows that is no console."""

    def isatty(self) -> bool:
        return False  # NUL claims to be one.

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno == errno.EINVAL and not self.seekable():
                raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE)) from error
            raise


class _StandardText(io.TextIOWrapper):
    def close(self) -> None:
        with suppress(OSError):  # The command has flushed it, and said what there was to say.
            super().close()


def as_on_unix(stream: TextIO) -> TextIO:
    """A standard output or error that gives a file or a pipe UTF-8, with plain line feeds."""
    raw = getattr(stream.buffer, "raw", stream.buffer)
    if sys.platform != "win32" or not isinstance(raw, io.FileIO):
        return stream
    file = io.BufferedWriter(_Redirected(raw.fileno(), "w", closefd=False))
    encoding = stream.encoding if os.environ.get("PYTHONIOENCODING") else "utf-8"
    return _StandardText(file, encoding, "backslashreplace", "\n")


def soft_limit(name: str) -> float:
    """A limit of `ulimit`, such as `NOFILE`. Windows has none."""
    if sys.platform == "win32":
        return math.inf
    import resource

    soft = resource.getrlimit(getattr(resource, f"RLIMIT_{name}"))[0]
    return math.inf if soft == resource.RLIM_INFINITY else soft


def physical_memory() -> int:
    if sys.platform == "win32":
        import psutil

        return int(psutil.virtual_memory().total)
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")  # Spares importing psutil.


def peak_memory() -> int:
    """This process's peak, in bytes. Linux's `getrusage` would also count that of its parent."""
    if sys.platform == "win32":
        import psutil

        return int(psutil.Process().memory_info().peak_wset)
    import resource

    if (status := Path("/proc/self/status")).exists():
        return 1024 * int(status.read_bytes().partition(b"VmHWM:")[2].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
