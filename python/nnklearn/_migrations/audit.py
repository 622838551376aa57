"""Reports that were saved before their findings had masks.

A `Finding` or `Suspects` that was saved by itself never knew how many rows there were, so its mask
stays empty. No earlier release kept what a ranking would be made from.
"""

from dataclasses import replace

import numpy as np

from nnklearn._analysis.report.result import Report
from nnklearn._util.saving import State

_COLUMN_FINDINGS = "drifted_columns", "leaking_columns"


def _with_masks(state: State) -> State:
    lengths = dict.fromkeys(state, int(state["n_rows"])) | {"test_overlap": state["n_test_rows"]}
    lengths |= dict.fromkeys(_COLUMN_FINDINGS, len(state["columns"]))
    masked = {
        name: replace(part, mask=np.isin(np.arange(lengths[name]), part.indices))
        for name, part in state.items()
        if hasattr(part, "mask") and not len(part.mask)
    }
    return state | masked


def open_older_reports() -> None:
    """Records carry no format version, so an older report is known by the masks that it lacks."""
    restore = vars(Report)["__setstate__"]

    def restore_with_masks(report: Report, state: State) -> None:
        restore(report, _with_masks(state))

    Report.__setstate__ = restore_with_masks  # type: ignore[attr-defined]
