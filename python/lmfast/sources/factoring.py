"""From rows to their factors."""

import numpy as np

from lmfast.core import _lmcore
from lmfast.core.factor import DROPPED, Factor
from lmfast.core.numerics import IntArray, integers
from lmfast.core.runtime import affordable_threads, check_memory
from lmfast.data.rows import Rows

# Beside the factor, Cholesky QR holds this many matrices of its size, and one for each thread.
_WORKING_COPIES = 3
_BLOCK_ROWS = 264


def _depth(rows: int, columns: int) -> int:
    """Centring takes one dimension from the rows."""
    return min(max(rows - 1, 0), columns)


def _within_memory(rows: Rows, columns: int, members: int = 1) -> Rows:
    """With as many threads as can factor them. In a batch each thread may have its own member."""
    if columns < 256 or (members == 1 and rows.count <= columns):
        return rows
    square, what = columns**2, f"Factoring {columns:,} columns"
    shared, each = (members + _WORKING_COPIES) * square, square + _BLOCK_ROWS * columns
    each += (1 + _WORKING_COPIES) * square * (members > 1)
    return rows.but(threads=affordable_threads(rows.threads, shared, each, what))


def _joint_factor(rows: Rows, p: int, responses: int | None) -> Factor:
    columns = p + (1 if responses is None else responses)
    affordable = _within_memory(rows, columns)
    factor = Factor(p, _depth(rows.count, columns), None, responses, rows.threads)
    _lmcore.accumulate(affordable, factor)
    return factor


def factor_rows(rows: Rows) -> Factor:
    """The factor of all the rows, for one response or several."""
    p, responses = len(rows.design.names), rows.responses
    if responses is None:
        return _joint_factor(rows, p, None)
    factor, gappy = factor_responses(rows, p, len(responses))
    if not len(gappy):
        return factor
    apart = factor_each(rows, p, gappy)
    if len(gappy) == len(responses):
        return apart
    factor = factor.expanded()
    factor.data[:, gappy] = apart.data
    return factor


def factor_responses(rows: Rows, p: int, count: int) -> tuple[Factor, IntArray]:
    """A shared factor of the first p columns and ``count`` more, and those of the latter for which
    it is void: they have gaps of their own, or need a more careful route."""
    # Beside a few responses, a joint factor costs less than an orthonormal basis of the design.
    if count > max(32, 4 * p) and p < rows.count < 2**29:
        check_memory((rows.count + count) * (p + 6), "The design's basis", "Pass it in chunks.")
        factor = Factor(p, p + 1, None, count, rows.threads)
        _lmcore.accumulate_responses(rows, factor)
        void = np.flatnonzero(np.isnan(factor.high[p:]))
        factor.high[p + void] = factor.low[p + void] = factor.root[:, p + void] = 0
        return factor, void
    factor = _joint_factor(rows, p, count)
    return factor, np.arange(count if factor.data[DROPPED] else 0)


def factor_each(rows: Rows, p: int, responses: IntArray) -> Factor:
    """A factor for each of these responses, on the rows where it is present."""
    batch = Factor(p, p + 1, len(responses), threads=rows.threads)
    rows = _within_memory(rows, p + 1, len(responses))
    _lmcore.accumulate_each(rows, integers(p + responses), batch)
    return batch


def factor_groups(rows: Rows, starts: IntArray) -> Factor:
    """A factor for each run of consecutive rows."""
    p, members = len(rows.design.names), len(starts) - 1
    batch = Factor(p, p + 1, members, threads=rows.threads)
    _lmcore.accumulate_groups(_within_memory(rows, p + 1, members), integers(starts), batch)
    return batch


def factor_groups_and_responses(rows: Rows, starts: IntArray) -> Factor:
    """A factor for each response of each run, going through whichever are fewer."""
    p, groups, responses = len(rows.design.names), len(starts) - 1, len(rows.responses or ())
    batch = Factor(p, p + 1, groups * responses, threads=rows.threads)
    records = batch.data.reshape(len(batch.data), groups, responses)
    for j in range(responses) if responses <= groups else ():
        records[:, :, j] = factor_groups(rows.response(j), starts).data
    for g in range(groups) if responses > groups else ():
        records[:, g] = factor_rows(rows.take(np.arange(*starts[g : g + 2]))).expanded().data
    return batch


def factor_windows(rows: Rows, starts: IntArray, ends: IntArray) -> Factor:
    """A factor for each row of the arrays: that of its window, or of no rows if it has none."""
    p = len(rows.design.names)
    batch = Factor(p, p + 1, rows.length, threads=rows.threads)
    _lmcore.accumulate_windows(rows, integers(starts), integers(ends), batch)
    return batch
