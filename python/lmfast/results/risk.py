"""The variance and bias of a method's models."""

from collections.abc import Mapping
from typing import Any, Literal

from lmfast.core.errors import check_choice
from lmfast.core.numerics import AnyArray, FloatArray, IntArray
from lmfast.report.table import Table
from lmfast.results.base import Result

FIT_PARTS = "fit_variance", "fit_bias2", "fit_mse_se"  # which release 0.1.0 did not keep


class Risk(Result):
    """The variance and bias of a method's models under a known truth, from ``estimator_mse``.

    Every attribute but ``names`` has an entry for each model.

    Attributes:
        names: The names of the p slopes.
        size: Each model's size, as on the method's path. Where the size varies between simulated
            data sets, this is its rounded mean.
        penalty: Each model's penalty, for ridge, the lasso and the elastic net; otherwise NaN.
        coef_variance: The variance of each slope, models × p.
        coef_bias: Each slope's expected value less its true value, models × p.
        variance: The sum of ``coef_variance`` over the slopes.
        bias2: The sum of the squares of ``coef_bias`` over the slopes.
        mse: The slopes' total mean squared error, ``variance + bias2``.
        mse_se: The standard error of ``mse`` from simulation; 0 for a closed form.
        fit_mse: The expected sum of squared distances of the fitted values from their true means.
        fit_variance: The part of ``fit_mse`` that is the fitted values' variance.
        fit_bias2: The part of ``fit_mse`` that is their squared bias.
        fit_mse_se: The standard error of ``fit_mse`` from simulation; 0 for a closed form.
        expected_rss: The expected residual sum of squares.
    """

    names: AnyArray
    size: IntArray
    penalty: FloatArray
    coef_variance: FloatArray
    coef_bias: FloatArray
    variance: FloatArray
    bias2: FloatArray
    mse: FloatArray
    mse_se: FloatArray
    fit_mse: FloatArray
    fit_variance: FloatArray
    fit_bias2: FloatArray
    fit_mse_se: FloatArray
    expected_rss: FloatArray
    _title: str
    _note: str

    def __init__(self, fields: Mapping[str, Any], title: str, note: str) -> None:
        self._set(**fields, _title=title, _note=note)
        self._set(variance=self.coef_variance.sum(axis=1), bias2=(self.coef_bias**2).sum(axis=1))
        self._set(mse=self.variance + self.bias2)

    def table(self) -> Table:
        """List each model's error.

        Returns:
            A ``Table`` with a row for each model, and the columns ``size``, ``penalty``,
            ``variance``, ``bias2``, ``mse``, ``mse_se``, ``fit_mse`` and ``expected_rss``.
        """
        names = ["size", "penalty", "variance", "bias2", "mse", "mse_se", "fit_mse", "expected_rss"]
        return Table({name: getattr(self, name) for name in names}, self._title, [self._note])

    def plot(self, ax: Any = None, *, of: Literal["fitted", "slopes"] = "fitted") -> Any:
        """Draw each model's variance, its squared bias and their sum.

        Args:
            ax: The Matplotlib axes to draw on. Default: those of a new figure.
            of: ``"fitted"`` draws the error of the fitted values, ``fit_mse``. ``"slopes"`` draws
                that of the slopes, ``mse``, which depends on the columns' units.

        Returns:
            The Matplotlib axes.
        """
        from lmfast.report import curves

        check_choice("of", of, ("fitted", "slopes"))
        if isinstance(ax, str):
            raise TypeError(f"ax must be Matplotlib axes. Did you mean plot(of={ax!r})?")
        if of == "fitted":
            error = self.fit_variance, self.fit_bias2, self.fit_mse, self.fit_mse_se
            label = "error of the fitted values"
        else:
            error = self.variance, self.bias2, self.mse, self.mse_se
            label = "error, summed over the slopes"
        return curves.risk(
            curves.Places.of(self.size, self.penalty), *error, self._title, label, ax
        )
