"""The components of a PCR or PLS path."""

from collections.abc import Callable
from typing import Literal, TypeVar

import numpy as np

from lmfast.core.frozen import lazy
from lmfast.core.numerics import FloatArray, under_zeros, unit_of
from lmfast.data.request import Data, Missing
from lmfast.methods.components import Components, PartialComponents
from lmfast.methods.separate import Separate
from lmfast.results.path_statistics import PathStatistics

C = TypeVar("C", bound=Components)
_LACKING = {
    Components: "Only pcr and pls paths have components.",
    PartialComponents: "Only pls paths have vip and df_raw.",
}


class PathComponents(PathStatistics):
    @lazy
    def x_weights(self) -> FloatArray:
        """The weights that define the components of PCR or PLS, p × components.

        Each column is a unit vector whose largest entry is positive.
        """
        return self._of_each(Components, lambda own: own.weights * own.signs[..., None, :], 2)

    @lazy
    def x_loadings(self) -> FloatArray:
        """The PCR or PLS loadings, p × components: the scaled predictors' slopes on the scores."""
        return self._of_each(
            Components,
            lambda own: own.loadings * (own.signs / unit_of(own.spreads))[..., None, :],
            2,
        )

    @lazy
    def x_explained(self) -> FloatArray:
        """The share of the scaled predictors' sum of squares in each component of PCR or PLS."""
        return self._of_each(Components, lambda own: own.explained, 1)

    @lazy
    def vip(self) -> FloatArray:
        """Each predictor's importance in the projection of PLS, models × p.

        A model's squared values average 1. The model with no components has zeros.
        """
        return self._of_each(PartialComponents, lambda own: own.vip, 2, by_model=True)

    @lazy
    def df_raw(self) -> FloatArray:
        """Each PLS model's exact degrees of freedom: the trace of the fit's derivative by y.

        ``df`` is the running maximum of these. They are NaN with ``joint=True``.
        """
        return self._of_each(PartialComponents, lambda own: own.trace, 1, by_model=True)

    def transform(
        self, X: Data, *, absorb: Data = None, missing: Missing | None = None
    ) -> FloatArray:
        """Compute the scores of rows on all the components of PCR or PLS.

        With absorbed factors, the scores are of what the factors' effects leave of the rows.

        Args:
            X: Rows with all the path's predictors. A frame's columns are matched by name, and an
                array's by position.
            absorb: The rows' levels of any absorbed factors, given as they were to the fit.
                Default: the frame's columns of those names.
            missing: ``"raise"``, or ``"drop"`` to give NaN for a row with a missing value. Default:
                as when the path was made.

        Returns:
            An array of rows × components.
        """
        return self._scores(X, absorb, missing)

    def _components(self) -> Components:
        if not isinstance(self._models, Components):
            raise AttributeError(_LACKING[Components])
        return self._models

    def _of_each(
        self, kind: type[C], get: Callable[[C], FloatArray], axes: int, by_model: bool = False
    ) -> FloatArray:
        """An array with so many axes for each member. One with fewer components than the others
        has zeros for the rest or, if its first axis is ``by_model``, repeats its last model."""
        models = self._models
        parts = models.members if isinstance(models, Separate) else [models]
        values = [get(part) for part in parts if isinstance(part, kind)]
        if not values:
            raise AttributeError(_LACKING[kind])
        if not isinstance(models, Separate):
            (own,), batch = values, self._problem.moments.shape
            return np.broadcast_to(own, batch + own.shape[-axes:]) if batch else own
        widths = np.zeros((len(parts), axes, 2), int)
        widths[:, 0 if by_model else -1, 1] = [len(models.size) - len(one.size) for one in parts]
        mode: Literal["edge", "constant"] = "edge" if by_model else "constant"
        return np.array([np.pad(*pair, mode) for pair in zip(values, widths, strict=True)])

    def _scores(
        self, X: Data, absorb: Data, missing: Missing | None, size: int | None = None
    ) -> FloatArray:
        if self._keys is not None:
            raise ValueError("transform takes one member of a batch, as in path[i].transform(X).")
        components = self._components()
        rotations = components.basis * (components.signs * components.spreads)
        applied = self._apply(X, absorb=absorb, missing=missing)
        scores = applied.map(under_zeros(rotations[:, :size])).T
        return applied.without_unplaced(scores, "scores")
