"""How formats 2 and 3 saved `LearnedMetric` and the Auto estimators."""

from nnklearn._estimators.ledger import Ledger
from nnklearn._learn.base import importances_of
from nnklearn._learn.metric import FittedMetric, LearnedMetric
from nnklearn._migrations.coordinates import converted_metric
from nnklearn._migrations.estimators import taken_out
from nnklearn._migrations.frames import frame_of_format_3, schema_of_format_2, schema_of_format_3
from nnklearn._migrations.recovered import fitted_again
from nnklearn._util.saved_forms import restored
from nnklearn._util.saving import State
from nnklearn._util.types import Array


def _of_format_3(saved: object) -> object:
    """Format 3 already saved a model as tagged forms. Only these few have changed since."""
    if isinstance(saved, list):
        return [_of_format_3(item) for item in saved]
    if not isinstance(saved, dict):
        return saved
    if saved["is"] == "schema":
        return schema_of_format_3(saved["saved"])
    if saved["is"] == "frame":
        return frame_of_format_3(saved["saved"])
    parts: State = {name: _of_format_3(part) for name, part in saved.items()}
    if saved["is"] == "rows":
        numbers, n_numbers, labels = (
            restored(parts.pop(name)) for name in ("numbers", "n_numbers", "labels")
        )
        parts["ledger"] = Ledger.of_numbers(numbers, n_numbers, labels)
    # The signs of the errors were not kept, dates had no limits of their own, and values no bounds.
    if saved["is"] == "held":
        parts["signs"] = None
    if saved["is"] == "model":
        held, spread = parts.pop("held"), parts.pop("spread")
        parts["limits"] = {"is": "limits", "held": held, "spread": spread, "later": []}
        parts["bounded"] = False
    # Two flags marked a model that format 3 had converted from format 2.
    if saved["is"] == "plain" and parts.pop("given"):
        parts["is"] = "feature space"
    if saved["is"] == "trained":
        del parts["indexed"]
        if parts.pop("converted"):
            parts["is"] = "recovered"
    return parts


def learned_fit(state: State, version: int, owner: type, names: Array | None) -> State:
    """Take out the fitted attributes of a learner whose columns have those names."""
    fit = taken_out(state, {"kind_": "kind", "feature_importances_": "importances"})
    if (saved := state.pop("_fitted", None)) is None:
        return fit
    if version == 3 and issubclass(owner, LearnedMetric):
        return fit | {"learned": FittedMetric(*restored(_of_format_3(saved)))}
    if version == 3:
        return fit | {"learned": _of_format_3(saved)}
    schema = schema_of_format_2(saved[0], names)
    if issubclass(owner, LearnedMetric):
        columns = converted_metric(saved[1], saved[2], schema.sizes)
        return fit | {"learned": FittedMetric(schema, columns)}
    _, model, classes, declared, flat = saved
    trained = fitted_again(schema, model, classes, declared, flat, state["device"], state["n_jobs"])
    importances = importances_of(schema, trained.columns)
    return {"learned": trained, "kind": trained.columns.kind, "importances": importances}
