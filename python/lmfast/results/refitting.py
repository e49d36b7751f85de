"""A subset of a path's columns, as a fit of its own."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from lmfast.core.errors import FormulaError, listed
from lmfast.core.numerics import IntArray, integers
from lmfast.data.absorbed import as_labels
from lmfast.data.columns import as_floats
from lmfast.data.frames import is_frame
from lmfast.data.request import Chosen, Data, Reading, Request, make_request
from lmfast.data.spelling import formula_of
from lmfast.data.ways import Ways, ways_of
from lmfast.data.weights import weighting_of
from lmfast.methods import robust
from lmfast.methods.rank import warn_of_aliasing
from lmfast.results.fit import Fit
from lmfast.results.matching import same_effects
from lmfast.results.path_statistics import PathStatistics
from lmfast.results.stats import SufficientStats, summary_of
from lmfast.sources.chunk import Chunk
from lmfast.sources.opening import open_source
from lmfast.sources.source import have_same_rows
from lmfast.sources.summary import Summary


def formula(path: PathStatistics, index: int, response: str | None) -> str:
    """``response`` is that of a member of a batch."""
    effects, design = path._stats._effects, path._stats._design.of_response(response)
    absorbed = [] if effects is None else [factor.parts for factor in effects.factors]
    try:
        return formula_of(design.subset(path._models.used_at(index).tolist()), absorbed)
    except FormulaError as error:
        raise AttributeError(
            f"No formula gives this model: {error}. refit() gives the fit on its columns."
        ) from None


def from_statistics(path: PathStatistics, columns: IntArray) -> Fit:
    stats, problem = path._stats.subset(columns.tolist()), path._problem.subset(columns)
    warn_of_aliasing(problem, stats._design)
    return Fit(stats, problem, path._reading, selected=True)


def from_rows(
    path: PathStatistics,
    columns: IntArray,
    X: Data,
    y: Data,
    options: Mapping[str, Any],
    cov: robust.Cov,
    clusters: Data,
    times: Data,
    lags: int | None,
) -> Fit:
    """``options`` are those of ``DataOptions`` that were given. The rest are the path's."""
    expected = path._stats.subset(columns.tolist())
    chosen = Chosen(
        path._stats._design, tuple(columns.tolist()), expected._design, bool(path.n_dropped)
    )
    request = _request(path, chosen, X, y, options)
    ways = ways_of(clusters, times, request.has_column)
    source = open_source(
        request._replace(ways=ways.wanted, labels={**request.labels, **ways.labels})
    )
    if cov != "classical":
        robust.check_source(source, cov)
    found = source.summarise()
    stats = SufficientStats(found, expected._label)
    _check_same(expected, stats, ways)
    problem = path._problem.subset(columns).on(found.moments)
    covariance = (
        None if cov == "classical" else robust.estimate(source, problem, found.effects, cov, lags)
    )
    missing = "drop" if chosen.has_gaps else path._reading.missing
    reading = Reading.of({**request.options, "missing": missing})
    warn_of_aliasing(problem, found.design)
    if chosen.has_gaps and not source.once:  # diagnostics read only the chosen columns
        dropped = source.read_again(_Dropped())[1]
        reading = reading._replace(dropped=dropped if len(dropped) else None)
    return Fit(stats, problem, reading, covariance, selected=True)


def _request(
    path: PathStatistics, chosen: Chosen, X: Data, y: Data, given: Mapping[str, Any]
) -> Request:
    """Gaps are always dropped. If the path had none, its rows are then found to differ."""
    options = {"threads": path._problem.threads, **path._reading.columns, **given}
    options |= {"missing": "drop", "intercept": chosen.whole.intercept}
    path._check_weighting(weighting_of(options.get("weights"), options.get("freq")), "path")
    if (coding := chosen.whole.coding) is not None:
        X, options["data"] = coding.formula, X
    request = make_request("refit", X, y, options)._replace(chosen=chosen)
    if isinstance(request.data, SufficientStats):
        raise ValueError("refit needs the rows themselves, which statistics cannot give.")
    return _with_folds(path, _with_factors(path, request))


def _may_have(request: Request, name: str) -> bool:
    """Whether the data have this column, or have yet to be read."""
    is_array = isinstance(request.data, np.ndarray) and not request.data.dtype.names
    return request.has_column(name) or not (is_array or is_frame(request.data))


def _with_factors(path: PathStatistics, request: Request) -> Request:
    """Absorbed factors are the columns of their names, unless they are given."""
    effects = path._stats._effects
    if effects is None or request.options.get("absorb") is not None:
        return request
    parts = (part for factor in effects.factors for part in factor.parts)
    if lacking := [part for part in parts if not _may_have(request, part)]:
        raise ValueError(
            f"The path absorbed {listed(lacking)}, which X lacks. Pass the same absorb= as it had."
        )
    wanted, labels = as_labels([(factor.name, factor.parts) for factor in effects.factors])
    return request._replace(absorb=wanted, labels=labels)


def _with_folds(path: PathStatistics, request: Request) -> Request:
    """A row without the label of its fold was dropped too."""
    labels: Data = path._validation.labels if path._validation and path.n_dropped else None
    if isinstance(labels, np.ndarray):
        data = request.data
        if isinstance(data, Mapping):  # whose columns are all of one length
            data = next(iter(data.values()), None)
        shape = (len(data),) if isinstance(data, list) else getattr(data, "shape", ())
        same_length = shape[:1] == labels.shape
        labels = np.where(labels < 0, np.nan, 0) if same_length and labels.min() < 0 else None
    elif labels is not None and not _may_have(request, labels):
        labels = None
    return request if labels is None else request._replace(labels={**request.labels, "cv": labels})


def _plain(stats: SufficientStats) -> Summary:
    return dataclasses.replace(summary_of(stats), moments=stats._plain)


def _check_same(expected: SufficientStats, found: SufficientStats, ways: Ways) -> None:
    if found.nobs != expected.nobs:
        advice = "Pass the rows and weights that the path had"
        if expected._label:
            advice += f" for this member ({', '.join(expected._label)})"
        if ways.wanted and found.nobs < expected.nobs:
            advice += ", with a cluster or time for each"
        raise ValueError(
            f"These are not the rows that were fitted: {found.nobs:,} of them count, not "
            f"{expected.nobs:,}. {advice}. For other rows, pass model.formula to ols."
        )
    if not have_same_rows(_plain(expected), _plain(found)):
        raise ValueError(
            "These are not the rows that were fitted: their values or weights differ. "
            "For other rows, pass model.formula to ols."
        )
    if not same_effects(expected, found):
        raise ValueError("These are not the factors that the path absorbed. Pass the same absorb=.")


class _Dropped:
    """The number of rows, and the places of those that ``Rows.without`` left out."""

    def on(self, chunk: Chunk) -> tuple[int, IntArray]:
        rows = chunk.rows
        if rows.freq is None:
            return rows.count, integers([])
        return rows.count, np.flatnonzero(np.isnan(as_floats(rows.freq)))

    def merge(
        self, earlier: tuple[int, IntArray], later: tuple[int, IntArray]
    ) -> tuple[int, IntArray]:
        return earlier[0] + later[0], np.append(earlier[1], earlier[0] + later[1])
