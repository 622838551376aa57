"""Values from the client as nodes of a graph, without touching Dask's global settings."""

import pickle

import dask
from dask.base import get_scheduler
from dask.delayed import Delayed
from dask.sizeof import sizeof
from dask.utils import parse_bytes
from distributed import Client

# Hundreds of values this small stay within the 10 MB at which Dask warns of a large graph.
_SMALL_BYTES = 1 << 15


def current_client() -> Client | None:
    """Return the client that `dask.compute` would use, or None for a local scheduler."""
    owner = getattr(get_scheduler(), "__self__", None)
    return owner if isinstance(owner, Client) else None


def _joined(*parts: bytes) -> object:
    return pickle.loads(b"".join(parts))


def literal(value: object) -> Delayed:
    """Make a value one node of a graph, which is neither hashed nor searched for Dask objects.

    A large value goes ahead in tasks of its own, each under the size at which Dask warns. Unlike
    scattered data, they can run again when a worker dies.
    """
    client = current_client()
    if client is None or sizeof(value) <= _SMALL_BYTES:
        return dask.delayed(value, traverse=False)
    warned_at = parse_bytes(dask.config.get("distributed.admin.large-graph-warning-threshold"))
    data, step = pickle.dumps(value, protocol=5), max(_SMALL_BYTES, warned_at // 2)
    parts = [
        client.submit(bytes, data[i : i + step], pure=False) for i in range(0, len(data), step)
    ]
    return dask.delayed(_joined)(*parts)
