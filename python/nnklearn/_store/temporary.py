"""A store whose folder lasts only as long as the object."""

import os
import shutil
import weakref
from pathlib import Path

from nnklearn._store.transactions import Runner


def _delete(folder: Path, process: int) -> None:
    if os.getpid() == process:  # A forked worker that ends must leave the folder to the others.
        shutil.rmtree(folder, ignore_errors=True)


def _close_and_delete(runner: Runner, process: int) -> None:
    """Windows deletes no file that is open. This must not wait, since any thread may call it."""
    runner.database.close()
    runner.committed.forget()
    _delete(runner.database.folder, process)


def delete_folder_with(owner: object, runner: Runner) -> None:
    """Delete a store's folder once `owner` is garbage, or else when the program ends."""
    # A merge that is under way keeps its files open, and the database alive, for a little longer.
    weakref.finalize(runner.database, _delete, runner.database.folder, os.getpid())
    weakref.finalize(owner, _close_and_delete, runner, os.getpid())
