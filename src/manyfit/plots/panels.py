"""Getting axes to draw on."""

from types import ModuleType
from typing import TYPE_CHECKING, TypeAlias, Union

import numpy as np

from manyfit import extras

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Panels: TypeAlias = Union["Axes", np.ndarray]  # Matplotlib's axes, or an array with one for each panel.


def pyplot() -> ModuleType:
    return extras.require("matplotlib.pyplot", "plot")


def panels(ax: Panels | None, count: int, *, per_row: int = 4, width: float = 3.4) -> tuple[Panels, list["Axes"]]:
    """What to return, and the axes of each panel: those given, or a new figure's."""
    if ax is not None:
        if len(given := np.asarray(ax).ravel()) < count:
            raise ValueError(f"this plot has {count} panels, but ax holds {len(given)}; pass one axes for each")
        return ax, list(given[:count])
    rows = -(-count // per_row)
    columns = -(-count // rows)
    size = (6.4, 4.2) if count == 1 else (width * columns, 0.85 * width * rows)
    _, grid = pyplot().subplots(rows, columns, figsize=size, squeeze=False, layout="constrained")
    for spare in grid.flat[count:]:
        spare.remove()
    axes = grid.ravel()[:count]
    return axes[0] if count == 1 else axes, list(axes)


def label(ax: "Axes", title: str, x: str, y: str) -> None:
    """Users' names are set as they are: a pair of dollar signs does not start a formula."""
    ax.set_title(title, parse_math=False, fontsize="medium")
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)
    ax.spines[["top", "right"]].set_visible(False)
