"""The jobs of a fit share the cores."""

import threading
import time

import pytest

from nnklearn._learn.workers import Workers


def test_nested_jobs_keep_their_order_and_never_outnumber_the_cores():
    running, counts = set(), []

    def inner(job, workers):
        running.add(job)
        time.sleep(0.002)
        counts.append(len(running))
        running.remove(job)
        return job

    def outer(job, workers):
        return workers.each(inner, range(4 * job, 4 * job + 4))

    assert Workers(3).each(outer, range(5)) == [list(range(at, at + 4)) for at in range(0, 20, 4)]
    assert 1 < max(counts) <= 3


def test_a_job_gets_the_threads_of_one_that_has_ended():
    together = threading.Barrier(2, timeout=30)

    def job(stays, workers):
        together.wait()
        shared, deadline = workers.threads, time.monotonic() + 30
        together.wait()
        while stays and workers.threads < 8 and time.monotonic() < deadline:
            time.sleep(0.001)
        return shared, stays and workers.threads

    assert Workers(8).each(job, [False, True]) == [(4, False), (4, 8)]


def test_an_error_in_a_nested_job_stops_the_others_and_is_raised():
    def inner(job, workers):
        if job == 3:
            raise KeyError(job)
        for _ in range(30_000):
            workers.tick()
            time.sleep(0.001)
        pytest.fail("This job was not stopped.")

    with pytest.raises(KeyError, match="3"):
        Workers(4).each(lambda job, workers: workers.each(inner, [2 * job, 2 * job + 1]), range(2))
