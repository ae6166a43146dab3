"""Whatever befalls a corpus between and during runs, no finished result is lost or wrong."""

import itertools
import os
import random
import shutil
from pathlib import Path

import pytest

from tests.corpora import entries, killed, results
from tests.helpers import write_clip

NAMES, VERSIONS = "abcd", range(2)
OUTPUTS = ["out/", "out/all.jsonl", "out/all.parquet", "out/all.ark", "out/all.ark --layer 0,2"]
SEQUENCES, STEPS = 4, 12


def put(name, version):
    """Write an input. A version always has the same time, as if it came back from a backup."""
    path, time = Path(f"in/{name}.wav"), 10**9 + VERSIONS.index(version or 0)
    write_clip(path, 0.1, 2 * NAMES.index(name) + (version or 0))
    if version is None:
        path.write_text("damaged")
    os.utime(path, (time, time))


class Corpus:
    """Inputs that come and go, and what runs over them must have left."""

    def __init__(self, encode, output, seed):
        self._encode, self._output, self._chance = encode, output, random.Random(seed)
        self._versions = dict.fromkeys(NAMES, 0)
        self._listed = list(NAMES[:2])
        self._is_recorded = True
        for name in NAMES:
            put(name, 0)

    def disturb(self):
        chance, name = self._chance, self._chance.choice(NAMES)
        event = chance.choice(["add", "add", "unlist", "write", "write", "remove", "damage"])
        if event == "add":
            self._listed = chance.sample(sorted({*self._listed, name}), len({*self._listed, name}))
        elif event == "unlist":
            self._listed = [each for each in self._listed if each != name] or [name]
        elif event == "remove":
            Path(f"in/{name}.wav").unlink(missing_ok=True)
            self._versions[name] = None
        else:
            self._versions[name] = chance.choice(VERSIONS) if event == "write" else None
            put(name, self._versions[name])

    def run(self, fresh):
        chance, before = self._chance, entries()
        is_single, overwrite = chance.random() < 0.2, chance.random() < 0.2
        names = [chance.choice(NAMES)] if is_single else self._listed
        with killed(chance.randrange(16) if chance.random() < 0.4 else None) as was_killed:
            status = self._encode(names, is_single, "--overwrite" * overwrite).status
        after, good = entries(), {n for n in names if self._versions[n] is not None}

        # Nothing is lost unasked, but for one result that is replaced by name. Even when asked,
        # a run keeps what the record shows to be of its own inputs.
        is_file = self._output != "out/"
        replaces_one = is_single and is_file and len({id for _, id in before}) == 1
        may_drop = is_file and (overwrite or replaces_one)
        lost = {id for _, id in before.keys() - after.keys()}
        assert may_drop or not lost
        assert not (lost & set(names) and self._is_recorded)

        # What has changed is a fresh run's, and after a success so is all that was asked for.
        for key, result in after.items():
            is_due = key[1] in good and not was_killed and (status == 0 or overwrite)
            if result != before.get(key) or is_due:
                allowed = [self._versions[key[1]]] if is_due else VERSIONS
                assert result in [fresh[version][key] for version in allowed]
        if status == 0 and not was_killed:
            assert {key for key in fresh[0] if key[1] in names} <= after.keys()

        # A run that would drop nothing is not refused.
        keeps_all = {id for _, id in before} <= set(names) and self._is_recorded
        if good == set(names) and (overwrite or (keeps_all and not is_single)):
            assert status == 0
        if is_file and (status == 0 if is_single else overwrite and good):
            self._is_recorded = not (is_single or was_killed)


@pytest.fixture
def encode(cli, small_gguf, output):
    def run(names, is_single=False, more=""):
        paths = [f"in/{name}.wav" for name in names]
        Path("list").write_text("\n".join(paths))
        inputs = paths if is_single else ["--manifest", "list"]
        return cli("encode", *inputs, "-m", small_gguf, *f"-t 1 -o {output} {more}".split())

    return run


def fresh_run(encode, version):
    shutil.rmtree("out", ignore_errors=True)
    for name in NAMES:
        put(name, version)
    assert encode(NAMES).status == 0


@pytest.mark.parametrize("output", OUTPUTS)
def test_any_sequence_of_runs(encode, output):
    fresh = {}
    for version in VERSIONS:
        fresh_run(encode, version)
        fresh[version], whole = entries(), results()
    for seed in range(SEQUENCES):
        shutil.rmtree("out")
        corpus = Corpus(encode, output, f"{output} {seed}")
        for _ in range(STEPS):
            corpus.run(fresh)
            corpus.disturb()
        for name in NAMES:
            put(name, VERSIONS[-1])
        assert encode(NAMES, more="--overwrite").status == 0
        # A killed run of one input has no record, by which to find its hidden draft.
        assert {k: v for k, v in results().items() if not k.startswith(".")} == whole


@pytest.mark.parametrize("output", ["out/all.parquet", "out/all.ark --layer 0,2"])
def test_a_kill_at_every_moment_of_changing_a_file_whose_inputs_have_gone(encode, output):
    fresh_run(encode, 0)
    expected = results()
    shutil.rmtree("out")
    encode("abc")
    Path("out").rename("finished")
    for name in "ab":
        Path(f"in/{name}.wav").unlink()
    for moment in itertools.count(0, 2):
        shutil.copytree("finished", "out")
        with killed(moment) as was_killed:
            encode(NAMES)
        encode("cd").assert_fails(1, "would drop")
        assert "2 failed" in encode(NAMES).err
        assert results() == expected
        shutil.rmtree("out")
        if not was_killed:
            break
    assert moment > 8
