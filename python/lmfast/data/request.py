"""The arguments that say what the data are."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple, TypeAlias, TypedDict

import numpy as np

from lmfast.core.errors import check_choice, check_count, check_flag, listed
from lmfast.core.numerics import BoolArray, IntArray
from lmfast.core.signposts import keyword_advice
from lmfast.data.absorbed import Wanted
from lmfast.data.coding import names_response
from lmfast.data.columns import as_floats
from lmfast.data.design import Design
from lmfast.data.frames import as_frame, is_frame
from lmfast.data.rows import Rows, could_name_columns
from lmfast.data.weights import is_matrix

# An array, a series, a frame, or any other form that docs/data.md lists.
Data: TypeAlias = Any
Missing: TypeAlias = Literal["raise", "drop"]


class DataOptions(TypedDict, total=False):
    """The keywords that say what the data are, which every fitting function takes.

    Pass them directly, as in ``ols(X, y, weights=w, missing="drop")``. With a frame, ``weights``,
    ``freq`` and ``absorb`` may be names of its columns.

    Attributes:
        data: The columns that a formula refers to: a pandas, Polars or Arrow frame, a dict, a lazy
            frame, or chunks of a frame. If the formula starts with ``~``, the response is ``y``.
        intercept: Whether to fit an intercept. It is the first coefficient, is named ``Intercept``,
            and is never penalised or dropped. Do not add a constant column. Default: True.
        names: The predictors' names. Default: a frame's column names, else ``x0``, ``x1``, ...
        terms: Sets of columns that are tested together, and enter and leave a model together, as
            ``{"name": [columns]}``. Columns are given by name or by position. Default: a formula's
            terms, else a term for each column.
        weights: Precision weights: a row of weight w has the error variance ``sigma2 / w``. A row
            of weight 0 does not count in ``nobs``. With several responses, the weights may be a
            matrix with a column for each.
        freq: How many times each row is repeated, in whole numbers. The result is that of the
            repeated rows.
        absorb: Factors to fit as fixed effects, without making or listing their dummies. Give each
            row's level, the name of a column, or a list of those. ``"a:b"`` has a level for each
            combination of two columns. A formula lists such factors after ``|``.
        missing: What to do with a NaN, a null or a masked value: ``"raise"`` an error (the
            default), or ``"drop"`` its row and count it in ``n_dropped``.
        threads: The most threads to use. Default: the threadpoolctl limit, else ``OMP_NUM_THREADS``
            as it was at import, else the number of CPUs that this process may use.
    """

    data: Data
    intercept: bool
    names: Iterable[str] | None
    terms: Mapping[str, Iterable[str | int]] | None
    weights: Data
    freq: Data
    absorb: Data
    missing: Missing
    threads: int | None


def _check_options(options: Mapping[str, Any], function: str) -> None:
    if unknown := [name for name in options if name not in DataOptions.__optional_keys__]:
        raise TypeError(
            f"{function}() got an unknown option: {listed(unknown)}. "
            f"{keyword_advice(unknown)}See help(lmfast.{function})."
        )
    if isinstance(options.get("missing"), str) and options["missing"] == "none":
        raise ValueError(
            "missing must be 'raise' or 'drop', not statsmodels' 'none'. Leave it out: "
            "every value is checked as it is read."
        )
    check_choice("missing", options.get("missing", "raise"), ("raise", "drop"))
    check_flag("intercept", options.get("intercept", True))
    if options.get("threads") is not None:
        check_count("threads", options["threads"], 1)


class Chosen(NamedTuple):
    """Some of the columns of rows that have been read before."""

    whole: Design
    columns: tuple[int, ...]
    design: Design  # of those
    has_gaps: bool  # whether any of the rows were dropped


class Request(NamedTuple):
    X: Data
    y: Data
    options: Mapping[str, Any]
    by: Data = None
    labels: Mapping[str, Data] = {}  # the others that have an entry for each row, such as clusters
    each_alone: bool = False  # whether a gap in one predictor leaves the row to the others
    sets_levels: bool = False  # whether these rows must declare the levels for other chunks too
    needs_y: bool = True  # false if only the predictors matter
    absorb: tuple[Wanted, ...] = ()  # whose keys are among the labels
    ways: tuple[Wanted, ...] = ()  # likewise: of clustering the rows, or their times
    chosen: Chosen | None = None  # set if only these columns are wanted

    @property
    def data(self) -> Data:
        return self.options["data"] if isinstance(self.X, str) else self.X

    def with_data(self, data: Data) -> "Request":
        if isinstance(self.X, str):
            return self._replace(options={**self.options, "data": data})
        return self._replace(X=data)

    def has_column(self, name: str) -> bool:
        """False too if the data are not one frame in memory."""
        frame = as_frame(self.data, "data") if is_frame(self.data) else None
        return frame is not None and name in frame

    def sides(self) -> dict[str, Data]:
        """The arguments beside X and y that have an entry for each row, or name a column."""
        weights = {name: self.options.get(name) for name in ("weights", "freq")}
        return {**weights, "by": self.by, **self.labels}

    def with_sides(self, sides: Mapping[str, Data]) -> "Request":
        options = {**self.options, "weights": sides["weights"], "freq": sides["freq"]}
        labels = {name: sides[name] for name in self.labels}
        return self._replace(options=options, by=sides["by"], labels=labels)

    def unstyled(self) -> "Request":
        options = {key: x for key, x in self.options.items() if key not in ("names", "terms")}
        return self._replace(options=options)

    @property
    def drop(self) -> bool:
        return self.options.get("missing") == "drop"

    @property
    def leaves_out(self) -> bool:
        return self.drop or any(self.options.get(name) is not None for name in ("weights", "freq"))

    @property
    def aside(self) -> list[str]:
        """The columns that the sides name, which are not predictors. ``by`` may name several."""
        keys = self.by if isinstance(self.by, tuple) or could_name_columns(self.by) else [self.by]
        others = self.options.get("weights"), self.options.get("freq"), *self.labels.values()
        return [value for value in (*keys, *others) if isinstance(value, str)]

    @property
    def reserved(self) -> list[str]:
        """Those columns, and the one that y names."""
        return [*self.aside, self.y] if isinstance(self.y, str) else self.aside

    def left_out(self, rows: Rows) -> tuple[BoolArray, BoolArray]:
        """The rows in which a side is missing, and those of weight 0. A matrix of weights is
        no side here: it speaks of one response at a time."""
        rows = rows.but(drop=True)
        absent, weightless = np.zeros((2, rows.count), bool)
        for name in "weights", "freq":
            values = self.options.get(name)
            if values is not None and not (name == "weights" and is_matrix(values)):
                weights = as_floats(rows.side_numbers(values, name))
                absent |= np.isnan(weights)
                weightless |= weights == 0
        if not self.drop:
            return absent, weightless
        if self.by is not None:
            absent |= rows.key_codes(self.by)[0] < 0
        for name, values in self.labels.items():
            if (name != "times" or self.ways) and hasattr(values, "__len__"):
                absent |= rows.side_levels(values, name).codes < 0
        return absent, weightless


class Reading(NamedTuple):
    """How the rows were read, so that they can be read in the same way again."""

    missing: Missing = "raise"
    columns: Mapping[str, str] = {}  # that `weights`, `freq` and the clusters or times named
    dropped: IntArray | None = None  # rows with a gap in a cluster, a time or an unchosen column

    @classmethod
    def of(cls, options: Mapping[str, Any], labels: Mapping[str, Data] = {}) -> "Reading":
        if not options and not labels:
            return PLAIN
        sides = {"weights": options.get("weights"), "freq": options.get("freq"), **labels}
        columns = {name: given for name, given in sides.items() if isinstance(given, str)}
        return cls(options.get("missing", "raise"), columns)

    @property
    def labels(self) -> list[str]:
        """The arguments that named a column of clusters or times."""
        return [name for name in self.columns if name not in ("weights", "freq")]


PLAIN = Reading()


def make_request(
    function: str, X: Data, y: Data, options: Mapping[str, Any], by: Data = None
) -> Request:
    if options:
        _check_options(options, function)
    if isinstance(X, str) and not names_response(X):
        if options.get("data") is None:
            raise TypeError(
                "A formula with no response needs y and data=, as in "
                f"lmfast.{function}({X!r}, y, data=frame)."
            )
    elif isinstance(X, str):
        if y is not None and "data" in options:
            raise TypeError(
                "This formula names the response, so y must be left out. "
                "To give y apart, start the formula with ~."
            )
        options, y = {"data": y, **options}, None
        if options["data"] is None:
            raise TypeError(f"A formula needs data=, as in lmfast.{function}({X!r}, data=frame).")
    elif options and options.get("data") is not None:
        raise TypeError('data= goes with a formula, as in "y ~ a + b", in place of X and y.')
    return Request(X, y, options, by)
