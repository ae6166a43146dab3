"""Which jobs the next pass serves: the shortest calls first, in batches that pay."""

import time

from speechenc.engines.batching.calls import Call
from speechenc.engines.batching.jobs import Job

MOST_IN_A_PASS = 16

_MOST_HELD = 1.5
"""Batches of decoder streams at once. The half is for calls that overtake a full one."""
_OLDEST_SHARE, _PATIENCE = 0.25, 1.0
"""A call that is overtaken for this many seconds gets that share of the time, so none starves."""
_GRACE = 0.005
"""Seconds that longer calls wait for a short one's next request, since a pass is not given up."""


class Queue:
    def __init__(self) -> None:
        self.jobs: list[Job] = []
        self._owed = -_PATIENCE
        """Above 0, it is the turn of the oldest call."""
        self._oldest: Call | None = None
        self._awaited = 0, 0.0
        """The tier of the job that ended last, and when its grace is over."""

    def remove(self, job: Job) -> None:
        self.jobs.remove(job)
        self._awaited = job.tier, time.monotonic() + _GRACE

    def pause(self) -> float:
        """The seconds to wait for a shorter call than any that is here."""
        tier, end = self._awaited
        is_awaited = self._owed <= 0 and all(job.tier > tier for job in self.jobs)
        return end - time.monotonic() if is_awaited else 0

    def next_batch(self) -> list[Job]:
        """Admit what there is room for, and choose the jobs of one pass."""
        self._oldest = oldest = min(self.jobs, key=lambda job: job.call.began).call
        favoured = oldest if self._owed > 0 else None

        def tier(job: Job) -> int:
            return 0 if job.call is favoured else job.tier

        jobs = sorted(self.jobs, key=lambda job: (tier(job), job.size, job.call.began))
        refused = _admit([(tier(job), job) for job in jobs])
        if not (ready := [job for job in jobs if job.request]):
            return []
        # Newcomers go first, so that a batch of streams fills. Once it is full, it goes on.
        is_full, top = refused is not None and tier(refused) == tier(jobs[0]), jobs[0]
        able = [job for job in ready if job.holds or job is top] if is_full else ready
        return _sharing(min(able or ready, key=lambda job: (tier(job), job.passes)), ready)

    def charge(self, batch: list[Job], seconds: float) -> None:
        """Note how long the pass of `next_batch` took."""
        for job in batch:
            job.passes += 1
            job.seconds += seconds / len(batch)
        if any(job.call is self._oldest for job in batch):
            self._owed = max(self._owed - seconds * (1 / _OLDEST_SHARE - 1), -_PATIENCE)
        else:
            self._owed += seconds


def _admit(ranked: list[tuple[int, Job]]) -> Job | None:
    """Start jobs in order of their tiers. Gives the first that must wait for room."""
    refused = None
    for tier, job in ranked:
        if job.request or job.has_ended or (refused and job.holds):
            continue
        held = [(own, each.holds) for own, each in ranked if job.holds and each.request]
        ahead = sum(holds for own, holds in held if own <= tier)
        if ahead + job.holds > 1 or sum(holds for _, holds in held) >= _MOST_HELD:
            refused = job
        else:
            job.resume()
    return refused


def _sharing(first: Job, ready: list[Job]) -> list[Job]:
    """A job, and as many of the others as fit in its pass. Those of one call keep their order."""
    assert first.request
    batch, room, closed = [], 1.0, set()
    for job in (first, *(each for each in ready if each is not first)):
        if job.request and job.request.key == first.request.key and job.call not in closed:
            if (share := min(max(job.request.share, 1 / MOST_IN_A_PASS), 1)) <= room:
                batch.append(job)
                room -= share
            else:
                closed.add(job.call)
    return batch
