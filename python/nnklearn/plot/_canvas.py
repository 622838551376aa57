"""The axes and the legend that every picture shares."""

from __future__ import annotations

import matplotlib.pyplot as plt
from matplotlib.axes import Axes


def axes(ax: Axes | None, size: tuple[float, float] | None = None) -> Axes:
    return plt.subplots(figsize=size, layout="constrained")[1] if ax is None else ax


def add_legend(ax: Axes) -> None:
    # matplotlib would hide a label that starts with "_", and typeset one with "$" as mathematics.
    named = [a for a in (*ax.lines, *ax.collections) if not str(a.get_label()).startswith("_child")]
    legend = ax.legend(named, ["label"] * len(named), fontsize="small")
    for text, artist in zip(legend.get_texts(), named, strict=True):
        text.set(text=artist.get_label(), parse_math=False, usetex=False)
