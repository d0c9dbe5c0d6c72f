"""What `choose_k` returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastcluster_engine.estimators.dendrogram import new_axes

TITLES = {
    "inertia": "inertia",
    "calinski_harabasz": "Calinski-Harabasz",
    "silhouette": "silhouette",
    "davies_bouldin": "Davies-Bouldin",
    "bic": "BIC",
    "aic": "AIC",
    "gap": "gap",
    "log_likelihood": "log-likelihood",
    "lead": "lead",
    "stability": "stability",
    "score": "score",
}


def headline_of(k: int, criterion: str, runners_up: tuple[int, ...]) -> str:
    others = ", then " + " and ".join(map(str, runners_up)) if runners_up else ""
    return f"k = {k}, by {TITLES[criterion]}{others}"


@dataclass(frozen=True, eq=False, repr=False)
class Choice:
    """A number of clusters, and the evidence for it. Printing it shows the table and the notes."""

    k: int
    """The number of clusters that was chosen."""
    model: Any
    """The fitted estimator for `k`."""
    criterion: str
    """The column that decided."""
    table: dict[str, np.ndarray]
    """Columns with an entry for each k, NaN where undefined. `pandas.DataFrame` takes it."""
    notes: tuple[str, ...]
    """Sentences on what to know before trusting `k`."""
    runners_up: tuple[int, ...] = ()
    """The next best values of k by `criterion`, the better first."""

    def plot(self, ax: Any = None, column: str | None = None) -> Any:
        """Draw a column against k with Matplotlib, mark the choice, and return the axes.

        `column` names one of `table`: by default the inertia, which gives the scree curve, or for
        mixtures the criterion. Without `ax`, it draws on a new figure.
        """
        column = column or ("inertia" if "inertia" in self.table else self.criterion)
        if column not in self.table:
            raise ValueError(f"column must be one of {list(self.table)}, not {column!r}.")
        ax = new_axes() if ax is None else ax
        ax.plot(self.table["k"], self.table[column], marker="o", markersize=4)
        ax.axvline(self.k, color="grey", linestyle="--", label=f"k = {self.k}")
        ax.set(xlabel="k", ylabel=TITLES.get(column, column))
        ax.xaxis.get_major_locator().set_params(integer=True)
        ax.legend(frameon=False)
        return ax

    def __repr__(self) -> str:
        cells = [
            [name, *(f"{x:.6g}" if isinstance(x, float) else str(x) for x in column)]
            for name, column in self.table.items()
        ]
        columns = [[cell.rjust(max(map(len, column))) for cell in column] for column in cells]
        lines = ["  ".join(row) for row in zip(*columns, strict=True)]
        return "\n".join(
            [headline_of(self.k, self.criterion, self.runners_up), *lines, *self.notes]
        )
