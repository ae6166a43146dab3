"""Corpus runs in processes that are killed, that share a folder, or that form a cluster."""

import itertools
import json
import multiprocessing
import os
import random
import re
import shutil
import signal
import sys
import threading
import time
from pathlib import Path

import jiwer
import pytest

import speechenc
from reference.corpus import trained, transcripts
from speechenc.cli.app import run
from speechenc.models.decoding.streams import SharedDecoder
from tests.corpora import OUTPUTS, recorded, results, write_corpus
from tests.helpers import write_clip

FILE_EVENTS = ("open", "os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.utime", "fcntl.flock")
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["av", "pyarrow.parquet", "speechenc.corpus.run", __name__])


def command(folder, cache, arguments, events=None, delay=0):
    """It is killed `delay` seconds after touching the output for the `events`th time."""
    os.chdir(folder)
    os.environ["SPEECHENC_CACHE"], count = cache, itertools.count(1)

    def hook(event, details):
        is_ours = event != "open" or "out/" in str(details[0])
        if event in FILE_EVENTS and is_ours and next(count) == events:
            kill = threading.Timer(delay, os.kill, (os.getpid(), signal.SIGKILL))
            kill.start() if delay else kill.run()

    sys.addaudithook(hook)
    sys.exit(run(arguments))


def started(arguments, *kill):
    place = Path.cwd(), os.environ["SPEECHENC_CACHE"]
    process = PROCESSES.Process(target=command, args=(*place, list(map(str, arguments)), *kill))
    process.start()
    return process


def status(process):
    process.join(60)
    return process.exitcode


@pytest.mark.parametrize("line", OUTPUTS)
def test_kill_9_and_a_rerun_give_the_same_results(cli, small_gguf, line):
    arguments, chance, kills = [*line.split(), "in", "-m", small_gguf, "-q"], random.Random(line), 0
    write_corpus(8)
    for changed in ((), ("a/01", "b/new")):  # The second time, a finished output is changed.
        for name in changed:
            write_clip(f"in/{name}.wav", 1.3)
        for _ in range(20):
            ended = status(started(arguments, chance.randint(1, 45), chance.choice([0, 0, 0.002])))
            if ended == 0:
                break
            assert ended == -signal.SIGKILL
            kills += 1
        assert cli(*arguments).status == 0
    resumed = results()
    shutil.rmtree("out")
    assert cli(*arguments).status == 0
    assert kills
    assert resumed == results()


def test_runs_share_a_folder(cli, small_gguf):
    clips, arguments = write_corpus(40), ["encode", "in", "-m", small_gguf, "-t", 1, "-q", "-o"]
    shards = [started([*arguments, "out/", "--shard", f"{number}/4"]) for number in range(4)]
    twins = [started([*arguments, "twice/"]) for _ in range(2)]
    assert [status(process) for process in shards + twins] == [0] * 6
    assert sorted(line["id"] for line in recorded("input")) == list(clips)
    cli(*arguments, "alone/")
    assert results("out") == results("twice") == results("alone")


def test_transcripts_are_batched_across_files_and_scored(cli, monkeypatch):
    said = dict(sorted(transcripts().items(), key=lambda each: each[0].stat().st_size)[:12])
    Path("m.tsv").write_text("path\ttext\n" + "".join(f"{k}\t{v}\n" for k, v in said.items()))
    name, usual, batches = f"{trained('moonshine-tiny')}:q8_0", SharedDecoder.step, []
    with speechenc.load(name) as model:
        expected = [model.transcribe(path).text for path in said]
    monkeypatch.setattr(
        SharedDecoder, "step", lambda *all: batches.append(len(all[1])) or usual(*all)
    )
    plain = [re.sub("[^A-Z']+", " ", text.upper()) for text in expected]
    for workers in (1, 2):
        output = Path(f"{workers}.jsonl")
        done = cli("transcribe", "--manifest", "m.tsv", "-m", name, "-o", output, "-j", workers)
        assert [json.loads(line)["text"] for line in output.read_text().splitlines()] == expected
        assert f"word error rate {jiwer.wer(list(said.values()), plain):.2%}" in done.err
    assert max(batches) > 1


def test_a_dask_cluster_gives_the_same_results_though_a_worker_is_killed(cli, small_gguf):
    from distributed import Client, LocalCluster

    settings = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **settings) as cluster, Client(cluster) as client:
        Path("elsewhere").mkdir()
        client.run(os.chdir, Path("elsewhere").absolute())
        shutil.copy(small_gguf, "model.gguf")
        write_corpus(200)
        Path("in/bad.wav").touch()

        def check(*options):
            shutil.rmtree("out", ignore_errors=True)
            local = cli("encode", "in", "-m", "model.gguf", "-q", *options)
            expected = results()
            shutil.rmtree("out")
            yield
            scheduler = "--scheduler", cluster.scheduler_address
            assert cli("encode", "in", "-m", "model.gguf", "-q", *options, *scheduler) == local
            assert results() == expected
            assert len(recorded("input")) == 201

        list(check("-o", "out/all.jsonl", "--pool", "mean"))
        loads = [event["worker"] for _, event in client.get_events("speechenc")]
        processes = client.run(os.getpid)
        assert sorted(loads) == sorted(processes)

        shutil.rmtree("out")
        several = (
            "ctc",
            "in/a",
            "-m",
            "model.gguf",
            "-o",
            "out/all.txt",
            "-o",
            "out/srt/",
            "-f",
            "srt",
        )
        assert cli(*several, "--scheduler", cluster.scheduler_address).status == 0
        remote = results()
        shutil.rmtree("out")
        assert (cli(*several).status, results()) == (0, remote)

        def kill_part_way():
            while len(list(Path("out").glob("*/*.npy"))) < 5:
                time.sleep(0.001)
            os.kill(processes[loads[0]], signal.SIGKILL)
            seen.append(len(list(Path("out").glob("*/*.npy"))))

        seen, killer = [], threading.Thread(target=kill_part_way, daemon=True)
        for _ in check("-o", "out/"):
            killer.start()
        killer.join(60)
        assert seen[0] < 200
