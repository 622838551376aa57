"""Running reads and writes: each by itself, or as a step of the user's transaction.

A transaction belongs to the context that opened it: the thread, or the asyncio task with the tasks
and executor calls that it starts. It keeps one connection, and each of its writes is a savepoint.
"""

import threading
import weakref
from _thread import RLock
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from itertools import count
from typing import TypeVar

import apsw

from nnklearn import _core
from nnklearn._search.segments.segment import Recipe
from nnklearn._store.database.access import Database
from nnklearn._store.database.connections import Connection
from nnklearn._store.database.forking import between_forks
from nnklearn._store.database.sources import Loan
from nnklearn._store.merging import Merger
from nnklearn._store.segment_files import SegmentFiles
from nnklearn._store.view import Committed, Memory, View
from nnklearn._store.writing import Changes
from nnklearn._util.interrupts import always, holding

T = TypeVar("T")

_in_context: ContextVar[tuple["Transaction", ...]] = ContextVar("transactions", default=())
_in_process: set["weakref.ref[Transaction]"] = set()
_savepoints = count()


class Transaction:
    def __init__(self, runner: "Runner") -> None:
        self.runner, self.thread = runner, threading.get_ident()
        self.changes, self._lock = Changes(), RLock()
        self._loan: Loan | None = None
        self._memory: Memory | None = None
        self._is_committed = False

    def is_open(self) -> bool:
        return self._loan is not None and not self._loan.is_inherited()

    def begin(self) -> None:
        self.runner.refuse_waiting_for_self("A transaction from another Store or task")
        database, self.thread = self.runner.database, threading.get_ident()

        def begin() -> None:
            self._loan = Loan(database.source())
            # Nothing is written to the log before the commit. A child that is forked meanwhile can
            # then close its copy of the connection without undoing the parent's pages.
            self._loan.connection().begin_write(may_spill=False)

        database.in_turn(begin)
        _in_process.add(weakref.ref(self, _in_process.discard))
        _in_context.set((*(other for other in _in_context.get() if other.is_open()), self))

    def step(self, work: Callable[[Connection], T]) -> T:
        def on_connection() -> T:
            self.runner.database.source()  # This refuses a store that is closed or replaced.
            if self._loan is None or not self._loan.connection().sqlite.in_transaction:
                raise ValueError(
                    "The transaction has ended, or an error such as a full disk has undone it."
                )
            return work(self._loan.connection())

        return holding(self._lock, partial(self.runner.database.using_sqlite, on_connection))

    def view(self, db: Connection) -> View:
        if self._memory is None:
            # The shared memory catches up first, so that this work outlasts the transaction.
            self.runner.committed.snapshot()
            self._memory = self.runner.committed.memory().branch()
        return self._memory.view(db)

    def forget_reads(self) -> None:
        """The versions that a rollback undoes will be used again, for other changes."""
        self._memory = None

    def commit(self) -> None:
        if self.is_open():
            self.step(self.runner.database.commit)
            self._is_committed = True

    def end(self) -> None:
        if self._loan is not None and self.is_open():
            holding(self._lock, partial(between_forks, self._loan.end))
            self.runner.files.discard(self.changes.drafts)
            self._loan = self._memory = None
        if self._is_committed:
            self._is_committed = False
            self.runner.merger.after(self.changes)


class Savepoint:
    """A part of a transaction that happens whole or not at all."""

    def __init__(self, transaction: Transaction) -> None:
        self._transaction, self._name = transaction, f"step_{next(_savepoints)}"
        self._may_be_open = False

    def begin(self, db: Connection) -> None:
        self._may_be_open = True
        db.execute(f"SAVEPOINT {self._name}")

    def keep(self, db: Connection) -> None:
        db.execute(f"RELEASE {self._name}")
        self._may_be_open = False

    def undo_unless_kept(self, db: Connection) -> None:
        if self._may_be_open:
            self._transaction.forget_reads()
            with suppress(apsw.SQLError):  # It was not begun yet, or was released already.
                db.execute(f"ROLLBACK TO {self._name}; RELEASE {self._name}")
            self._may_be_open = False


class Runner:
    """Holds the parts of an open store, and gives each read and write its connection."""

    def __init__(self, database: Database, recipe: Recipe) -> None:
        self.database, self.files = database, SegmentFiles(database, recipe)
        self.committed = Committed(database, self.files)
        self.merger = Merger(database, self.files, self.committed.snapshot)

    def transaction(self) -> Transaction | None:
        """Return the caller's open transaction on this store."""
        for transaction in _in_context.get():
            if transaction.runner is self and transaction.is_open():
                return transaction
        return None

    def would_wait_for_self(self) -> bool:
        """Whether the caller's own thread or context has a transaction open on the same files."""
        for reference in list(_in_process):
            if (other := reference()) is None or not other.is_open():
                _in_process.discard(reference)
            elif other.runner.database.identity == self.database.identity and (
                other.thread == threading.get_ident() or other in _in_context.get()
            ):
                return True
        return False

    def refuse_waiting_for_self(self, what: str) -> None:
        if self.would_wait_for_self():
            raise ValueError(
                f"{what} would wait for ever for a transaction that this thread has open on the "
                f"store {self.database.name!r}."
            )

    def query(self, work: Callable[[Connection], T]) -> T:
        """Return the result of a read that needs only the database."""
        transaction = self.transaction()
        return transaction.step(work) if transaction else self.database.read(work)

    def read(self, work: Callable[[View], T]) -> T:
        if transaction := self.transaction():
            return transaction.step(lambda db: work(transaction.view(db)))
        return self.database.read(lambda db: work(self.committed.view(db)))

    def view_for_write(self, db: Connection) -> View:
        """Return what a write sees before it has changed anything."""
        transaction = self.transaction()
        return transaction.view(db) if transaction else self.committed.view(db)

    def write(self, work: Callable[[Connection, Changes], T]) -> T:
        if transaction := self.transaction():
            savepoint, changes = Savepoint(transaction), transaction.changes

            def whole(db: Connection) -> T:
                savepoint.begin(db)
                result = work(db, changes)
                savepoint.keep(db)
                return result

            return transaction.step(
                lambda db: always(partial(whole, db), partial(savepoint.undo_unless_kept, db))
            )
        self.refuse_waiting_for_self("A write from another Store or task")
        changes = Changes()

        def write() -> T:
            result = self.database.write(lambda db: work(db, changes))
            changes.drafts.clear()
            return result

        result = always(write, partial(self.files.discard, changes.drafts))
        self.merger.after(changes)
        return result

    def block(self) -> _core.GuardedBlock:
        """Return the context manager of a transaction, or of a savepoint within one."""
        if (outer := self.transaction()) is None:
            own = Transaction(self)
            return _core.GuardedBlock(own.begin, own.commit, own.end)
        savepoint = Savepoint(outer)

        def if_open(step: Callable[[Connection], None]) -> Callable[[], None]:
            return lambda: outer.step(step) if outer.is_open() else None

        steps = savepoint.begin, savepoint.keep, savepoint.undo_unless_kept
        return _core.GuardedBlock(*map(if_open, steps))
