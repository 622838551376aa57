"""The way in for pickles of formats 1 to 4.

Only estimators need converting. What an `Index` or a `Store` pickled then is still valid today.
"""

from nnklearn._estimators.base import Estimator
from nnklearn._learn.base import Learner
from nnklearn._migrations.audit import open_older_reports
from nnklearn._migrations.estimators import common_fit, converted_parameters, plain_fit
from nnklearn._migrations.learned import learned_fit
from nnklearn._migrations.modules import restore_old_modules
from nnklearn._migrations.trees import with_todays_trees
from nnklearn._util.saving import State, add_migration


def _with_saved_fit(state: State, version: int, owner: type) -> State:
    """Before format 4, an estimator saved its attributes by their names, beside its parameters.

    Each function here takes the attributes that it knows out of the state. The parts that they
    return may be saved forms or finished objects, since `restored` leaves the latter as they are.
    """
    state = converted_parameters(state)
    fit = common_fit(state)
    if issubclass(owner, Learner):
        fit |= learned_fit(state, version, owner, fit.get("feature_names"))
    else:
        fit |= plain_fit(state, owner)
    return state | {"saved_fit": fit}


def _converted(state: State, version: int, owner: type) -> State:
    if issubclass(owner, Estimator) and version < 4:
        state = _with_saved_fit(state, version, owner)
    if issubclass(owner, Learner):
        fit = {name: with_todays_trees(part) for name, part in state["saved_fit"].items()}
        state = state | {"saved_fit": fit}
    return state


def open_older_pickles() -> None:
    """Let pickle open what earlier releases saved. The package calls this once it is imported."""
    add_migration(_converted)
    open_older_reports()
    restore_old_modules()
