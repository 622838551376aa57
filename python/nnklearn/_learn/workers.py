"""Threads for the independent parts of a fit, which stop together on an error or Ctrl-C."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from typing import NamedTuple, TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")


class _Cores:
    """The cores that some jobs share. A job holds one while it runs, but not while it waits."""

    def __init__(self, count: int) -> None:
        self.stopped, self.busy = threading.Event(), set[int]()
        self._free = threading.Semaphore(count)

    def take(self) -> None:
        self._free.acquire()
        self.busy.add(threading.get_ident())

    def give_back(self) -> None:
        self.busy.remove(threading.get_ident())
        self._free.release()


class Workers(NamedTuple):
    most_threads: int = 1
    on_step: Callable[[], object] = lambda: None
    cores: _Cores | None = None  # Only a job has these.

    @property
    def threads(self) -> int:
        """The threads that a job may use at this moment. They grow in number as other jobs end."""
        return self.most_threads // len(self.cores.busy) if self.cores else self.most_threads

    def tick(self) -> None:
        """Report a step, and stop if another job has failed. Long jobs call this often."""
        if self.cores and self.cores.stopped.is_set():
            raise CancelledError
        self.on_step()

    def each(self, do: Callable[[Job, "Workers"], Result], jobs: Iterable[Job]) -> list[Result]:
        """Run the jobs side by side. A job may run jobs of its own, on the same cores."""
        listed = list(jobs)
        if (count := min(self.most_threads, len(listed))) < 2:
            return [do(job, self) for job in listed]
        cores = self.cores or _Cores(self.most_threads)

        def run(job: Job) -> Result:
            cores.take()
            try:
                if cores.stopped.is_set():
                    raise CancelledError
                return do(job, self._replace(cores=cores))
            finally:
                cores.give_back()

        with ExitStack() as stack:
            if self.cores:
                cores.give_back()
                stack.callback(cores.take)
            executor = stack.enter_context(ThreadPoolExecutor(count))
            try:
                futures = [executor.submit(run, job) for job in listed]
                for future in as_completed(futures):
                    if not isinstance(future.exception(), CancelledError):
                        future.result()
            except BaseException:
                cores.stopped.set()
                raise
        return [future.result() for future in futures]
