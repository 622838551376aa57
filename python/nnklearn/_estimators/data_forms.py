"""The saved forms of the objects from `_data` that fitted estimators hold."""

from collections.abc import Hashable, Sequence

from scipy import sparse

from nnklearn._data.frames import Frame, Scaling, Schema
from nnklearn._data.frames.categories import CategoryField
from nnklearn._data.frames.column import plain_name
from nnklearn._data.frames.dates import DateField
from nnklearn._data.frames.field import Field, IgnoredField, VectorField
from nnklearn._data.frames.numbers import NumberField
from nnklearn._data.frames.text import TextField
from nnklearn._data.rows import plain_rows, restored_rows
from nnklearn._util.saved_forms import register_form, saved_as
from nnklearn._util.saving import State
from nnklearn._util.types import Ints


def _schema_parts(schema: Schema) -> State:
    return {
        "names": list(map(plain_name, schema.names)) if schema.named else None,
        "named": schema.named,
        "fields": list(schema.fields),
        "n_rows": schema.n_rows,
        "gaps": schema.n_missing,
        "unseen": schema.unseen,
    }


def _schema(
    names: Sequence[Hashable] | None,
    named: bool,
    fields: Sequence[Field],
    n_rows: int,
    gaps: Ints,
    unseen: Ints,
) -> Schema:
    return Schema(names or range(len(gaps)), named, fields, n_rows, gaps, unseen)


def register_data_forms() -> None:
    for cls in (sparse.csr_array, sparse.csr_matrix):
        register_form(cls, "sparse", lambda rows: {"saved": plain_rows(rows)}, restored_rows)
    register_form(Frame, "frame", lambda frame: {"saved": frame.plain()}, Frame.restored)
    register_form(Schema, "schema", _schema_parts, _schema)
    saved_as(
        "number field",
        *("mark", "units", "strays", "is_text", "is_share", "clock", "lowest", "highest"),
    )(NumberField)
    saved_as("date field", "formats", "zone", "strays", "century_end")(DateField)
    saved_as("category field", "levels", "n_rare", "case_matters", "typed")(CategoryField)
    saved_as("text field", "words", "idf", "components")(TextField)
    saved_as("vector field", "length")(VectorField)
    saved_as("ignored field", "reason")(IgnoredField)
    saved_as(
        "scaling",
        *("schema", "numbers", "flagged", "categories", "instants"),
        *("fills", "factors", "latest", "earliest", "corners"),
    )(Scaling)
