"""Every column of a screen against every response, a tile of pairs at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lmfast.core import _lmcore
from lmfast.core._lmcore import PAIR, STRIP
from lmfast.core.distributions import t_pvalue
from lmfast.core.memory import affordable_threads, check_memory
from lmfast.core.numerics import EPSILON, AnyArray, BoolArray, IntArray, quietly
from lmfast.core.progress import Progress
from lmfast.data.columns import columns_between
from lmfast.data.rows import Rows
from lmfast.methods.basis import Basis, basis_of
from lmfast.methods.screening import Screening, Slopes

# The most that a tile has. The core holds a copy of its responses.
_TILE_COLUMNS, _TILE_RESPONSES, _TILE_VALUES, _TILE_PAIRS = 2**16, 2**12, 2**24, 2**19
# So few responses or columns are taken in turn, if each call then has its share of values to read.
# Solving a fit by QR costs as much as reading some hundreds of its rows.
_MOST_REREAD, _VALUES_PER_CALL, _ROWS_PER_FIT = 3, 10**5, 600
_FEWEST_TO_SIFT = 64  # pairs; the sieve costs as much for one as for a strip of them
# In doubles: a value in a strip; a pair in the result; a hit as it is gathered, sorted and named.
_PER_VALUE, _PER_PAIR, _PER_HIT = 2, 12, 40
# Two routes to one t statistic differ by less than the first share of it, unless the covariates are
# ill-conditioned. No more than the second is ever allowed.
_TIE, _WIDEST_TIE = 1e-11, 1e-6
# Beyond that, the residual errs by this share of the fitted part, which is t / sqrt(df) times it.
_RESIDUAL_ROUNDING = 32 * EPSILON


class Tally(NamedTuple):
    """How many fits there were, how many have a p-value, and whether to warn of aliasing."""

    fits: int = 0
    tests: int = 0
    aliased: bool = False

    @staticmethod
    def of(slopes: Slopes) -> "Tally":
        tested = slopes.stderr > 0
        lost = np.isnan(slopes.coef) & (slopes.nobs > 0)
        aliased = lost.any() or (slopes.status == "aliased").any()
        return Tally(tested.size, int(np.count_nonzero(tested)), bool(aliased))

    def plus(self, other: "Tally") -> "Tally":
        return Tally(self.fits + other.fits, self.tests + other.tests, self.aliased | other.aliased)


class Pairs(NamedTuple):
    column: IntArray
    response: IntArray
    slopes: Slopes

    def take(self, places: AnyArray) -> "Pairs":
        return Pairs(self.column[places], self.response[places], self.slopes.take(places))


def _is_narrow(screening: Screening) -> bool:
    """Whether it is quicker to read one side again for each of the other, than to scan them."""
    few, many = sorted(screening.shape)
    values = (screening.fixed.count - _ROWS_PER_FIT) * many
    return screening.shape[0] == 1 or (few <= _MOST_REREAD and values >= few * _VALUES_PER_CALL)


def _by_qr(screening: Screening, progress: Progress) -> Slopes:
    m, p = screening.shape
    if m == 1:
        return screening.fit_columns(0, np.arange(p), progress).take(np.newaxis)
    slopes = Slopes.empty(m, p)
    if m <= p:
        for response in range(m):
            slopes.put(response, screening.fit_columns(response, np.arange(p), progress))
    else:
        for column in range(p):
            slopes.put(np.s_[:, column], screening.fit_responses(column, np.arange(m)))
    return slopes


def all_slopes(screening: Screening, progress: Progress) -> Slopes:
    """With a row for each response."""
    m, p = screening.shape
    if _is_narrow(screening):
        return _by_qr(screening, progress)
    advice = "Pass max_pvalue, to keep only the strongest."
    check_memory(_PER_PAIR * m * p, f"The results of {m * p:,} pairs", advice)
    slopes = Slopes.empty(m, p)
    basis = basis_of(screening.fixed, screening.design.intercept)
    for pairs, _ in _scan(screening, basis, None, progress):
        slopes.put((pairs.response, pairs.column), pairs.slopes)
    return slopes


def find_hits(screening: Screening, max_pvalue: float, progress: Progress) -> tuple[Pairs, Tally]:
    """The pairs at or under this p-value, in order of response and then of column."""
    m, p = screening.shape
    if _is_narrow(screening):
        slopes = _by_qr(screening, progress)
        responses, columns = np.nonzero(_are_hits(slopes, max_pvalue, _TIE))
        return Pairs(columns, responses, slopes.take((responses, columns))), Tally.of(slopes)
    _check_room(max_pvalue * m * p, "that chance alone would give")
    basis = basis_of(screening.fixed, screening.design.intercept)
    # Gaps only lower the degrees of freedom, which raises the correlation that a hit needs.
    df = basis.nobs - len(basis.vectors) - 1
    least = least_correlation(max_pvalue, df) if m * p > _FEWEST_TO_SIFT else 0
    tie = min(max(_TIE, basis.error), _WIDEST_TIE)
    none = np.empty(0, np.int64)
    found, total, count = [Pairs(none, none, Slopes.empty(0))], Tally(), 0
    for pairs, tally in _scan(screening, basis, least, progress):
        found.append(pairs.take(_are_hits(pairs.slopes, max_pvalue, tie)))
        total, count = total.plus(tally), count + len(found[-1].column)
        _check_room(count, "found so far")
    of_columns, of_responses, parts = zip(*found, strict=True)
    slopes = Slopes(*map(np.concatenate, zip(*parts, strict=True)))
    hits = Pairs(np.concatenate(of_columns), np.concatenate(of_responses), slopes)
    return hits.take(np.argsort(hits.response * p + hits.column)), total


def least_correlation(pvalue: float, df: float) -> float:
    """A little under the partial correlation r whose t, r sqrt(df / (1 - r²)), has this p-value.
    Bisection keeps it true to the p-values that are reported, however far into the tail."""
    if df <= 0:
        return 0.0
    low, high = 0.0, 1.0
    for _ in range(20):
        r = (low + high) / 2
        t = np.array(r * (df / (1 - r * r)) ** 0.5)
        low, high = (r, high) if t_pvalue(t, df) > pvalue else (low, r)
    return low


def _are_hits(slopes: Slopes, max_pvalue: float, tie: float) -> BoolArray:
    """A t statistic that only rounding keeps from the threshold is at it."""
    with quietly():
        t = np.where(slopes.stderr > 0, abs(slopes.coef / slopes.stderr), np.nan)
        share = tie + _RESIDUAL_ROUNDING * t / np.sqrt(slopes.df)
        return t_pvalue(t + share * (t + 1), slopes.df) <= max_pvalue


def _check_room(hits: float, which: str) -> None:
    check_memory(_PER_HIT * hits, f"The {hits:,.0f} hits {which}", "Lower max_pvalue.")


def _scan(
    screening: Screening, basis: Basis, least: float | None, progress: Progress
) -> Iterator[tuple[Pairs, Tally]]:
    """For each tile: the pairs whose correlation may reach ``least``, or else every pair; and the
    tally of all that it has."""
    (m, p), n = screening.shape, screening.fixed.count
    height = STRIP * max(1, min(_TILE_RESPONSES, _TILE_VALUES // n) // STRIP)
    strip = n * (_PER_VALUE * min(p, STRIP) + STRIP // 4)
    shared = n * (_PER_VALUE * min(m, height) + STRIP // 4)
    threads = affordable_threads(screening.fixed.threads, shared, strip, f"Scanning {n:,} rows")
    buffer = np.empty(min(m * p, _TILE_PAIRS), PAIR)
    for top in range(0, m, height):
        responses, left = range(top, min(top + height, m)), 0
        while left < p:
            columns = range(left, min(left + _TILE_COLUMNS, p))
            rows = _tile(screening, columns, responses).but(threads=threads)
            roundoff = np.append(rows.design.roundoff, np.full(len(responses), EPSILON))
            count, width, varying = _lmcore.scan_pairs(
                rows, len(columns), roundoff, basis, least or 0, least is None, buffer
            )
            pairs = _settled(screening, basis, buffer[:count], left, top)
            # A pair that was ruled out is a test, and one with a constant is not.
            kept, fits = Tally.of(pairs.slopes), width * len(responses)
            aliased = kept.aliased or basis.aliased
            yield pairs, Tally(fits, varying - count + kept.tests, aliased)
            left += width
            progress.show(top * p + left * len(responses), m * p)


def _tile(screening: Screening, columns: range, responses: range) -> Rows:
    design, own = screening.design, slice(columns.start, columns.stop)
    x = columns_between(screening.tested, columns.start, columns.stop)
    y = columns_between(screening.responses, responses.start, responses.stop)
    return screening.fixed.but(
        arrays=[*x, *y],
        x_arrays=len(x),
        design=design._replace(names=design.names[own], roundoff=design.roundoff[own]),
        responses=screening.response_keys.take(np.asarray(responses)),
    )


def _settled(screening: Screening, basis: Basis, records: AnyArray, left: int, top: int) -> Pairs:
    """The core's records of a tile, with a fit by QR for each that it left in doubt."""
    columns, responses = left + records["column"], top + records["response"]
    nobs = records["nobs"].astype(np.int64)
    df = nobs - len(basis.vectors) - 1
    with quietly():
        stderr = records["spread"] / np.sqrt(df)
    status = np.full(len(df), "aliased" if basis.aliased else "ok", "U9")
    slopes = Slopes(records["coef"].copy(), stderr, df, nobs, status)
    doubtful = np.flatnonzero(~np.isfinite(stderr))
    slopes.put(doubtful, screening.fit_pairs(columns[doubtful], responses[doubtful]))
    return Pairs(columns, responses, slopes)
