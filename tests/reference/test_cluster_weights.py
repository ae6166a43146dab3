"""A model's file that changes while a Dask cluster works with it."""

import shutil
from pathlib import Path

import pytest

from speechenc.corpus.record import Record
from speechenc.engines.scheduler import Scheduler
from tests.corpora import results, write_corpus
from tests.test_changed_weights import before, overwrite, write_twins  # noqa: F401


def finished():
    """A worker may still be making drafts after its run has ended."""
    return {name: data for name, data in results().items() if "/drafts-" not in name}


@pytest.mark.parametrize("moment", ["before the loading", "in a pass"])
def test_nothing_is_kept_of_other_weights(cli, small_gguf, before, moment):  # noqa: F811
    from distributed import LocalCluster

    write_twins(small_gguf, "m.gguf", "other.gguf")
    shutil.copy("m.gguf", "kept.gguf")
    write_corpus(120)
    assert cli("encode", "in", "-m", "m.gguf", "-o", "fresh/", "-t", 1).status == 0
    if moment == "in a pass":
        before(Scheduler, "compute", overwrite, number=8)
    else:
        before(Record, "__init__", lambda: Path("other.gguf").replace("m.gguf"))
    settings = {"host": "127.0.0.1", "dashboard_address": None, "protocol": "tcp"}
    with LocalCluster(n_workers=1, threads_per_worker=3, processes=False, **settings) as cluster:
        line = "encode", "in", "-m", "m.gguf", "-o", "out/", "-t", 1
        outcome = cli(*line, "--scheduler", cluster.scheduler_address)
        assert (outcome.status, "error: " in outcome.err, "m.gguf" in outcome.err) == (
            1,
            True,
            True,
        )
        assert finished().items() < results("fresh").items()
        Path("kept.gguf").replace("m.gguf")
        assert cli(*line, "--scheduler", cluster.scheduler_address).status == 0
    assert finished() == results("fresh")
