"""Tests many columns, each alone, against each response."""

import numbers
from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

from lmfast.core.errors import RankWarning, check_number, warn
from lmfast.core.progress import Progress
from lmfast.data.blocks import read_block
from lmfast.data.columns import (
    Coded,
    Columns,
    check_storable,
    numeric,
    roundoff_of,
    to_array,
    width_of,
    with_gap,
)
from lmfast.data.design import Design, labels
from lmfast.data.frames import as_frame
from lmfast.data.levels import Levels, recode
from lmfast.data.read import formulas
from lmfast.data.request import Data, DataOptions, Request, make_request
from lmfast.data.rows import Rows
from lmfast.data.series import as_series, kind_of
from lmfast.fitting.opening import rows_in_memory
from lmfast.methods.pairs import Tally, all_slopes, find_hits
from lmfast.methods.rank import count_statuses
from lmfast.methods.screening import Screening
from lmfast.results.estimates import Estimates


def screen(
    X: Data,
    y: Data = None,
    *,
    covariates: Data = None,
    missing_value: float | None = None,
    max_pvalue: float | None = None,
    **options: Unpack[DataOptions],
) -> Estimates:
    """Test each column of ``X`` alone, adjusted for the intercept and the covariates.

    Each test is the t test of that column's coefficient in an ``ols`` of the response on the
    covariates and that one column. With ``missing="drop"``, each test loses only the rows that it
    lacks itself. The data must be in memory.

    Args:
        X: The p columns to test, or a formula. int8 and float32 arrays are read in place.
            Each dummy of a factor is tested alone too: its level against all the other rows.
        y: The response, the name of its column, or a column for each of m responses.
        covariates: Columns that are in every fit: an array, a frame, or names of columns of ``X``.
            Text and categories are factors.
        missing_value: The code for a gap, such as -1 or -9, in every column of ``X``. It applies to
            covariates and a response that are named among those columns, but not to weights.
        max_pvalue: Keep only the hits: the tests whose p-value is at or under this, or differs from
            it by rounding alone. The other tests then take no memory.
        **options: ``data``, ``intercept``, ``names``, ``weights``, ``freq``, ``missing`` and
            ``threads``, which ``DataOptions`` describes. ``terms`` and ``absorb`` are refused.

    Returns:
        ``Estimates`` with an entry for each of the p columns, with its ``nobs`` and ``status``. For
        m responses its arrays are m × p. With ``max_pvalue`` it has an entry for each hit instead.
        ``response`` and ``column`` then give the hits' positions, and the hits are sorted by those,
        in that order. ``n_tests`` counts all the pairs that have a p-value, and ``adjusted`` and
        ``top`` allow for them all.

    Examples:
        >>> import numpy as np
        >>> import lmfast
        >>> rng = np.random.default_rng(0)
        >>> X, age = rng.standard_normal((100, 1000)), rng.uniform(20, 80, 100)
        >>> y = 2 * X[:, 7] + 0.1 * age + rng.standard_normal(100)
        >>> found = lmfast.screen(X, y, covariates=age)
        >>> found.names[found.adjusted("holm") < 0.01].tolist()
        ['x7']
    """
    if options.get("terms") is not None:
        raise ValueError(
            "screen tests each column alone, so it cannot honour terms=. "
            "To test columns together, use ols and Fit.test."
        )
    named, request = _column_names(covariates), make_request("screen", X, y, options)
    if missing_value is not None and not isinstance(missing_value, numbers.Real):
        raise TypeError(f"missing_value must be a number, not {missing_value!r}.")
    if max_pvalue is not None and check_number("max_pvalue", max_pvalue) > 1:
        raise ValueError(f"max_pvalue must be at most 1, not {max_pvalue}.")
    if missing_value is not None and isinstance(X, str):
        request = _with_blanks(request, missing_value)
    request = request._replace(labels={name: name for name in named or ()}, each_alone=True)
    rows = rows_in_memory(request, "screen")
    if rows.weights is not None and width_of(rows.weights) > 1:
        raise ValueError(
            "screen takes one weight for each row, not a matrix of them. "
            "Screen each response in turn, with its own weights."
        )
    if not rows.count:
        raise ValueError("The data have no rows.")
    tested, responses = rows.x, rows.y
    fixed, fixed_design = _read_covariates(
        rows, covariates, named, missing_value if named else None
    )
    if missing_value is not None and not isinstance(X, str):
        from_x = [tested, fixed] if named else [tested]
        if _column_names(y) is not None:
            from_x.append(responses)
        check_storable([source for part in from_x for source in part], missing_value)
        for part in from_x:
            part[:] = (with_gap(source, missing_value) for source in part)
    screening = Screening(rows.but(arrays=fixed, design=fixed_design), tested, responses, rows)
    with Progress("screening") as progress:
        if max_pvalue is None:
            return _all_estimates(screening, rows, progress)
        return _hit_estimates(screening, rows, float(max_pvalue), progress)


def _all_estimates(screening: Screening, rows: Rows, progress: Progress) -> Estimates:
    slopes = all_slopes(screening, progress)
    tally = Tally.of(slopes)
    if rows.responses is None:
        slopes = slopes.take(0)
    return Estimates(
        keys=rows.responses,
        title=_title(rows),
        notes=_report(screening, tally, f"status: {count_statuses(slopes.status)}"),
        names=labels(rows.design.names),
        n_tests=None if rows.responses is None else tally.tests,
        **slopes._asdict(),
    )


def _hit_estimates(
    screening: Screening, rows: Rows, max_pvalue: float, progress: Progress
) -> Estimates:
    hits, tally = find_hits(screening, max_pvalue, progress)
    counts = f"{tally.tests:,} of {tally.fits:,} fits give a test"
    found = f"Only the {len(hits.column):,} tests with p <= {max_pvalue:g} are held."
    return Estimates(
        keys=rows.responses,
        title=_title(rows),
        notes=[found, *_report(screening, tally, counts)],
        names=labels(rows.design.names)[hits.column],
        n_tests=tally.tests,
        column=hits.column,
        response=hits.response,
        **hits.slopes._asdict(),
    )


def _title(rows: Rows) -> str:
    many = rows.responses
    return f"Screening: {rows.design.response if many is None else f'{len(many):,} responses'}"


def _report(screening: Screening, tally: Tally, counts: str) -> list[str]:
    """Warns of aliased columns, and returns the notes for the table."""
    if tally.aliased:
        warn(
            f"Some fits have aliased columns ({counts}). Where the tested column is one, its "
            "coefficient is NaN and it is not counted as a test.",
            RankWarning,
        )
    notes = [
        f"Each column is fitted alone, with {screening.covariates} covariates. "
        f"{counts.capitalize()}.",
        "The column 'pvalue' is not adjusted for multiple tests.",
    ]
    if any(len(term.columns) > 1 for term in screening.design.groups or ()):
        notes.append(
            "A term's columns are never fitted together, so a factor's dummy compares its level "
            "with all the other rows, not with the baseline."
        )
    return notes


def _with_blanks(request: Request, code: Any) -> Request:
    """A formula's expressions must never see the code."""
    weights = request._replace(labels={}).aside
    return request.with_data(formulas().frame_of(request.data, "data").blanked(code, weights))


def _column_names(argument: Data) -> list[str] | None:
    """None if the argument holds data of its own."""
    if argument is None:
        return []
    names = [argument] if isinstance(argument, str) else argument
    if isinstance(names, list | tuple) and all(isinstance(name, str) for name in names):
        return list(names)
    return None


def _read_covariates(
    rows: Rows, covariates: Data, names: list[str] | None, gap: float | None
) -> tuple[list[Columns], Design]:
    """Text and categories become dummies, apart from the category ``gap``."""
    if names == []:
        return [], Design((), np.empty(0))
    if names is not None and rows.frame is None:
        raise ValueError("covariates names columns, but the data are not a frame.")
    frame = rows.frame if names else as_frame(covariates, "covariates")
    if frame is not None:
        rows.align(frame.native, "covariates")
        columns = {name: frame.series(name) for name in names or frame.names}
    else:
        sized = covariates if hasattr(covariates, "__len__") else numeric(covariates, "covariates")
        rows.align(sized, "covariates")
        columns = {str(getattr(covariates, "name", None) or "x0"): covariates}
    arrays, found, roundoff = list[Columns](), list[str](), list[float]()
    spans_constant = rows.design.intercept
    for name, values in columns.items():
        new: Sequence[Columns]
        if _is_text(values):
            levels = rows.side_levels(values, f"The covariate {name!r}")
            new = _dummies(levels, gap, has_baseline=spans_constant)
            titles, spans_constant = [name] * len(new), True
        else:
            block = read_block(values, "covariates")
            new, titles = block.arrays, [name] if block.flat else list(block.design().names)
        arrays, found = [*arrays, *new], found + titles
        roundoff += [roundoff_of(source) for source in new for _ in range(width_of(source))]
    return arrays, Design(tuple(found), np.array(roundoff))


def _dummies(levels: Levels, gap: float | None, has_baseline: bool) -> list[Coded]:
    if gap is not None:
        places = [-1 if value == gap else i for i, value in enumerate(levels.values.tolist())]
        levels = levels._replace(codes=recode(levels.codes, places))
    codes, values = levels.used()
    tables = np.eye(len(values) + 1)[int(has_baseline) : -1]
    tables[:, -1] = np.nan
    codes = np.where(codes < 0, len(values), codes)
    return [Coded(codes, table) for table in tables]


def _is_text(values: Data) -> bool:
    if (series := as_series(values)) is not None:
        return kind_of(series) == "text"
    array = to_array(values, "covariates")
    return array.ndim == 1 and (
        array.dtype.kind in "UT"
        or (array.dtype == object and any(isinstance(x, str) for x in array))
    )
