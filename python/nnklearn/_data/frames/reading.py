"""A user's table in each of the forms that an audit needs, so that it is read only once."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from nnklearn._data.frames.choosing import ColumnKinds
from nnklearn._data.frames.frame import Frame, read
from nnklearn._data.frames.scaling import Scaling, share_a_unit
from nnklearn._data.frames.schema import Schema
from nnklearn._data.rows import Table, TableLike
from nnklearn._util.types import Array


class Reading(NamedTuple):
    table: Table | Frame
    codes: Table
    scaling: Scaling
    rows: Table

    @classmethod
    def of(
        cls, X: TableLike | Table | Frame, columns: ColumnKinds, *, to_one_unit: bool = False
    ) -> "Reading":
        """Read X. With `to_one_unit`, plain numbers are scaled too unless they share a unit."""
        table = read(X)
        schema = Schema.fitted(table, columns=columns)
        codes = schema.codes(table)
        scaling = Scaling.fitted(schema, codes)
        found = cls(table, codes, scaling, scaling.rows(codes))
        is_mixed = to_one_unit and scaling.factors is None and not share_a_unit(found.rows)
        return found.scaled() if is_mixed else found

    @property
    def schema(self) -> Schema:
        return self.scaling.schema

    def scaled(self) -> "Reading":
        """Return the same reading with every column scaled."""
        if self.scaling.factors is not None:
            return self
        scaling = Scaling.fitted(self.schema, self.codes, always=True)
        return self._replace(scaling=scaling, rows=scaling.rows(self.codes))

    def parsed(self) -> TableLike:
        """Return a table that gives the same codes with no parsing, for each fold's model."""
        schema, codes = self.schema, self.codes
        if not schema.fields:
            return codes
        parts: list[pd.Categorical | list[Array] | Array] = []
        for at, field in enumerate(schema.fields):
            own = np.asarray(codes)[:, schema.starts[at] : schema.starts[at + 1]]
            if field.kind == "category":
                parts.append(pd.Categorical.from_codes(own[:, 0].astype(int), range(field.size)))
            elif field.kind != "ignore":
                parts += [list(own)] if field.kind == "vector" else list(own.T)
        return pd.DataFrame(dict(enumerate(parts)))
