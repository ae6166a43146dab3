import socket
import subprocess
import sys
import time
from contextlib import contextmanager

LOOPBACK = "127.0.0.1"


@contextmanager
def rpc_server(**options):
    """A server on a free port of this machine: its name as a device, and its process."""
    with socket.create_server((LOOPBACK, 0)) as probe:
        port = probe.getsockname()[1]
    address = f"{LOOPBACK}:{port}"
    command = [sys.executable, "-m", "speechenc.engines.rpc_server", address, "-d", "cpu"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, **options) as process:
        try:
            while not _is_listening(port):
                assert process.poll() is None, "the server did not start; see .ci/backends"
                time.sleep(0.05)
            yield f"rpc:{address}", process
        finally:
            process.kill()


def _is_listening(port):
    with socket.socket() as client:
        return client.connect_ex((LOOPBACK, port)) == 0
