"""Long work in pieces of bounded memory, with a progress bar on request."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sklearn.utils import gen_batches
from tqdm.auto import tqdm

# The bytes that two threads may hold at once. A piece grows with the threads, so that each thread
# keeps its share of queries and the time between parallel regions stays the same fraction.
PIECE_BYTES = 1 << 25
_PROGRESS_STEPS = 50
_FEWEST_A_STEP = 1024  # A block of queries shares one pass over the codes, and holds up to 960.


def pieces(
    count: int, bytes_each: int, *, threads: int = 1, progress: bool = False
) -> Iterator[slice]:
    """Yield slices of even size that cover `range(count)`. There is one even if it is empty."""
    size = max(1, PIECE_BYTES * max(2, threads) // 2 // bytes_each)
    if progress:
        size = min(size, max(_FEWEST_A_STEP, count // _PROGRESS_STEPS))
    even = math.ceil(count / math.ceil(count / size)) if count > size else 0
    slices = gen_batches(count, even) if even else [slice(0, count)]
    if not progress:
        yield from slices
        return
    with progress_of(count, True) as reach:
        for piece in slices:
            yield piece
            reach(piece.stop)


@contextmanager
def progress_of(count: int, shown: bool) -> Iterator[Callable[[int], None]]:
    """Yield a function that is told how many of `count` rows are done, and shows that if asked."""
    if not shown:
        yield lambda _: None
        return
    with tqdm(total=count, unit="row") as bar:

        def reach(done: int) -> None:
            bar.update(max(0, done - bar.n))

        yield reach
