"""Linear hypotheses, each as a subspace of a fit's orthonormal coordinates."""

import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lmfast.core.errors import listed
from lmfast.core.numerics import (
    AnyArray,
    BoolArray,
    FloatArray,
    IntArray,
    PerMember,
    along,
    integers,
    norm,
    prepend,
    quietly,
    times,
    transposed,
    unit_of,
    where,
)
from lmfast.core.problem import Problem, blank, is_estimable
from lmfast.data.columns import as_floats, numeric
from lmfast.data.design import Design, as_list
from lmfast.data.frames import as_frame, pandas_index
from lmfast.methods.equations import Equations, read_equations

# Shares of a size: that is only rounding; that costs a restriction digits; and by which the values
# of dependent restrictions may disagree.
_CANCELLED, _ALIKE, _CONSISTENT = 1e-13, 1e-4, 1e-6


class Hypothesis(NamedTuple):
    """The fit lies at ``coordinates`` from where it would hold, along ``df`` of the columns of a
    basis, which only a robust test needs."""

    coordinates: FloatArray
    df: PerMember
    basis: Callable[[], FloatArray]
    # Under a robust covariance, only what this hypothesis leaves unexplained is tested.
    given: "Hypothesis | None" = None


def added_in_turn(
    problem: Problem, first: Sequence[int], steps: Sequence[Sequence[int]]
) -> Iterator[Hypothesis]:
    """For each group of columns, that it adds nothing to ``first`` and the groups before it."""
    order = integers([*first, *(j for step in steps for j in step)])
    part = problem.subset(order)
    ranks = prepend(0, np.cumsum(~np.isnan(part.slopes), axis=-1)).astype(np.int64)

    @functools.cache
    def directions() -> FloatArray:
        return transposed(
            prepend(0, transposed(problem.geometry.reduced[..., order] @ part.geometry.whitener))
        )

    start = len(first)
    for step in steps:
        before, after = ranks[..., start], ranks[..., start + len(step)]
        start += len(step)
        end = after.max(initial=0)
        places = np.arange(before.min(initial=end), end)
        inside = (places >= before[..., None]) & (places < after[..., None])

        def basis(places: IntArray = places, inside: BoolArray = inside) -> FloatArray:
            return directions()[..., places] * inside[..., None, :]

        yield Hypothesis(part.geometry.effects[..., places] * inside, (after - before)[()], basis)


def columns_vanish(
    problem: Problem, columns: Sequence[int], without: Sequence[int] = ()
) -> Hypothesis:
    """That these columns add nothing to the others, once those in ``without`` are gone."""
    gone = integers([*without, *columns])
    estimable = problem.estimable[..., gone + problem.intercept]
    if len(gone) == 1 and not estimable.any():  # the other columns span it
        nothing = np.zeros((*problem.moments.shape, 1))
        return Hypothesis(
            nothing, nothing[..., 0][()], lambda: np.zeros((problem.coordinates.shape[-1], 1))
        )
    if estimable.all():
        given, own = _dropped_in_turn(problem, gone, len(without))
    else:
        others = np.delete(np.arange(problem.moments.predictors), gone).tolist()
        own, given = added_in_turn(problem, others, [columns, without])
    return own._replace(given=given) if without else own


def _dropped_in_turn(problem: Problem, columns: IntArray, split: int) -> Iterator[Hypothesis]:
    """That the first ``split`` of some estimable slopes vanish, and then that the rest do. A
    slope's coordinates are orthogonal to every other column, so this needs no refit."""
    slopes = problem.coordinates[..., 1 + columns, :]
    basis = np.linalg.qr(transposed(slopes / norm(slopes)[..., None]))[0]
    effects = prepend(0, problem.geometry.effects)
    for part in basis[..., :split], basis[..., split:]:
        df = np.full(problem.moments.shape, part.shape[-1])[()]
        yield Hypothesis(times(transposed(part), effects), df, part.view)


def slopes_vanish(problem: Problem, df: PerMember) -> Hypothesis:
    """That nothing is needed beyond a constant, or beyond zero if the columns span none."""
    geometry, source = problem.geometry, problem.centred
    size = geometry.effects.shape[-1]
    constant = times(transposed(geometry.whitener), source.x_part(source.high)) * along(
        problem.spans_constant & (not problem.intercept)
    )
    constant = constant / along(unit_of(norm(constant)))
    projector = (
        np.eye(size) * (np.arange(size) < np.asarray(problem.rank)[..., None])[..., None, :]
        - constant[..., None] * constant[..., None, :]
    )
    return Hypothesis(
        times(projector, geometry.effects), df, lambda: transposed(prepend(0, projector))
    )


class Combinations(NamedTuple):
    values: FloatArray  # (..., rows); NaN where they are not estimable
    coordinates: FloatArray  # (..., rows, 1 + d)


def combine(problem: Problem, matrix: FloatArray) -> Combinations:
    centred = problem.centre(matrix)
    coordinates = centred @ problem.coordinates
    values = times(centred, prepend(problem.mean_y, np.nan_to_num(problem.slopes)))
    values = np.where(along(problem.nobs > 0), values, np.nan)
    if problem.any_aliased:
        with quietly():
            estimable = is_estimable(times(centred, problem.null_probe), norm(coordinates))
        blank(values, ~estimable, "contrasts")
    return Combinations(values, coordinates)


def _contradiction() -> ValueError:
    return ValueError(
        "The restrictions depend on one another, and their values contradict each other."
    )


def _eliminated(
    matrix: FloatArray, target: FloatArray, spreads: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """The same restrictions, less any that the others imply, by Gaussian elimination. Each pivot is
    the entry that adds most to its row's error, which then hides no smaller one in the rest."""
    rows = np.column_stack([matrix, target])
    sizes, kept = abs(rows), []  # of the parts that each entry was summed from
    while (weights := abs(rows[:, :-1]) * spreads).any():
        i, j = np.unravel_index(weights.argmax(), weights.shape)
        kept.append(rows[i])
        multiples = rows[:, [j]] / rows[i, j]
        rows, sizes = rows - multiples * rows[i], sizes + abs(multiples) * sizes[i]
        rows[abs(rows) <= _CANCELLED * sizes] = 0
    if (abs(rows[:, -1]) > _CONSISTENT * sizes[:, -1]).any():
        raise _contradiction()
    return np.array(kept)[:, :-1], np.array(kept)[:, -1]


def restrictions_hold(
    problem: Problem, matrix: FloatArray, target: FloatArray, may_eliminate: bool = True
) -> Hypothesis:
    values, coordinates = combine(problem, matrix)
    lengths = unit_of(norm(coordinates))
    gaps = (values - target) / lengths
    left, singular, right = np.linalg.svd(coordinates / lengths[..., None], full_matrices=False)
    # Rows can look alike only because one coefficient's units swamp the others'.
    doubtful = (singular[..., -1] < _ALIKE) | (len(matrix) > singular.shape[-1])
    if may_eliminate and (doubtful & np.isfinite(values).all(axis=-1)).any():
        spreads = unit_of(np.fmax.reduce(np.atleast_2d(problem.spreads), initial=0))
        rows = _eliminated(matrix, np.broadcast_to(target, len(matrix)), spreads)
        return restrictions_hold(problem, *rows, may_eliminate=False)
    independent = singular > _CANCELLED
    along_left = times(transposed(left), gaps) * independent
    sizes = norm((abs(values) + abs(target)) / lengths)
    if (norm(gaps - times(left, along_left)) > _CONSISTENT * sizes).any():
        raise _contradiction()
    df = np.broadcast_to(independent.sum(axis=-1), problem.moments.shape)[()]
    return Hypothesis(
        along_left / where(independent, singular, 1),
        df,
        lambda: transposed(right) * independent[..., None, :],
    )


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


def read(problem: Problem, design: Design, terms: Any, value: Any) -> Hypothesis:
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
