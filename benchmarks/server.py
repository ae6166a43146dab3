"""The server: throughput, latency, a short request beside a long one, and memory.

`python -m benchmarks.server MODEL` fails if 8 clients get under 90% of the audio per second of a
corpus run, or if the last nine tenths of 10,000 requests add 50 MB. It reads the speech in
`SPEECHENC_TEST_DATA`. The clients share the machine, so they only send bytes that are ready.
"""

import argparse
import http.client
import io
import json
import re
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import median

import numpy as np
import psutil
import soundfile

import speechenc
from reference.corpus import read, transcripts

LEAST_SPEED, MOST_MEGABYTES, RATE = 0.9, 50, 16000
ROUTES = {"transcribe": "/v1/audio/transcriptions", "encode": "/v1/audio/embeddings"}
_BOUNDARY = "8f1c52e07b6d4a39"


def form(audio, **fields):
    head = f"--{_BOUNDARY}\r\nContent-Disposition: form-data; name="
    parts = "".join(f'{head}"{name}"\r\n\r\n{value}\r\n' for name, value in fields.items())
    start = f'{parts}{head}"file"; filename="a"\r\n\r\n'
    return start.encode() + audio + f"\r\n--{_BOUNDARY}--\r\n".encode()


def wav(samples):
    soundfile.write(file := io.BytesIO(), samples, RATE, format="WAV")
    return file.getvalue()


class Client:
    """Each thread keeps a connection of its own."""

    def __init__(self, port, pid):
        self._port, self.process, self._own = port, psutil.Process(pid), threading.local()

    def send(self, body, task="transcribe", connection=None):
        connection = connection or http.client.HTTPConnection("127.0.0.1", self._port)
        headers = {"Content-Type": f"multipart/form-data; boundary={_BOUNDARY}"}
        connection.request("POST", ROUTES[task], body, headers)
        return connection

    def time(self, body, task="transcribe", status=200):
        began, kept = time.perf_counter(), getattr(self._own, "connection", None)
        self._own.connection = self.send(body, task, kept)
        response = self._own.connection.getresponse()
        if (text := response.read()) and response.status != status:
            sys.exit(text.decode())
        return time.perf_counter() - began

    def under_way(self):
        with closing(http.client.HTTPConnection("127.0.0.1", self._port)) as connection:
            connection.request("GET", "/health")
            return json.load(connection.getresponse())["requests"]

    def load(self, bodies, clients):
        """The seconds of all the requests, and of each."""
        began = time.perf_counter()
        with ThreadPoolExecutor(clients) as pool:
            each = list(pool.map(self.time, bodies))
        return time.perf_counter() - began, each


@contextmanager
def served(model, threads):
    command = [sys.executable, "-m", "speechenc", "serve", "-m", model, "--port", "0"]
    command += ["-t", str(threads)] if threads else []
    with tempfile.NamedTemporaryFile("w+") as log, subprocess.Popen(command, stderr=log) as process:
        try:
            while not (ready := re.search(r":(\d+)/v1", text := Path(log.name).read_text())):
                if process.poll() is not None:
                    sys.exit(text)
                time.sleep(0.1)
            yield Client(int(ready[1]), process.pid)
        finally:
            process.kill()


def clips(count, shortest, longest):
    speech, chance = np.concatenate([*map(read, transcripts())]), np.random.default_rng(0)
    lengths = (chance.uniform(shortest, longest, count) * RATE).astype(int)
    return [wav(speech[chance.integers(len(speech) - size) :][:size]) for size in lengths]


def throughput(client, settings):
    paths = [*transcripts()][:: max(1, len(transcripts()) // settings.files)][: settings.files]
    seconds = sum(soundfile.info(path).duration for path in paths)
    bodies, rounds = [form(path.read_bytes()) for path in paths], []

    def corpus_run(inputs):
        """With its usual workers, and without their loading."""
        with tempfile.TemporaryDirectory() as folder:
            options = {"model": settings.model, "threads": settings.threads, "output": f"{folder}/"}
            return speechenc.run_corpus("transcribe", inputs, **options).seconds

    corpus_run(paths[:4]), client.load(bodies[:4], 4)
    for _ in range(settings.rounds):
        rounds.append((corpus_run(paths), client.load(bodies, 8)[0]))
    speeds = [seconds / median(times) for times in zip(*rounds, strict=True)]
    ratios = sorted(corpus / server for corpus, server in rounds)
    print(f"{len(paths)} files, {seconds:.0f} s: a corpus run {speeds[0]:.1f}x real time", end="")
    print(
        f", 8 clients {speeds[1]:.1f}x: {median(ratios):.0%} ({ratios[0]:.0%} to {ratios[-1]:.0%})"
    )
    return median(ratios) >= LEAST_SPEED


def latency(client, settings):
    bodies = [*map(form, clips(128, 2, 4))]
    client.load(bodies[:4], 2)
    for clients, count in [(1, 20), (8, 48), (64, 128)]:
        total, each = client.load(bodies[:count], clients)
        middle, slow = 1000 * np.percentile(each, [50, 95])
        print(f"{clients:2} clients: median {middle:.0f} ms, 95th percentile {slow:.0f} ms", end="")
        print(f", {count / total:.1f} requests a second")
    return True


def fairness(client, settings):
    long = form(wav(np.resize(np.concatenate([*map(read, transcripts())]), 2400 * RATE)))
    for task, fields in [("transcribe", {}), ("encode", {"pool": "mean"})]:
        bodies = [form(clip, **fields) for clip in clips(12, 2, 2)]
        client.time(bodies[0], task)
        alone = [client.time(body, task) for body in bodies]
        connection = client.send(long)
        time.sleep(1)
        beside = [client.time(body, task) for body in bodies]
        if not client.under_way():
            sys.exit("the long request ended before the short ones did")
        connection.close()
        left = time.perf_counter()
        while client.under_way():
            time.sleep(0.005)
        for label, times in [("alone", alone), ("beside 40 minutes", beside)]:
            middle, worst = 1000 * median(times), 1000 * max(times)
            print(f"{task}, 2 s, {label}: median {middle:.0f} ms, at worst {worst:.0f} ms")
        print(f"the long one ended {1000 * (time.perf_counter() - left):.0f} ms after its client")
    return True


def memory(client, settings):
    """Of every 20 requests one is not audio, one is abandoned, one streams, and one encodes."""
    audio, sizes = clips(499, 0.5, 1.5), []

    def request(number):
        clip = audio[number % len(audio)]
        match number % 20:
            case 0:
                client.time(form(b"not audio"), status=400)
            case 1:
                client.send(form(clip)).close()
            case 2:
                client.time(form(clip, stream="true"))
            case 3:
                client.time(form(clip, response_format="npy"), "encode")
            case _:
                client.time(form(clip))

    with ThreadPoolExecutor(8) as pool:
        for numbers in np.array_split(range(settings.requests), 10):
            list(pool.map(request, numbers))
            process = client.process
            sizes.append(process.memory_info().rss / 1e6)
            held = f"{process.num_threads()} threads, {process.num_fds()} descriptors"
            print(f"after {numbers[-1] + 1:5} requests: {sizes[-1]:.0f} MB, {held}")
    return sizes[-1] - sizes[0] < MOST_MEGABYTES


def main():
    parts = {part.__name__: part for part in (throughput, latency, fairness, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--only", choices=parts, nargs="+", default=parts)
    parser.add_argument("-t", "--threads", type=int)
    parser.add_argument("--files", type=int, default=60)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--requests", type=int, default=10_000)
    settings, passed = parser.parse_args(), True
    sys.stdout.reconfigure(line_buffering=True)
    for name in settings.only:
        with served(settings.model, settings.threads) as client:
            passed &= parts[name](client, settings)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
