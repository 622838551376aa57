"""Make the time of day advance in steps, as it does on Windows. wine.py has Python start with this.

Wine's clock is finer, and Dask waits for ever for it to give the same time twice.
"""

import functools
import time

# Like the built-in function, a partial does not become a method when a class holds it.
time.time = functools.partial(lambda exact: exact() // (1 / 64) / 64, time.time)
