"""A model together with the preparation of its rows: what the command line saves."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import BaseEstimator

from fastcluster_engine.blocks.arrays import as_block
from fastcluster_engine.estimators.checks import require_columns, require_finite
from fastcluster_engine.persistence.profile import Profile, sampled_rows

if TYPE_CHECKING:
    from fastcluster_engine.persistence.preprocessing import Recipe


class PreparedModel(BaseEstimator):
    """A fitted estimator that takes rows as they were before the command line prepared them.

    Parameters
    ----------
    model : a fitted estimator
        The estimator that takes the prepared rows.
    preparation : dict
        The fields of a `Recipe`: columns, categories, fills, logarithms, scaling and projection.
    centers : ndarray of shape (n_clusters, n_features), optional
        The means of a hierarchy's clusters, in the space of `model`.

    Attributes
    ----------
    profile_ : dict
        The fields of a `Profile`: nine quantiles of each column's sizes in the fit, among them the
        least and the greatest. Without it, rows of any scale are taken.
    """

    def __init__(
        self, model: Any, preparation: dict[str, Any], centers: np.ndarray | None = None
    ) -> None:
        self.model = model
        self.preparation = preparation
        self.centers = centers

    @property
    def recipe(self) -> "Recipe":
        from fastcluster_engine.persistence.preprocessing import Recipe

        require_finite(**{n: a for n, a in self.preparation.items() if isinstance(a, np.ndarray)})
        profile = Profile(**self.profile_) if hasattr(self, "profile_") else None
        return Recipe(**self.preparation, profile=profile)

    def prepare(self, X: Any, *, any_scale: bool = False) -> np.ndarray:
        """The rows that `model` takes, from a frame with the columns that it was fitted on.

        Without categories, `X` may also be a matrix of those columns in order. Unless `any_scale`,
        a column that is plainly unlike the fit's is a ValueError. The check compares sizes, which
        are absolute values other than zero, in up to 20,000 rows. It refuses a column:

        - whose median is over 3 times beyond the fit's range, by a margin that grows with the fit's
          tail and shrinks with more rows (for one row, at least 9 times);
        - of 20 different values or more, a tenth of which are as far out as one row would have to
          be;
        - whose quartiles have all moved by a factor of 30, and reach well past the fit's range;
        - of 10 or more zeros and nothing else, where the fit had none;
        - that is all empty, or mostly where the fit's was under 5% empty, from 5 empty cells.

        There is no check for places, for vectors under the cosine metric, or for a column that was
        constant or had under 10 values other than zero.
        """
        rows = self._encoded(X, recipe := self.recipe)
        if not any_scale:
            recipe.require_same_scale(rows[sampled_rows(*rows.shape)], "X", "any_scale=True")
        return recipe.apply(rows)

    @staticmethod
    def _encoded(X: Any, recipe: "Recipe") -> np.ndarray:
        if hasattr(X, "columns") and recipe.named and recipe.list_width is None:
            import pyarrow

            found = list(getattr(X, "column_names", X.columns))
            if absent := [name for name in recipe.columns if name not in found]:
                raise ValueError(f"X lacks the columns {absent}, which the model was fitted on.")
            return np.asarray(recipe.encode(pyarrow.table({n: X[n] for n in recipe.columns})))
        if not recipe.named and not any(isinstance(n, str) for n in getattr(X, "columns", ())):
            require_columns(X, [int(n) for n in recipe.columns if n.isdecimal()], "X")
        rows = np.asarray(as_block(X))
        if recipe.categories or rows.shape[1:] != (len(recipe.names),):
            raise ValueError(
                f"X has the shape {rows.shape}, but the model needs the columns {recipe.columns}."
            )
        return rows

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit `model` again, on rows that are prepared as before."""
        rows = self._encoded(X, recipe := self.recipe)
        self.model.fit(recipe.apply(rows))
        if recipe.profile is not None:
            self.profile_: dict[str, Any] = vars(Profile.of(rows[sampled_rows(*rows.shape)]))
        self.centers = None
        return self

    def predict(self, X: Any, *, any_scale: bool = False) -> np.ndarray:
        """Each row's cluster."""
        return self.model.predict(self.prepare(X, any_scale=any_scale))

    def transform(self, X: Any, *, any_scale: bool = False) -> np.ndarray:
        """What `model.transform` makes of the prepared rows."""
        return self.model.transform(self.prepare(X, any_scale=any_scale))

    def __sklearn_is_fitted__(self) -> bool:
        return True
