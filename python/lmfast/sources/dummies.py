"""Moments of rows that hold a large factor's columns, which are never multiplied out.

The other columns are summed by level, and reduced less their levels' means. The core then adds one
row for each level (moments/between.c).
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lmfast.core import _lmcore
from lmfast.core.moments import Moments
from lmfast.core.numerics import (
    AnyArray,
    FloatArray,
    IntArray,
    PerMember,
    integers,
    quietly,
    unit_of,
)
from lmfast.data.cells import Cells, padded
from lmfast.data.columns import Coded, Columns, width_of
from lmfast.data.design import plain_design
from lmfast.data.rows import Rows

# In multiply-adds: looking up a value in a table, reading a value in all three passes, reading a
# row's code, a level's work on a column, and the calls themselves.
_LOOK_UP, _READ, _CODE, _LEVEL, _CALLS = 30, 100, 200, 100, 4e6
# What Householder's arithmetic and rotations cost, beside that of a Gram matrix.
_SLOWER = 4
# With fewer columns than this, the look-ups cost less than the further passes.
_FEWEST = 8


class LevelMeans(NamedTuple):
    """As lm_level_means."""

    first: int
    weights: FloatArray
    high: FloatArray
    low: FloatArray
    contrasts: FloatArray


class Dummies(NamedTuple):
    """Neighbouring columns that are tables by the same codes: a factor's, under any contrasts.

    The factor's first column is not among them. It stays with the ``others``, so that those have
    the factor's gaps.
    """

    codes: AnyArray
    tables: list[FloatArray]
    first: int  # their place among the columns
    others: list[Columns]

    def repays(self, count: PerMember, contrasted: int = 0) -> PerMember:
        """For so many rows, if so many levels have no dummy of their own."""
        q, levels = sum(map(width_of, self.others)), len(self.tables[0])
        m, count = q + len(self.tables), 1.0 * count
        by_rows = count * m * (m / 2 + _LOOK_UP)
        passes = count * q * (q / 2 + _READ) + len(self.codes) * _CODE + _CALLS
        root = levels * m * (_LEVEL + _SLOWER * self.first) + _SLOWER * contrasted * m * m
        return (count > m) & (passes + root < by_rows)


def _codes_of(source: Columns) -> int | None:
    """Their identity, if the column is a table."""
    is_table = isinstance(source, Coded) and source.table is not None
    return id(source[0]) if is_table else None


def largest_dummies(rows: Rows) -> Dummies | None:
    arrays = rows.arrays
    if len(arrays) <= _FEWEST or rows.effects:
        return None
    start, end, place = 0, 0, 0
    for codes, run in itertools.groupby(arrays, _codes_of):
        length = len(list(run))
        if codes is not None and length > end - start:
            start, end = place, place + length
        place += length
    if end - start < _FEWEST:
        return None
    columns = [source for source in arrays[start + 1 : end] if isinstance(source, Coded)]
    before, tables = arrays[: start + 1], [np.asarray(column.table) for column in columns]
    first = sum(map(width_of, before))
    return Dummies(np.asarray(columns[0].values), tables, first, before + arrays[end:])


def _sums_by_level(rows: Rows, codes: IntArray, levels: int) -> FloatArray:
    """Of the weighted columns, and then of the weights. A plain sum's rounding grows with its
    length, and could hide an aliased column, so these are compensated."""
    columns = len(rows.design.names) + 1
    sums = np.zeros((levels, 2, padded(columns + 2)))
    whole = Cells.of_all(rows)
    _lmcore.sum_levels(whole, None, [(codes, sums.reshape(1, levels, -1))])
    with quietly():
        return sums[:, 0, : columns + 1] + sums[:, 1, : columns + 1]


def _is_moderate(sizes: FloatArray) -> bool:
    """Whether products of two such values are far from overflow and underflow."""
    sizes = abs(sizes[sizes != 0])
    return bool(((sizes > 1 / _lmcore.SAFE_SQUARE) & (sizes < _lmcore.SAFE_SQUARE)).all())


def _owners(tables: list[FloatArray], used: IntArray) -> IntArray:
    """For each column, a level that has 1 there and 0 in the others; -1 if there is none."""
    marks = np.array([table != 0 for table in tables])
    lone = np.zeros(marks.shape[1], bool)
    lone[used] = marks.sum(axis=0, dtype=np.int32)[used] == 1
    marks &= lone
    levels = marks.argmax(axis=1)
    values = np.array([table[level] for table, level in zip(tables, levels, strict=True)])
    return integers(np.where(marks.any(axis=1) & (values == 1), levels, -1))


def fill_by_levels(
    moments: Moments, rows: Rows, dummies: Dummies, reduce: Callable[[Rows], Moments]
) -> bool:
    """Fills empty, square moments, unless that would be slower, or the values are too extreme to
    sum. ``reduce`` gives the moments of other rows."""
    codes, tables, first, others = dummies
    codes, levels = integers(codes), len(tables[0])
    design = plain_design(moments.columns - len(tables) - 1, 0)  # the last passes for the response
    narrow = rows.but(arrays=others, design=design, responses=None)
    try:
        sums = _sums_by_level(narrow, codes, levels)
    except ValueError:
        _lmcore.check(rows)  # which knows the columns' names
        raise
    weights = sums[:, -1]
    if not _is_moderate(sums):
        return False

    used = np.flatnonzero(weights)
    owners = _owners(tables, used)
    contrasted = np.setdiff1d(used, owners)
    if not dummies.repays(rows.count, len(contrasted)):
        return False
    contrasts = np.array([table[contrasted] for table in tables]).T.copy()
    if not np.isfinite(contrasts).all():
        return False

    # The means of what the means leave are their low parts, which a large offset calls for.
    high = sums[:, :-1] / unit_of(weights)[:, None]
    narrow = narrow.but(effects=((codes, high[None]),))
    low = _sums_by_level(narrow, codes, levels)[:, :-1] / unit_of(weights)[:, None]
    within = reduce(narrow.but(effects=(*narrow.effects, (codes, low[None])), rounds=2))
    if not _is_moderate(np.maximum(abs(within.root).max(axis=0), abs(within.high))):
        return False

    order = np.append(owners, contrasted)
    weights = np.where(order < 0, 0, weights[order])
    means = LevelMeans(first, weights, high[order], low[order], contrasts)
    _lmcore.add_levels(within, means, moments)
    return True
