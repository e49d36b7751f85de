"""Hypotheses and contrasts as users state them: as text, names, mappings or matrices."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from lmfast.core.errors import listed
from lmfast.core.numerics import AnyArray, FloatArray
from lmfast.core.problem import Problem
from lmfast.data.columns import as_floats, numeric
from lmfast.data.design import Design, as_list
from lmfast.data.frames import as_frame
from lmfast.data.libraries import pandas_index
from lmfast.methods.equations.linear import Equations, read_equations
from lmfast.methods.hypotheses import Hypothesis, columns_vanish, restrictions_hold


def _in_order(value: Any, restrictions: list[Any]) -> Any:
    """A mapping, or a series whose labels are text, is read by name."""
    if not hasattr(value, "keys") or not any(isinstance(name, str) for name in dict(value)):
        return value
    if set(dict(value)) != set(restrictions):
        raise ValueError(
            f"value is labelled {listed(dict(value))}, but the restrictions are "
            f"{listed(restrictions) or 'not named'}. Use their names, or pass a plain list."
        )
    return [value[name] for name in restrictions]


def _texts(L: Any, argument: str) -> list[str] | None:
    """None if the argument is not text, or a collection of texts."""
    if hasattr(L, "keys"):
        return None
    rows = as_list(L, argument)
    return rows if all(isinstance(row, str) for row in rows) else None


def read_hypothesis(problem: Problem, design: Design, terms: Any, value: Any) -> Hypothesis:
    """The hypothesis that the arguments of ``Fit.test`` state."""
    terms = list(terms) if isinstance(terms, Iterator) else terms
    names = design.coef_names(problem.intercept)
    if (texts := _texts(terms, "terms")) is None:
        index = pandas_index(terms) if getattr(terms, "ndim", 0) == 2 else None
        matrix = np.atleast_2d(read_combinations(terms, names))
        target = _read_value(_in_order(value, [] if index is None else list(index)), len(matrix))
        if not matrix.any():
            raise ValueError("L is all zeros, so there is nothing to test.")
        return restrictions_hold(problem, matrix, target)
    if not texts:
        raise ValueError("terms is empty. Name the terms to test.")
    matrix, target, has_sides = read_equations(texts, design, problem.intercept)
    if hasattr(value, "keys"):
        value = _in_order(value, [describe_combination(row, names) for row in matrix])
    given = _read_value(value, len(matrix))
    if has_sides and given.any():
        raise ValueError("value cannot go with a text that has =. Put each value in the text.")
    target = target + given
    rows, columns = np.nonzero(matrix)
    if len(rows) == len(matrix) and not target.any() and columns.min() >= problem.intercept:
        # Dropping columns has a meaning even where their coefficients are not estimable.
        return columns_vanish(problem, list(dict.fromkeys((columns - problem.intercept).tolist())))
    return restrictions_hold(problem, matrix, target)


def _read_value(value: Any, rows: int) -> FloatArray:
    target = as_floats(numeric(value, "value"))
    if target.shape not in ((), (1,), (rows,)) or not np.isfinite(target).all():
        raise ValueError(
            f"value must be a finite number, or one for each of the {rows} restrictions."
        )
    return target


def read_contrasts(problem: Problem, design: Design, L: Any) -> Equations:
    """Those that the argument of ``Fit.contrast`` states. The matrix of a lone one is a vector."""
    names = design.coef_names(problem.intercept)
    if isinstance(L, str):
        equations = read_equations([L], design, problem.intercept)
        lone = len(equations.matrix) == 1
        return equations._replace(matrix=equations.matrix[0]) if lone else equations
    if isinstance(L, Collection) and (texts := _texts(L, "L")):
        return read_equations(texts, design, problem.intercept)
    if isinstance(L, list | tuple) and any(isinstance(row, str) for row in L):
        parts = [read_contrasts(problem, design, row) for row in L]
        matrix = np.vstack([part.matrix for part in parts])
        return Equations(matrix, np.concatenate([part.target for part in parts]))
    matrix = read_combinations(L, names)
    return Equations(matrix, np.zeros(len(np.atleast_2d(matrix))))


def read_combinations(L: Any, names: AnyArray, argument: str = "L") -> FloatArray:
    """A vector or a matrix with a column for each coefficient. Mappings, and pandas objects whose
    labels are text, are read by name."""
    if isinstance(L, str):
        raise TypeError(
            f'{argument} must be numbers, or a mapping such as {{"a": 1, "b": -1}}, not {L!r}.'
        )
    if (frame := as_frame(L, argument)) is not None and not frame.names[0].isdecimal():
        L = [dict(zip(frame.names, row, strict=True)) for row in np.asarray(frame.native)]
    elif (index := pandas_index(L)) is not None and L.ndim == 1 and isinstance(index[0], str):
        L = L.to_dict()
    single = isinstance(L, Mapping)
    if single or (isinstance(L, list | tuple) and L and all(isinstance(row, Mapping) for row in L)):
        rows = [L] if single else L
        if unknown := {name for row in rows for name in row}.difference(names):
            raise ValueError(
                f"{argument} has the unknown coefficient {listed(unknown)}. "
                f"The coefficients are {listed(names)}."
            )
        L = [[row.get(name, 0) for name in names] for row in rows]
        L = L[0] if single else L
    matrix = numeric(L, argument).astype(np.float64)
    if matrix.ndim not in (1, 2) or matrix.shape[-1] != len(names) or matrix.shape[:-1] == (0,):
        raise ValueError(
            f"{argument} must have an entry for each of the {len(names)} coefficients "
            f"({listed(names)}), "
            f"but its shape is {matrix.shape}."
        )
    if not np.isfinite(matrix).all():
        raise ValueError(f"{argument} has a missing or infinite value.")
    return matrix


def _written(number: float) -> str:
    """Its size, with all the digits that a user could have typed."""
    text = f"{abs(number):.14g}"
    return text if float(text) == abs(number) else f"{abs(number):g}"


def describe_combination(row: FloatArray, names: AnyArray, less: float = 0) -> str:
    used = np.flatnonzero(row).tolist()
    lead = next((j for j in used if row[j] > 0), None)  # "b - a", not "- a + b"
    parts = (
        ("- " if row[j] < 0 else "+ ") + f"{_written(row[j])} {names[j]}".removeprefix("1 ")
        for j in sorted(used, key=lambda j: j != lead)
    )
    constant = f" {'+' if less < 0 else '-'} {_written(less)}" if less else ""
    return (" ".join(parts).removeprefix("+ ") or "0") + constant
