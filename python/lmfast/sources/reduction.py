"""From rows to their moments."""

from collections.abc import Iterator

import numpy as np

from lmfast.core import _lmcore
from lmfast.core.memory import affordable_threads, check_memory
from lmfast.core.moments import DROPPED, NOBS, Moments
from lmfast.core.numerics import IntArray, integers
from lmfast.data.cells import Cells
from lmfast.data.rows import Rows
from lmfast.data.windows import Windows, within_horizon
from lmfast.sources.dummies import fill_by_levels, largest_dummies

# Beside the root, Cholesky QR holds this many matrices of its size, and one for each thread.
_WORKING_COPIES = 3
_BLOCK_ROWS = 264
# Beyond this, the Gram matrices of a slab of responses would be far out of cache.
_MOST_LANE_COLUMNS = 64
_LONG_COLUMNS = 10_000  # rows


def _within_memory(rows: Rows, columns: int, members: int = 1) -> Rows:
    """With as many threads as can reduce them. In a batch each thread may have its own member."""
    if columns < 256 or (members == 1 and rows.count <= columns):
        return rows
    square, what = columns**2, f"Reducing {columns:,} columns"
    shared, each = (members + _WORKING_COPIES) * square, square + _BLOCK_ROWS * columns
    if members > 1:
        each += (1 + _WORKING_COPIES) * square
        each = max(each, square + min(rows.count * columns, _lmcore.SQUAT_ASPECT * square))
    elif rows.count < _lmcore.SQUAT_ASPECT * columns:  # they are copied, for all threads to share
        shared, each = square + rows.count * columns, _BLOCK_ROWS * columns + 32 * rows.count
    return rows.but(threads=affordable_threads(rows.threads, shared, each, what))


def _repays_a_basis(p: int, responses: int) -> bool:
    """Beside a few responses, joint moments cost less than an orthonormal basis of the design."""
    return responses > max(32, 4 * p)


def _joint_moments(rows: Rows, p: int, responses: int | None) -> Moments:
    columns = p + (1 if responses is None else responses)
    depth = columns if rows.count > columns else max(rows.count - 1, 0)  # centring takes one away
    moments = Moments(p, depth, None, responses, rows.threads)
    dummies = largest_dummies(rows)
    if (
        dummies
        and dummies.repays(rows.count)
        and fill_by_levels(moments, rows, dummies, moments_of)
    ):
        return moments
    _lmcore.accumulate(_within_memory(rows, columns), moments)
    return moments


def _suits_a_basis(rows: Rows, p: int, responses: int) -> bool:
    return _repays_a_basis(p, responses) and p < rows.count < 2**29


def suits_lanes(rows: Rows, p: int, responses: int) -> bool:
    """Whether it pays to give each response a lane, with a p × p matrix of its own."""
    return _suits_a_basis(rows, p, responses) and p < _MOST_LANE_COLUMNS


def _check_basis(rows: Rows, p: int, responses: int) -> None:
    check_memory((rows.count + responses) * (p + 10), "The design's basis", "Pass it in chunks.")


def moments_of(rows: Rows) -> Moments:
    """The moments of all the rows, for one response or several."""
    p, responses = len(rows.design.names), rows.responses
    if responses is None:
        return _joint_moments(rows, p, None)
    count = len(responses)
    if rows.effects and len(rows.effects[0][1]) > 1:
        return moments_of_each(rows, np.arange(count))
    by_lanes = suits_lanes(rows, p, count)
    if rows.own_weights is not None:
        moments, void = _own_projections(rows, p, count) if by_lanes else (None, np.arange(count))
    elif by_lanes and rows.drop:
        without_gaps = _projections(rows, p, count, until_gap=True)
        moments, void = without_gaps or _own_projections(rows, p, count)
    else:
        moments, void = moments_of_responses(rows, p, count)
    if moments is None or len(void) == count:
        return moments_of_each(rows, void)
    if len(void):
        moments = moments.expanded()
        moments.data[:, void] = moments_of_each(rows, void).data
    return moments


def _projections(
    rows: Rows, p: int, count: int, until_gap: bool = False
) -> tuple[Moments, IntArray] | None:
    """Shared moments, and the responses for which they are void; or None at the first gap."""
    _check_basis(rows, p, count)
    moments = Moments(p, p + 1, None, count, rows.threads)
    if _lmcore.accumulate_responses(rows, moments, until_gap):
        return None
    void = np.flatnonzero(np.isnan(moments.high[p:]))
    moments.high[p + void] = moments.low[p + void] = moments.root[:, p + void] = 0
    return moments, void


def _own_projections(rows: Rows, p: int, count: int) -> tuple[Moments, IntArray]:
    """A batch, each with its own gaps and weights, and the members that are void."""
    _check_basis(rows, p, count)
    batch = Moments(p, p + 1, count, threads=rows.threads)
    _lmcore.accumulate_each(rows, batch)
    return batch, np.flatnonzero(np.isnan(batch.high[:, p]))


def moments_of_responses(rows: Rows, p: int, count: int) -> tuple[Moments, IntArray]:
    """Shared moments of the first p columns and ``count`` more, and those of the latter for which
    they are void: they have gaps of their own, or need a more careful route."""
    # One thread finds the basis, and one projects each 64 responses, however long they are.
    are_few = rows.count >= _LONG_COLUMNS and count <= max(64, 5 * p) and not rows.drop
    by_basis = _suits_a_basis(rows, p, count) and not are_few
    if by_basis and (projected := _projections(rows, p, count)):
        return projected
    moments = _joint_moments(rows, p, count)
    are_alike = count < 2 or not moments.data[DROPPED] or rows.responses_share_gaps()
    return moments, np.arange(0 if are_alike else count)


def moments_of_each(rows: Rows, responses: IntArray) -> Moments:
    """Moments for each of these responses, on the rows where it is present."""
    responses = integers(responses)
    starts = np.zeros_like(responses)
    return moments_of_cells(Cells(rows, starts, starts + rows.count, responses, responses))


def _rows_of(cells: Cells, cell: int) -> Rows:
    rows = cells.rows
    own = rows if rows.responses is None else rows.response(cells.responses[cell])
    return own.take(np.arange(cells.starts[cell], cells.ends[cell]))


def moments_of_cells(cells: Cells, compact: bool = False) -> Moments:
    """A batch. If it is ``compact``, a lone cell of few rows need not have a square root."""
    rows, p, members = cells.rows, cells.predictors, len(cells.starts)
    if compact and members == 1:
        return moments_of(_rows_of(cells, 0)).as_batch()
    batch = Moments(p, p + 1, members, threads=rows.threads)
    dummies = largest_dummies(rows if rows.responses is None else rows.response(0))
    long = np.flatnonzero(dummies.repays(cells.lengths)) if dummies else np.empty(0, int)
    if len(long) < members:
        rest = cells._replace(rows=_within_memory(rows, p + 1, members))
        if len(long):
            rest = rest._replace(ends=cells.ends.copy())
            rest.ends[long] = rest.starts[long]
        _lmcore.accumulate_cells(rest, batch)
    for cell in long.tolist():
        batch.data[:, cell] = moments_of(_rows_of(cells, cell)).data
    return batch


def moments_in_turn(cells: Cells) -> Iterator[Moments]:
    """Each cell's, for all the responses."""
    for start, end in zip(cells.starts, cells.ends, strict=True):
        yield moments_of(cells.rows.take(np.arange(start, end)))


def moments_of_groups(groups: Cells) -> Moments:
    """Moments for each response of each group."""
    rows, p, count = groups.rows, groups.predictors, len(groups.starts)
    responses = len(rows.responses or ())
    if responses <= count or not _repays_a_basis(p, responses):
        return moments_of_cells(groups.for_each_response())
    batch = Moments(p, p + 1, count * responses, threads=rows.threads)
    records = batch.data.reshape(len(batch.data), count, responses)
    for g, moments in enumerate(moments_in_turn(groups)):
        records[:, g] = moments.expanded().data
    return batch


def moments_of_windows(rows: Rows, windows: Windows) -> Moments:
    """Moments for each row of the arrays: those of its window, or of no rows if it has none."""
    p, rows = len(rows.design.names), rows.take(windows.order)
    batch = Moments(p, p + 1, rows.length, threads=rows.threads)
    if windows.decay is None:
        _lmcore.accumulate_windows(rows, integers(windows.starts), integers(windows.ends), batch)
        return batch
    starts, clock, nobs = within_horizon(rows, windows, windows.decay)
    _lmcore.accumulate_windows(
        rows, starts, integers(windows.ends), batch, clock, float(windows.decay.half_life)
    )
    # The core gave the effective number, which rounding may have taken past its bounds.
    batch.effective = batch.data[NOBS].copy()
    batch.data[NOBS, slice(None) if windows.order is None else windows.order] = nobs
    np.clip(batch.effective, np.sign(batch.data[NOBS]), batch.data[NOBS], out=batch.effective)
    return batch
