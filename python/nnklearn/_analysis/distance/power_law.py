"""Predicting a model's accuracy on unlabelled data from that data's distance."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize_scalar

from nnklearn._util.records import record
from nnklearn._util.types import Floats


def _non_negative(values: ArrayLike, name: str) -> Floats:
    array = np.asarray(values, np.float64)
    if not np.all(np.isfinite(array) & (array >= 0)):
        raise ValueError(f"{name} must be finite and not negative.")
    return array


@record
class PowerLaw:
    """A curve that predicts a model's accuracy on a data set from that set's distance.

    The curve is accuracy = intercept − scale · distance^exponent.

    Attributes
    ----------
    intercept, scale, exponent : float
        The curve's three parameters.
    rmse : float
        The root mean square error of the curve on the points that it was fitted to.
    """

    intercept: float
    scale: float
    exponent: float
    rmse: float

    def predict(self, distance: ArrayLike) -> Floats:
        """Return the accuracy that is expected at each distance.

        Parameters
        ----------
        distance : array-like
            One distance, or an array of them.

        Returns
        -------
        ndarray of that shape
            The accuracies, clipped to the range from 0 to 1.
        """
        loss = self.scale * _non_negative(distance, "distance") ** self.exponent
        return np.clip(self.intercept - loss, 0, 1)


def fit_power_law(distances: ArrayLike, accuracies: ArrayLike) -> PowerLaw:
    """Fit a curve that predicts a model's accuracy from `dataset_distance`.

    The curve is a `PowerLaw`, fitted by least squares with an exponent between 1/16 and 16. It lets
    you estimate the accuracy on new data that has no labels.

    Parameters
    ----------
    distances : array-like of shape (n_sets,)
        The distances of several labelled sets, of which at least three must differ. Each is usually
        `dataset_distance(clean, shifted).value`, for a clean set and a shifted version of it.
    accuracies : array-like of shape (n_sets,)
        The model's accuracy on each of those sets, from 0 to 1.

    Returns
    -------
    PowerLaw
        The fitted curve.

    Examples
    --------
    >>> from nnklearn import fit_power_law
    >>> law = fit_power_law([0.1, 0.2, 0.4], [0.89, 0.86, 0.74])
    >>> round(float(law.predict(0.3)), 3)
    0.81
    """
    x, y = _non_negative(distances, "distances"), _non_negative(accuracies, "accuracies")
    if x.ndim != 1 or x.shape != y.shape or len(np.unique(x)) < 3:
        raise ValueError(
            "distances and accuracies must be lists of the same length, with at least three "
            "distinct distances."
        )
    if y.max() > 1:
        raise ValueError("accuracies must be fractions from 0 to 1, not percentages.")

    def fit(log_exponent: float) -> PowerLaw:
        exponent = float(2**log_exponent)
        design = np.column_stack([np.ones_like(x), -((x / x.max()) ** exponent)])
        solution = np.linalg.lstsq(design, y, rcond=None)[0]
        return PowerLaw(
            intercept=float(solution[0]),
            scale=float(solution[1] / x.max() ** exponent),
            exponent=exponent,
            rmse=float(np.sqrt(np.mean((design @ solution - y) ** 2))),
        )

    start = min(np.linspace(-3.75, 3.75, 31), key=lambda value: fit(value).rmse)
    return fit(
        minimize_scalar(lambda value: fit(value).rmse, bounds=(start - 0.25, start + 0.25)).x
    )
