"""Weights: a column that every response shares, or a matrix with a column for each."""

import numbers
from typing import Any

import numpy as np

from lmfast.core import _lmcore
from lmfast.core.numerics import AnyArray, BoolArray, FloatArray
from lmfast.data.columns import Columns, as_floats, as_matrix, numeric
from lmfast.data.frames import Frame, as_frame, is_frame
from lmfast.data.keys import Keys, are_named
from lmfast.data.rows import Rows


def is_matrix(values: Any) -> bool:
    """Whether it has rows and columns."""
    if isinstance(values, list | tuple):
        return bool(values) and np.ndim(values[0]) == 1
    return getattr(values, "ndim", None) == 2 or is_frame(values)


def read_weights(rows: Rows, values: Any) -> Columns:
    """A matrix has two columns or more, in the order of the rows' responses."""
    if not is_matrix(values):
        return rows.side_numbers(values, "weights")
    frame = as_frame(values, "weights")
    table = numeric(values, "weights") if frame is None else frame
    shape = table.shape if isinstance(table, np.ndarray) else (len(table), len(table.names))
    if rows.responses is None:
        raise ValueError(
            f"weights must have one dimension, as the response does, but its shape is {shape}."
        )
    by_name = isinstance(table, Frame) and are_named(rows.responses)
    _check_shape(shape, (rows.count, len(rows.responses)), by_name)
    if isinstance(table, Frame):
        rows.align(table.native, "weights")
        table = _columns_for(table, rows.responses, by_name)
    return table[:, 0] if table.shape[1] == 1 else table


def _check_shape(shape: tuple[int, ...], wanted: tuple[int, int], by_name: bool) -> None:
    if shape == wanted or (by_name and shape[0] == wanted[0]):
        return
    advice = " It looks transposed: pass weights.T." if shape[::-1] == wanted else ""
    raise ValueError(
        f"weights has the shape {shape}, but there are {wanted[0]} rows and {wanted[1]} responses. "
        f"Give a weight for each row, or a matrix with a column for each response.{advice}"
    )


def _columns_for(frame: Frame, responses: Keys, named: bool) -> AnyArray:
    names = responses.labels.tolist()
    by_name = named or all(name in frame for name in names)
    return as_matrix(frame.arrays(names if by_name else frame.names))


def weigh(rows: Rows, weights: Any, freq: Any) -> None:
    if weights is not None:
        rows.weights = read_weights(rows, weights)
    if freq is not None:
        rows.freq = rows.side_numbers(freq, "freq")
    rows.weighting = weighting_of(weights, freq)


def weighting_of(weights: Any, freq: Any) -> str:
    """Which of them are given, in words."""
    if weights is None:
        return "" if freq is None else "freq"
    return "weights" if freq is None else "weights and freq"


def new_weights(rows: Rows, responses: Keys | None, values: Any) -> FloatArray:
    """The weights of rows that are not being fitted. One number stands for all."""
    bare = rows.but(arrays=[], responses=responses)
    if isinstance(values, numbers.Real):
        values = np.full(rows.count, values)
    bare.weights = weights = read_weights(bare, values)
    _lmcore.check(bare)
    return as_floats(weights)


def gaps_in(rows: Rows, values: Any, argument: str) -> BoolArray:
    """Where an argument is missing: in which rows or, of a matrix of weights, in which cells."""
    if argument == "weights" and is_matrix(values):
        return np.isnan(new_weights(rows, rows.responses, values))
    return rows.side_levels(values, argument).codes < 0
