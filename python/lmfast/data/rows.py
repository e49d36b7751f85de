"""Rows in memory: the one description of the data that every pass reads."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from lmfast.core import _lmcore
from lmfast.core.errors import listed
from lmfast.core.numerics import AnyArray, BoolArray, FloatArray, IntArray, doubles, integers
from lmfast.data.columns import Coded, Columns, as_floats, as_matrix, numeric, width_of
from lmfast.data.design import Design, check_distinct
from lmfast.data.frames import Frame, as_frame
from lmfast.data.keys import Keys
from lmfast.data.levels import Levels, Runs, combine, find_levels, sort_runs
from lmfast.data.libraries import pandas_index
from lmfast.data.series import as_series, plain_numbers, series_values

Scalar = TypeVar("Scalar", bound=np.generic)

DROP_ADVICE = 'Pass missing="drop" to leave such rows out.'


def could_name_columns(values: object) -> bool:
    """Whether it is a list of distinct texts. Labels of rows would repeat."""
    return (
        isinstance(values, list)
        and all(isinstance(value, str) for value in values)
        and len(set(values)) == len(values)
    )


def name_of(values: object, fallback: str) -> str:
    """Of an argument that names a column, or that may be a series with a name."""
    name = values if isinstance(values, str) else getattr(values, "name", None)
    return name if isinstance(name, str) and name else fallback


def check_length(values: Any, argument: str, count: int, whose: str) -> None:
    if len(values) != count:
        is_transposed = getattr(values, "shape", ())[1:] == (count,)
        advice = " It looks transposed: it needs a row for each of those." if is_transposed else ""
        raise ValueError(f"{argument} has {len(values)} rows, but {whose} has {count}.{advice}")


class Rows:
    """``count`` rows of the predictors and then the responses. Nothing here is a copy."""

    weights: Columns | None = None  # one column, or a matrix with one for each response
    freq: Columns | None = None
    weighting = ""  # which of those the user gave
    index: IntArray | None = None  # if set, row i is row index[i] of the arrays
    drop = False
    # Subtracted as the rows are read: each row's level, and a table of layers × levels × columns.
    effects: tuple[tuple[IntArray, FloatArray], ...] = ()
    rounds = 1  # of equally many effects, whose sums are subtracted in turn
    threads: int | None = None
    responses: Keys | None = None  # set if y has two dimensions
    frame: Frame | None = None  # in which names of columns are looked up
    labels: Any = None  # a pandas index that the other arguments must share
    arguments = ("X", "y")
    origins: Callable[[str], list[str]] | None = None  # the frame's columns behind one of these

    def __init__(self, x: list[Columns], y: list[Columns], count: int, design: Design) -> None:
        self.arrays, self.x_arrays, self.count, self.design = x + y, len(x), count, design
        self.length = count  # of the arrays

    def but(self, **changes: Any) -> "Rows":
        other = Rows.__new__(Rows)
        other.__dict__ = self.__dict__ | changes
        return other

    def take(self, rows: IntArray | None) -> "Rows":
        if rows is None:
            return self
        return self.but(
            index=integers(rows if self.index is None else self.index[rows]), count=len(rows)
        )

    def own(self, values: NDArray[Scalar]) -> NDArray[Scalar]:
        """These rows' entries, of values that have one for each row of the arrays."""
        return values if self.index is None else values[self.index]

    @property
    def x(self) -> list[Columns]:
        """The arrays that hold the predictors, in a new list."""
        return self.arrays[: self.x_arrays]

    @property
    def y(self) -> list[Columns]:
        """Likewise, the responses."""
        return self.arrays[self.x_arrays :]

    @property
    def may_skip(self) -> bool:
        """Whether some rows may not count, for a gap or for a weight of 0."""
        return self.drop or bool(self.weighting)

    @property
    def own_weights(self) -> AnyArray | None:
        """The matrix, if each response has weights of its own."""
        weights = self.weights
        return weights if isinstance(weights, np.ndarray) and weights.ndim == 2 else None

    def predictors(self) -> "Rows":
        """The predictors alone, unweighted."""
        if len(self.arrays) == self.x_arrays and self.weights is self.freq is None:
            return self
        return self.but(arrays=self.x, weights=None, freq=None, responses=None)

    def response(self, which: int) -> "Rows":
        """With only one of several responses."""
        weights = self.weights if self.own_weights is None else self.own_weights[:, which]
        p = len(self.design.names)
        effects = tuple(
            (codes, table[which][None] if len(table) > 1 else table.take([*range(p), p + which], 2))
            for codes, table in self.effects
        )
        for source in self.y:
            if which < width_of(source):
                break
            which -= width_of(source)
        column = source[:, which] if isinstance(source, np.ndarray) and source.ndim == 2 else source
        return self.but(arrays=[*self.x, column], weights=weights, responses=None, effects=effects)

    def with_responses_of(self, other: "Rows") -> "Rows":
        return self.but(
            arrays=self.x + other.y,
            design=self.design._replace(y_name=other.design.y_name),
            responses=other.responses,
            labels=other.labels,
            arguments=other.arguments,
        )

    def as_table(self) -> FloatArray:
        """A copy of the columns, the weights and the repeat counts."""
        ones = np.broadcast_to(1.0, self.length)
        sources = [*self.arrays, *(ones if x is None else x for x in (self.weights, self.freq))]
        return np.column_stack([*map(self._floats, sources)])

    def _floats(self, source: Columns) -> FloatArray:
        if isinstance(source, np.ndarray):
            return as_floats(self.own(source))
        return self.own(as_floats(source))

    def y_values(self) -> FloatArray:
        values = as_floats(self.y[0] if self.responses is None else as_matrix(self.y))
        if not np.isfinite(values).all():
            _lmcore.check(self)
        return values

    def without(self, missing: BoolArray) -> "Rows":
        """With these rows missing too."""
        gaps = Coded(missing.view(np.uint8), np.array([1, np.nan]))
        return self.but(freq=gaps if self.freq is None else as_floats(gaps) * as_floats(self.freq))

    def usable(self) -> IntArray | None:
        """The rows that count, or None if all do."""
        if not self.may_skip:
            return None
        counts = self.counts()
        return None if counts.all() else np.flatnonzero(counts)

    def counts(self) -> BoolArray:
        """Whether each row does, for every response."""
        if self.own_weights is not None:
            positive = np.asarray((self.own_weights > 0).all(axis=1))
            return self.but(weights=None).counts() & self.own(positive)
        return self._weight_roots() > 0

    def total_weights(self) -> FloatArray:
        """Each row's weight times its repeats; 0 if it does not count."""
        return np.fmax(self._weight_roots(), 0) ** 2

    def _weight_roots(self) -> FloatArray:
        columns, rows = sum(map(width_of, self.arrays)), self.but(effects=())
        roots: FloatArray = rows.project(np.zeros(columns), np.eye(1 + columns, 1))[0]
        return roots

    def check_own_weights(self) -> None:
        """For before the responses are taken apart, while an error can still name one."""
        if self.own_weights is not None:
            _lmcore.check(self)

    def unserved(self, weightless: bool = False) -> BoolArray:
        """Whether each row is lost to every response, by a gap in it or in its weight; or, if
        ``weightless``, by a weight of 0."""

        def lost_to_all(rows: Rows) -> BoolArray:
            lost = np.isnan(as_matrix([*map(rows._floats, rows.y)])).T
            if rows.weights is not None:
                weights = rows._floats(rows.weights).T
                lost |= np.isnan(weights) | (weightless & (weights == 0))
            return np.asarray(lost.all(axis=0))

        flags = lost_to_all(self.response(0))
        if self.responses is not None and flags.any():  # the others are read only in these rows
            flags[flags] = lost_to_all(self.take(np.flatnonzero(flags)))
        return flags

    def responses_share_gaps(self) -> bool:
        """Whether a row that lacks one response also lacks a predictor, or every response."""
        bare = self.but(weights=None, freq=None)
        for_a_response = bare.but(arrays=bare.x).counts() & ~bare.counts()
        return not (for_a_response & ~bare.unserved()).any()

    def project(
        self, centre: FloatArray, matrix: FloatArray, kept: int | None = None
    ) -> FloatArray:
        """The transpose of ``[1, rows - centre] @ matrix``, with the outputs after the first
        ``kept`` replaced by their sum of squares."""
        outputs = matrix.shape[1]
        kept = outputs if kept is None else kept
        out = np.empty((min(kept + 1, outputs), self.count))
        _lmcore.project(self, doubles(centre), doubles(matrix.T), kept, out)
        return out

    def complaint(self, row: int, column: int, value: float) -> ValueError:
        """The error for a value that the core cannot take."""
        p, columns = len(self.design.names), sum(map(width_of, self.arrays))
        place = f"row {row}"
        if self.responses is not None and column >= columns + 2:
            argument = "weights"
            place += f", response {self.responses.labels[column - columns - 2]!r}"
        elif column >= columns:
            argument = ("weights", "freq")[column - columns]
        else:
            argument = self.arguments[column >= p]
            others = [self.design.response] if self.responses is None else self.responses.labels
            name = self.design.names[column] if column < p else others[column - p]
            if column < p or name != argument:
                place += f", column {self._origin(name, row)!r}"
        if np.isnan(value):
            return ValueError(f"{argument} has a missing value at {place}. {DROP_ADVICE}")
        if np.isinf(value):
            return ValueError(
                f"{argument} has an infinite value at {place}. Correct it, or remove that row."
            )
        rule = (
            "weights must not be negative"
            if argument == "weights"
            else "repeat counts must be whole numbers from 0 to 1e12"
        )
        return ValueError(f"{argument} has the value {value:g} at {place}, but {rule}.")

    def _origin(self, name: str, row: int) -> str:
        """The frame's own column that is missing there, if a formula made this one of it."""
        if self.origins is None or self.frame is None:
            return name
        for origin in self.origins(name):
            if find_levels(self.frame.series(origin)[row : row + 1], origin).codes[0] < 0:
                return origin
        return name

    def align(self, values: Any, argument: str) -> None:
        """Checks that an argument's rows are these."""
        check_length(values, argument, self.count, self.arguments[0])
        index = pandas_index(values)
        if index is not None and self.labels is None:
            self.labels = index
        elif index is not None and not index.equals(self.labels):
            argument = argument.replace("The ", "the ", 1)
            raise ValueError(
                f"The pandas index of {argument} differs from that of the other arguments, so "
                "their rows may not match. Align them, or pass .to_numpy() to match by position."
            )

    def _frame_with(self, name: str, argument: str) -> Frame:
        given = argument if argument.endswith(repr(name)) else f"{argument}={name!r}"
        if self.frame is None:
            raise ValueError(f"{given} names a column, but the data are not a frame.")
        if name not in self.frame:
            raise ValueError(f"{given} is not a column of {self.frame.argument}.")
        return self.frame

    def side(self, values: Any, argument: str) -> Any:
        """An argument with an entry for each row, which may name a column."""
        if isinstance(values, str):
            return self._frame_with(values, argument).series(values)
        if not hasattr(values, "__len__") or getattr(values, "shape", None) == ():
            raise TypeError(
                f"{argument} must have an entry for each row, or name a column, not {values!r}."
            )
        if self._names_columns(values):
            raise ValueError(f"{argument} takes one column, not a list of names: {listed(values)}.")
        self.align(values, argument)
        return values

    def side_numbers(self, values: Any, argument: str) -> Columns:
        if isinstance(values, str):
            return self._frame_with(values, argument).values(values, argument)
        values = self.side(values, argument)
        if (plain := plain_numbers(values)) is not None:
            return plain
        if (series := as_series(values)) is not None:
            return series_values(series, argument)
        array = numeric(values, argument)
        if array.ndim != 1:
            raise ValueError(f"{argument} must have one dimension, but its shape is {array.shape}.")
        return array

    def side_levels(self, values: Any, argument: str) -> Levels:
        plain = None
        if isinstance(values, str):
            plain = self._frame_with(values, argument).plain_values(values)
        # Floats may be integers that made room for nulls.
        is_exact = isinstance(plain, np.ndarray) and plain.dtype.kind != "f"
        levels = find_levels(plain if is_exact else self.side(values, argument), argument)
        if not self.drop and levels.codes.min(initial=0) < 0:
            raise ValueError(
                f"{argument} has a missing value at row {np.argmin(levels.codes)}. {DROP_ADVICE}"
            )
        return levels

    def key_codes(self, by: Any) -> tuple[IntArray, Keys]:
        """Each row's place among the keys, some of which may not occur."""
        if (frame := as_frame(by, "by")) is not None:
            self.align(frame.native, "by")
            parts = [frame.series(name) for name in frame.names]
        else:
            parts = list(by) if isinstance(by, tuple) or self._names_columns(by) else [by]
        if not parts:
            raise ValueError("by is empty. Give it at least one key.")
        fallbacks = ["key"] if len(parts) == 1 else [f"key{i}" for i in range(len(parts))]
        names = tuple(map(name_of, parts, fallbacks))
        check_distinct(names, "by")
        codes, columns = combine([self.side_levels(part, "by") for part in parts])
        return codes, Keys("key", names, columns)

    def _names_columns(self, by: Any) -> bool:
        frame = self.frame
        return (
            frame is not None
            and could_name_columns(by)
            and (len(by) != self.count or all(name in frame for name in by))
        )

    def groups(self, by: Any) -> tuple[Runs, Keys]:
        codes, keys = self.key_codes(by)
        runs = sort_runs(codes, len(keys), self.threads)
        return runs, keys.take(runs.codes)
