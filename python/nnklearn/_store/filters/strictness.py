"""The slips in a filter that `remove` refuses, since what it does cannot be undone."""

from nnklearn._store.database.connections import Connection
from nnklearn._store.database.metadata import KINDS, LIST, NONE
from nnklearn._store.filters.lookup import has_kind
from nnklearn._store.filters.meaning import Among, Filter, comparisons


class UnknownKey(KeyError, ValueError):
    """A key is looked up as in a dict, and every other bad filter is a ValueError."""

    def __str__(self) -> str:
        return str(self.args[0])


def refuse_slips(db: Connection, where: Filter) -> None:
    """Refuse a mistyped key that would pass every row, and a value of the wrong kind."""
    for comparison, negated in comparisons(where):
        key = comparison.key
        if isinstance(comparison, Among):
            asked = {kind for kind, _ in comparison.points}
        else:
            asked = {comparison.low[0]}
        held = {kind for kind in range(len(KINDS)) if has_kind(db, key, kind)}
        if not held and (negated or NONE in asked):
            raise UnknownKey(
                f"where has the key {key!r}, which no row in the store has, in a negation or with "
                "None. A typing error there would remove every row."
            )
        held -= {NONE, LIST}
        if (wrong := asked - held - {NONE}) and (held or negated):
            values = " and ".join(f"{KINDS[kind]}s" for kind in sorted(held)) or "all None"
            raise ValueError(
                f"where compares the key {key!r} with a {KINDS[min(wrong)]}, but its values are "
                f"{values}."
            )
