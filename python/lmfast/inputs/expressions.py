"""Evaluates the factors of a formula, such as ``x``, ``np.log(x)`` or ``C(g, Sum)``, on a frame."""

import ast
import copy
import dataclasses
import importlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS
from formulaic.utils.cast import as_columns
from formulaic.utils.layered_mapping import LayeredMapping
from formulaic.utils.stateful_transforms import stateful_eval

from lmfast.errors import caller, listed
from lmfast.inputs.columns import Source, as_floats, roundoff_of
from lmfast.inputs.design import Coding
from lmfast.inputs.frames import Frame, as_series, series_values
from lmfast.numerics import EPSILON, BoolArray, quietly

_BARE_FACTOR = re.compile(r"C\(\s*`?([^`,()]+?)`?\s*[,)]")
_PROBE_ROWS = 7


class Numbers(NamedTuple):
    columns: dict[str, Source]
    roundoff: float
    redundant: str | None = None  # a column to drop if they must not span the constant


class Labels(NamedTuple):
    """Values to be taken as a factor."""

    data: Any
    contrasts: Any = None
    levels: Sequence[Any] | None = None
    spans_intercept: bool = True


@dataclasses.dataclass(frozen=True)
class _Imported:
    """Stands for a module, which cannot be pickled."""

    name: str


def _parse(expression: str) -> ast.AST:
    return ast.parse(re.sub(r"`[^`]*`", "_", expression), mode="eval")


def _names_in(expression: str) -> set[str]:
    return {node.id for node in ast.walk(_parse(expression)) if isinstance(node, ast.Name)}


def capture(expressions: Iterable[str], columns: Sequence[str]) -> dict[str, Any]:
    """The caller's functions, modules and constants that the expressions use."""
    frame = caller()[0]
    scope, context = {**frame.f_globals, **frame.f_locals}, dict[str, Any]()
    for name in (
        set()
        .union(*map(_names_in, expressions))
        .intersection(scope)
        .difference(columns, TRANSFORMS)
    ):
        value = scope[name]
        context[name] = (
            _Imported(value.__name__)
            if isinstance(value, ModuleType)
            else value
            if callable(value)
            else copy.deepcopy(value)
        )
    return context


def _check_harmless(expression: str, known: Iterable[str]) -> None:
    """A formula from a file may use arithmetic, formulaic's transforms and NumPy's ufuncs."""
    allowed = {*known, *TRANSFORMS, "_", "abs"}
    plain = (
        ast.Expression,
        ast.Constant,
        ast.BinOp,
        ast.UnaryOp,
        ast.BoolOp,
        ast.Compare,
        ast.Call,
        ast.keyword,
        ast.List,
        ast.Tuple,
        ast.Load,
        ast.operator,
        ast.unaryop,
        ast.boolop,
        ast.cmpop,
    )
    for node in ast.walk(_parse(expression)):
        if (
            isinstance(node, ast.Attribute)
            and isinstance(node.value, ast.Name)
            and node.attr[0] != "_"
        ):
            elementwise = isinstance(getattr(np, node.attr, None), np.ufunc) or node.attr in (
                "where",
                "clip",
                "pi",
            )
            harmless = node.value.id == "contr" or (node.value.id == "np" and elementwise)
        else:
            harmless = node.id in allowed if isinstance(node, ast.Name) else isinstance(node, plain)
        if not harmless:
            raise ValueError(
                f"The formula came from a file, and {expression!r} uses {ast.unparse(node)!r}, "
                "which is neither a column nor one of "
                "the functions that a file may call. Build the columns yourself, and pass them as "
                "an array."
            )


class _Columns(Mapping[str, Any]):
    """A frame's columns as pandas series, converted when an expression first asks for them."""

    def __init__(self, frame: Frame, expression: str) -> None:
        bare = _BARE_FACTOR.match(expression)
        self.frame = frame
        self.bare = bare and bare[1]
        self.keep_integers = expression.startswith("C(")
        self.used: dict[str, Any] = {}
        self.roundoff = EPSILON

    def __getitem__(self, name: str) -> Any:
        if name not in self.frame:
            raise KeyError(name)
        series = self.frame.series(name)
        if name == self.bare:
            return series
        if name not in self.used:
            self.used[name] = self._converted(name, series)
        return self.used[name]

    def _converted(self, name: str, series: Any) -> Any:
        if series.dtype.is_numeric() and not (self.keep_integers and series.dtype.is_integer()):
            # As doubles, so that integers cannot wrap round.
            values = self.frame.values(name)
            self.roundoff = max(self.roundoff, roundoff_of(values))
            return pd.Series(as_floats(values), copy=False)
        return (
            series.to_native().reset_index(drop=True)
            if series.implementation.is_pandas()
            else pd.Series(series.to_numpy())
        )

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self.frame

    def __iter__(self) -> Iterator[str]:
        return iter(self.frame.names)

    def __len__(self) -> int:
        return len(self.frame.names)

    def missing(self) -> BoolArray:
        gaps = np.zeros(len(self.frame), bool)
        for column in self.used.values():
            gaps |= column.isna().to_numpy()
        return gaps


def _run(expression: str, columns: Mapping[str, Any], coding: Coding, state: dict[str, Any]) -> Any:
    context = {
        name: importlib.import_module(value.name) if isinstance(value, _Imported) else value
        for name, value in coding.context.items()
    }
    # A column may share its name with a function that the expression calls.
    called = {
        node.func.id
        for node in ast.walk(_parse(expression))
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)
    }
    functions = {**TRANSFORMS, "C": Labels}
    scope = LayeredMapping(
        {name: functions[name] for name in called & functions.keys()},
        LayeredMapping(columns, name="data"),
        context,
        functions,
    )
    with quietly():
        return stateful_eval(expression, scope, {}, state, None)


def _as_value(result: Any, expression: str, roundoff: float) -> Numbers | Labels:
    if isinstance(result, Labels):
        return result
    metadata, parts = getattr(result, "__formulaic_metadata__", None), as_columns(result)
    if isinstance(parts, dict):
        pattern = metadata.format if metadata else "{name}[{field}]"
        named = {
            pattern.format(name=expression, field=field): part
            for field, part in parts.items()
            if not str(field).startswith("__")
        }
        redundant = (
            pattern.format(name=expression, field=metadata.drop_field)
            if metadata and metadata.spans_intercept
            else None
        )
    else:
        named, redundant = {expression: parts}, None
    columns = {}
    for name, part in named.items():
        series = as_series(pd.Series(getattr(part, "__wrapped__", part)))
        if len(named) == 1 and (
            _holds_labels(series) or (metadata and metadata.kind.value == "categorical")
        ):
            return Labels(series.to_native())
        columns[name] = series_values(series, f"The formula's {name!r}")
    return Numbers(columns, roundoff, redundant)


def _holds_labels(series: Any) -> bool:
    if series.dtype == nw.Object:
        return any(isinstance(value, str) for value in series.to_list())
    return series.dtype in (nw.String, nw.Categorical, nw.Enum)


def look_up(name: str, frame: Frame) -> Numbers | Labels:
    if _holds_labels(series := frame.series(name)):
        return Labels(series)
    values = frame.values(name)
    return Numbers({name: values}, roundoff_of(values))


def _plain_values(value: Numbers | Labels) -> Any:
    if isinstance(value, Labels):
        return pd.Series(value.data).astype(object).to_numpy()
    return np.column_stack([as_floats(column) for column in value.columns.values()])


def _mixes_rows(
    expression: str, value: Numbers | Labels, columns: _Columns, coding: Coding
) -> bool:
    """Whether some rows come out otherwise on their own, as with ``x - x.mean()`` or a lag."""
    count = len(columns.frame)
    if count < 2 or not columns.used:
        return False
    picks = np.unique(np.linspace(count // 2, count - 1, _PROBE_ROWS).astype(int))
    few = {name: column.iloc[picks].reset_index(drop=True) for name, column in columns.used.items()}
    try:
        alone = _plain_values(
            _as_value(_run(expression, few, coding, copy.deepcopy(coding.state)), expression, 0)
        )
    except Exception:  # whatever it needed, these rows did not have it
        return True
    if isinstance(value, Labels):
        together = _plain_values(Labels(pd.Series(value.data).iloc[picks]))
        return not pd.Series(alone).equals(pd.Series(together))
    together = np.column_stack([as_floats(column)[picks] for column in value.columns.values()])
    return alone.shape != together.shape or not np.allclose(
        alone, together, rtol=1e-9, atol=0, equal_nan=True
    )


def evaluate(
    expression: str, frame: Frame, coding: Coding, pooled: list[str] | None
) -> Numbers | Labels:
    """Adds what its transforms learn to ``coding.state``, and itself to ``pooled`` if it mixes
    rows."""
    if not coding.trusted:
        _check_harmless(expression, [*frame.names, *coding.context])
    columns, known = _Columns(frame, expression), set(coding.state)
    try:
        result = _run(expression, columns, coding, coding.state)
        learned = [name for name in coding.state.keys() - known if coding.state[name]]
        if learned and (gaps := columns.missing()).any():
            for name in learned:
                del coding.state[name]
            _run(
                expression,
                {name: column[~gaps] for name, column in columns.used.items()},
                coding,
                coding.state,
            )
            result = _run(expression, columns, coding, coding.state)
    except NameError as error:
        frame.require([error.name or expression])
        raise
    except Exception as error:
        raise ValueError(
            f"The formula's {expression!r} cannot be evaluated: {type(error).__name__}: {error}"
        ) from error

    value = _as_value(result, expression, columns.roundoff)
    lengths = (
        {len(value.data)}
        if isinstance(value, Labels)
        else {len(as_floats(column)) for column in value.columns.values()}
    )
    if lengths - {len(frame)}:
        raise ValueError(
            f"The formula's {expression!r} gives {listed(lengths)} values, but the data have "
            f"{len(frame)} rows."
        )
    if (
        pooled is not None
        and columns.bare not in frame.names
        and _mixes_rows(expression, value, columns, coding)
    ):
        pooled.append(expression)
    # A comparison would turn a missing value into False.
    compares = any(isinstance(node, ast.Compare) for node in ast.walk(_parse(expression)))
    if compares and (gaps := columns.missing()).any():
        if isinstance(value, Labels):
            return value._replace(data=np.where(gaps, None, _plain_values(value)))
        return value._replace(
            columns={
                name: np.where(gaps, np.nan, as_floats(column))
                for name, column in value.columns.items()
            }
        )
    return value
