"""Threads for the independent parts of a fit, which stop together on an error or Ctrl-C."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from typing import NamedTuple, TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")


class Workers(NamedTuple):
    threads: int = 1
    on_step: Callable[[], object] = lambda: None
    stopped: threading.Event | None = None

    def tick(self) -> None:
        """Report a step, and stop if another job has failed. Long jobs call this often."""
        if self.stopped is not None and self.stopped.is_set():
            raise CancelledError
        self.on_step()

    def each(self, do: Callable[[Job, "Workers"], Result], jobs: Iterable[Job]) -> list[Result]:
        """Run the jobs side by side, and hand each its share of the threads."""
        listed = list(jobs)
        if (count := min(self.threads, len(listed))) < 2:
            return [do(job, self) for job in listed]
        stopped = self.stopped or threading.Event()
        share = Workers(self.threads // count, self.on_step, stopped)
        with ThreadPoolExecutor(count) as executor:
            try:
                futures = [executor.submit(do, job, share) for job in listed]
                for future in as_completed(futures):
                    if not isinstance(future.exception(), CancelledError):
                        future.result()
            except BaseException:
                stopped.set()
                raise
        return [future.result() for future in futures]
