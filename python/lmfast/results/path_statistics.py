"""The numbers of a path, on which its choices, tables and plots are built."""

import dataclasses
from typing import Any, Self

import numpy as np

from lmfast.core.distributions import f_pvalue
from lmfast.core.frozen import lazy, quiet_lazy
from lmfast.core.memory import check_memory
from lmfast.core.numerics import (
    AnyArray,
    BoolArray,
    FloatArray,
    IntArray,
    PerMember,
    along,
    doubles,
    for_any,
    prepend,
    where,
)
from lmfast.data.design import labels
from lmfast.data.request import Reading
from lmfast.methods.crossval import Errors
from lmfast.methods.held_out import Validation
from lmfast.methods.joint import JointPls
from lmfast.methods.models import Models, Noise
from lmfast.methods.noise import NoiseFrom, find_noise
from lmfast.methods.recipes import Method, Procedure
from lmfast.methods.rules import Rule
from lmfast.methods.search_df import Spent, simulate, spent_without_search
from lmfast.results.base import Batchable, Index
from lmfast.results.scores import Scores
from lmfast.results.stats import SufficientStats

# Those of a path that was not cross-validated.
_NO_ERRORS = Errors(np.array(np.nan), np.array(np.nan), 1.0, "")


class PathStatistics(Scores, Batchable):
    rule: Rule
    _models: Models
    _errors: Errors | None
    _noise_from: NoiseFrom
    _procedure: Procedure | None = None
    _validation: Validation | None = None

    def __init__(
        self,
        stats: SufficientStats,
        models: Models,
        rule: Rule,
        noise_from: NoiseFrom,
        errors: Errors | None,
        reading: Reading,
        procedure: Procedure | None,
        validation: Validation | None = None,
    ) -> None:
        self._set(
            rule=rule,
            _stats=stats,
            _keys=stats._keys,
            _models=models,
            _problem=models.problem,
            _noise_from=noise_from,
            _errors=errors,
            _reading=reading,
            _procedure=procedure,
            _validation=validation,
        )

    def _take(self, index: Index) -> Self:
        stats = self._stats._take(index)
        models = self._models.take(self._problem.on(stats._moments), index)
        if stats._keys is None:  # alone, it would refuse what a batch gives as NaN
            models.noise = Noise(*(np.broadcast_to(part, len(self))[index] for part in self._noise))
        errors = self._errors and self._errors.member(index, len(models.size))
        # Joint folds cannot be fitted again without the other responses.
        plan = None if isinstance(models, JointPls) else self._validation
        return type(self)(
            stats, models, self.rule, self._noise_from, errors, self._reading, self._procedure, plan
        )

    def _with_noise(self, noise: Noise) -> Self:
        """Its search, if that is repeated, still goes by its own."""
        parts = self._stats, self._models, self.rule, self._noise_from, self._errors, self._reading
        path = type(self)(*parts, self._procedure)
        path._set(_noise=noise, sigma2=noise.sigma**2)
        if noise.sigma == self._noise.sigma and "_spent" in vars(self):
            path._set(_spent=self._spent)
        return path

    @property
    def _seed(self) -> int:
        return 0 if self._procedure is None else self._procedure.seed

    def _method(self, leaves_one_out: bool = False) -> Method:
        """That which made the models."""
        if self._procedure is None:
            raise ValueError("This path was saved without its method's options. Fit it again.")
        recipe = dataclasses.replace(self._procedure.recipe)  # which has no time limit
        return Method(recipe, self._stats._design, self._noise_from, leaves_one_out)

    def _per_model(self, value: PerMember) -> Any:
        return along(value)

    def _for_all(self, values: AnyArray) -> AnyArray:
        """With an entry for each model of each member."""
        shape = *self._problem.moments.shape, len(self._models.size)
        return values if values.shape == shape else np.broadcast_to(values, shape)

    def __len__(self) -> int:
        return len(self._models.size if self._keys is None else self._keys)

    # The models

    @lazy
    def size(self) -> IntArray:
        """Each model's size: its number of columns, components or non-zero slopes.

        Forced and aliased columns count, and the intercept does not.
        """
        return self._for_all(self._models.own_size)

    @lazy
    def df(self) -> FloatArray:
        """Each model's degrees of freedom, with those of the intercept or the absorbed effects.

        For least squares and the lasso this is the rank. For ridge and the elastic net it is the
        trace of the hat matrix. For PLS it is counted as ``df_method`` says.
        """
        return self._for_all(self._models.df)

    @lazy
    def coef(self) -> FloatArray:
        """Each model's coefficients in the data's units, models × k; 0 for what is left out."""
        return self._problem.with_intercept(self._models.slopes)

    @lazy
    def _term_lookup(self) -> tuple[AnyArray, IntArray]:
        """The terms' names, and each column's place among them."""
        terms = self._stats._design.terms
        places = np.empty(self._problem.moments.predictors, np.int64)
        for t, term in enumerate(terms):
            places[list(term.columns)] = t
        return labels([term.name for term in terms]), places

    def _has_terms(self, index: int) -> BoolArray:
        names, places = self._term_lookup
        flags = np.zeros(len(names), bool)
        flags[places[self._models.used_at(index)]] = True
        return flags

    def _terms_at(self, index: int) -> tuple[str, ...]:
        return tuple(self._term_lookup[0][self._has_terms(index)].tolist())

    @lazy
    def terms(self) -> tuple[tuple[str, ...], ...]:
        """The names of the terms in each model, as a tuple for each.

        In a batch, a model's tuple has the terms that it uses for any response or group.
        """
        if self._models.picks_columns:
            check_memory(self._models.size.sum(), "terms", "Pass max_size, or take one model.")
        return tuple(map(self._terms_at, range(len(self._models.size))))

    @lazy
    def penalty(self) -> FloatArray:
        """Each model's penalty, for ridge, the lasso and the elastic net; otherwise NaN."""
        penalty = self._models.penalty
        return self._for_all(np.array(np.nan) if penalty is None else penalty)

    @property
    def optimal(self) -> bool:
        """Whether the search finished: false only if ``time_limit`` stopped ``best_subsets``."""
        return self._models.bounds is None

    @quiet_lazy
    def rss_bound(self) -> FloatArray:
        """A proven lower bound on the RSS that each model would have if the search had finished.

        It equals ``rss`` unless ``time_limit`` stopped the search.
        """
        return self.rss if self._models.bounds is None else self._models.bounds**2

    # Their statistics

    @property
    def _df(self) -> FloatArray:
        return self.df

    @property
    def _residual(self) -> FloatArray:
        return self._models.residual

    @property
    def _total(self) -> Any:
        return along(self._baseline)

    @lazy
    def _noise(self) -> Noise:
        return find_noise(self._models, *self._noise_from)

    @quiet_lazy
    def sigma2(self) -> PerMember:
        """The noise variance that Cp uses.

        It is the ``sigma2`` that was given, or else ``rss / (n - df)`` of the model of size
        ``sigma2_at``, or by default of least squares on every column.

        If that full model has no residual degrees of freedom, ``cp_sweep``, ``pcr`` and ``pls`` use
        their last model with at most three quarters of its df. For the other methods ``sigma2`` is
        then NaN, as is all that depends on it.
        """
        given = self._noise_from.sigma2
        if given is None:
            return self._noise.sigma**2
        return np.full(self._problem.moments.shape, given)[()]

    @quiet_lazy
    def cp(self) -> FloatArray:
        """Mallows' Cp, ``rss / sigma2 - n + 2 df``: near ``df`` for a model without bias.

        If there is no noise at all, it is ``df`` for exact fits and infinite for the rest.
        """
        return self._cp_with(self.df)

    def _cp_with(self, df: FloatArray) -> FloatArray:
        sigma = along(self._noise.sigma)
        cp = (self._residual / sigma) ** 2 - self._n + 2 * df
        if for_any(sigma == 0):
            cp = np.where((sigma == 0) & (self._residual == 0), df, cp)
        return doubles(cp)

    @lazy
    def _spent(self) -> Spent:
        if not self._models.searched:
            return spent_without_search(self._models)
        return simulate(self._models, self._method(), self._noise.sigma, self._seed)

    @lazy
    def search_df(self) -> FloatArray:
        """Each model's degrees of freedom with the search included, ``Σ cov(ŷ, y) / sigma2``.

        This equals ``df`` where nothing is searched, and for the lasso. Otherwise it is found on
        first use, by repeating the search on 24 to 80 noisy copies of the data, drawn from ``seed``
        (Efron 2004). A runner-up is charged as much as the model that beat it. After a search it is
        NaN if ``sigma2`` is.
        """
        return self._for_all(self._spent.df)

    @lazy
    def search_df_se(self) -> FloatArray:
        """The standard error that simulation gives to ``search_df``; 0 where there was none."""
        return self._for_all(self._spent.df_se)

    @quiet_lazy
    def search_cp(self) -> FloatArray:
        """Cp with the search charged for, ``rss / sigma2 - n + 2 search_df``, for each model.

        Times ``sigma2``, it estimates the total squared error of the fitted values, which ``cp``
        understates after a search.
        """
        return self._cp_with(self.search_df)

    @quiet_lazy
    def gcv(self) -> FloatArray:
        """Each model's generalised cross-validation score, ``n rss / (n - df)²``."""
        return doubles(self._n * self.rss / (self._n - self.df) ** 2)

    @quiet_lazy
    def variance(self) -> FloatArray:
        """The variance of each model's fitted values, summed over the rows.

        It is ``df sigma2``, or for ridge ``sigma2 tr(H²)``, where H is the hat matrix. After a
        search it is simulated along with ``search_df``, and includes the variance of the choice.
        """
        return doubles(self._spent.variance * along(self.sigma2))

    @quiet_lazy
    def bias2(self) -> FloatArray:
        """An estimate of the squared bias of each model's fitted values, summed over the rows.

        It is ``sigma2 search_cp - variance``, and may be negative. Where nothing is searched, the
        estimate is unbiased.
        """
        spent = self._spent
        return doubles(self.rss - (self._n - 2 * spent.df + spent.variance) * along(self.sigma2))

    @quiet_lazy
    def ss_omitted(self) -> FloatArray:
        """Each model's ``rss`` less that of the model which gives ``sigma2``.

        This is the plug-in estimate of the squared bias. Unlike ``bias2``, it includes some noise.
        """
        is_given = self._noise_from.sigma2 is not None
        reference = along(self._problem.residual if is_given else self._noise.residual)
        return doubles((self._residual - reference) * (self._residual + reference))

    @lazy
    def _step_df(self) -> FloatArray:
        steps = self._models.step_df
        return prepend(np.nan, where((steps > 0) & self._models.nested, steps, np.nan))

    @quiet_lazy
    def step_fvalue(self) -> FloatArray:
        """The F statistic of each step of a nested path.

        It is the fall in ``rss`` for each degree of freedom or component added, divided by
        ``sigma2``. It is NaN for the first model, for a step that adds no rank, and on other paths.
        """
        scaled = self._residual / along(self._noise.sigma)
        before, after = scaled[..., :-1], scaled[..., 1:]
        falls = where(
            along(self._noise.sigma == 0),
            -np.diff(self._residual) / 0,
            (before - after) * (before + after),
        )
        return prepend(np.nan, np.maximum(falls, 0)) / self._step_df

    @quiet_lazy
    def step_pvalue(self) -> FloatArray:
        """The p-value of each step's F statistic, ``step_fvalue``.

        It is NaN unless the order of the steps was fixed without y, as in ``cp_sweep`` and ``pcr``.
        """
        pvalues = f_pvalue(self.step_fvalue, self._step_df, along(self._noise.df))
        return np.where(self._models.fixed_order, pvalues, np.nan)

    @quiet_lazy
    def cv_mse(self) -> FloatArray:
        """Each model's weighted mean squared error on held-out rows; NaN without ``cv``."""
        errors = self._errors or _NO_ERRORS
        return self._for_all(errors.mse * along(errors.unit) ** 2)

    @quiet_lazy
    def cv_rmse(self) -> FloatArray:
        """The square root of ``cv_mse``, in the response's units: the RMSECV of chemometrics."""
        errors = self._errors or _NO_ERRORS
        return self._for_all(np.sqrt(errors.mse) * along(errors.unit))

    @quiet_lazy
    def cv_se(self) -> FloatArray:
        """The standard error of each model's ``cv_mse``; NaN without ``cv``.

        It is the square root of ``Σ s² (m - cv_mse)² / (1 - Σ s²)``, where m is each fold's mean
        squared error and s its share of the weight. For K equal folds that is ``sd(m) / √K``.
        """
        errors = self._errors or _NO_ERRORS
        return self._for_all(errors.se * along(errors.unit) ** 2)
