import subprocess
import sys

_TRANSCRIBE = """
import sys, soundfile, transcribe_cpp
with transcribe_cpp.Model(sys.argv[1]) as model, model.session() as session:
    print(session.run(soundfile.read(sys.argv[2], dtype="float32")[0]).text, end="")
"""


def transcribe_cpp_text(model, audio):
    """In a process of its own, since its ggml and ours cannot share one."""
    done = subprocess.run([sys.executable, "-c", _TRANSCRIBE, model, audio], capture_output=True)
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    return done.stdout.decode()
