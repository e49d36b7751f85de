"""The values of a formula's expressions, such as ``x``, ``np.log(x)`` or ``C(g, Sum)``."""

import ast
import copy
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import pandas as pd
from formulaic.utils.cast import as_columns
from formulaic.utils.stateful_transforms import stateful_eval

from lmfast.errors import listed
from lmfast.inputs.columns import Source, as_floats, roundoff_of
from lmfast.inputs.design import Coding
from lmfast.inputs.formula.scope import Labels, check_harmless, environment
from lmfast.inputs.formula.syntax import Expression
from lmfast.inputs.frames import Frame, as_series, series_values
from lmfast.numerics import EPSILON, BoolArray, FloatArray, IntArray

_BARE_FACTOR = re.compile(r"C\(\s*`?([^`,()]+?)`?\s*[,)]")
_ACROSS_ROWS = re.compile(
    r"(nan)?(mean|median|min|max|std|var|sum|quantile|percentile)|cum(sum|prod|min|max)|rank|shift|diff|lag|rolling|qcut"
)
_HANDLES_MISSING = {
    "isna",
    "isnull",
    "notna",
    "notnull",
    "fillna",
    "isnan",
    "isfinite",
    "nan_to_num",
}


class Numbers(NamedTuple):
    columns: dict[str, Source]
    roundoff: float
    is_flag: bool = False  # one column of true and false
    redundant: str | None = None  # a column to drop if they must not span the constant


def finite_floats(source: Source, name: str) -> FloatArray:
    """Arithmetic could turn an infinity into a value that passes for missing."""
    values = as_floats(source)
    if (infinite := np.isinf(values)).any():
        raise ValueError(
            f"data has an infinite value at row {infinite.argmax()}, column {name!r}. "
            "Correct it, or remove that row."
        )
    return values


def _of_series(series: Any, name: str, label: str) -> Numbers | Labels:
    kind = series.dtype
    if kind == nw.Object:
        inferred = pd.api.types.infer_dtype(series.to_numpy())
        kind = (
            nw.Boolean
            if inferred == "boolean"
            else nw.String
            if inferred in ("string", "mixed", "mixed-integer")
            else kind
        )
    if kind in (nw.Categorical, nw.Enum) or (
        kind == nw.String and series.null_count() < len(series)
    ):
        return Labels(series.to_native())
    values = series_values(series, label)
    return Numbers({name: values}, roundoff_of(values), kind == nw.Boolean)


class _Columns(Mapping[str, Any]):
    """A frame's columns as pandas series, converted when an expression first asks for them."""

    def __init__(self, frame: Frame, expression: Expression) -> None:
        bare = _BARE_FACTOR.match(expression.text)
        self.frame = frame
        self.bare = bare and bare[1]  # goes to C(...) as it is
        self.keep_integers = expression.text.startswith("C(")
        self.used: dict[str, Any] = {}
        self.roundoff = EPSILON

    def __getitem__(self, name: str) -> Any:
        if name not in self.frame:
            raise KeyError(name)
        if name == self.bare:
            return self.frame.series(name).to_native()
        if name not in self.used:
            self.used[name] = self._converted(name)
        return self.used[name]

    def _converted(self, name: str) -> Any:
        series = self.frame.series(name)
        numbers = series.dtype.is_numeric() and not (
            self.keep_integers and series.dtype.is_integer()
        )
        if numbers or series.null_count() == len(series):
            # As doubles, so that integers cannot wrap round.
            values = self.frame.values(name)
            self.roundoff = max(self.roundoff, roundoff_of(values))
            return pd.Series(finite_floats(values, name), copy=False)
        if series.implementation.is_pandas():
            return series.to_native().reset_index(drop=True)
        return pd.Series(series.to_numpy(), dtype="boolean" if series.dtype == nw.Boolean else None)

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

    def at(self, rows: IntArray) -> dict[str, Any]:
        return {
            name: column.iloc[rows].reset_index(drop=True) for name, column in self.used.items()
        }

    def fingerprint(self) -> int:
        return int(pd.util.hash_pandas_object(pd.DataFrame(self.used)).sum())


def _as_value(result: Any, text: str) -> Numbers | Labels:
    if isinstance(result, Labels):
        return result
    metadata, parts = getattr(result, "__formulaic_metadata__", None), as_columns(result)
    if not isinstance(parts, dict):
        series = pd.Series(getattr(parts, "__wrapped__", parts))
        if metadata and metadata.kind.value == "categorical":
            return Labels(series)
        return _of_series(as_series(series), text, f"The formula's {text!r}")

    def name_of(field: Any) -> str:
        return str(
            (metadata.format if metadata else "{name}[{field}]").format(name=text, field=field)
        )

    fields = [field for field in parts if not str(field).startswith("__")]
    columns = {
        name_of(field): series_values(as_series(pd.Series(parts[field])), f"The formula's {text!r}")
        for field in fields
    }
    return Numbers(
        columns,
        EPSILON,
        redundant=name_of(metadata.drop_field) if metadata and metadata.spans_intercept else None,
    )


def _matrix_of(value: Numbers | Labels, rows: IntArray | slice = slice(None)) -> Any:
    if isinstance(value, Labels):
        return pd.Series(value.data).iloc[rows].astype(object).to_numpy()[:, None]
    return np.column_stack([as_floats(column)[rows] for column in value.columns.values()])


class _Code:
    """One expression of Python code, on one frame."""

    def __init__(self, expression: Expression, frame: Frame, coding: Coding) -> None:
        self.expression, self.frame, self.coding = expression, frame, coding
        self.columns = _Columns(frame, expression)
        self.met_invalid = False  # such as the logarithm of a negative number

    def _run(self, columns: Mapping[str, Any], state: dict[str, Any]) -> Numbers | Labels:
        def note_invalid(*_: object) -> None:
            self.met_invalid = True

        text = self.expression.text
        names = environment(self.expression, columns, self.coding.context)
        with np.errstate(all="ignore", invalid="call", call=note_invalid):
            return _as_value(stateful_eval(text, names, {}, state, None), text)

    def _learn_and_run(self) -> Numbers | Labels:
        """Transforms learn from the rows that are present."""
        state = self.coding.state
        known = set(state)
        value = self._run(self.columns, state)
        learned = [name for name in state.keys() - known if state[name]]
        if not learned or not (gaps := self.columns.missing()).any():
            return value
        for name in learned:
            del state[name]
        self._run(self.columns.at(np.flatnonzero(~gaps)), state)
        return self._run(self.columns, state)

    def value(self) -> Numbers | Labels:
        text = self.expression.text
        try:
            value = self._learn_and_run()
        except NameError as error:
            if any(
                getattr(call.func, "id", None) == error.name for call in self.expression.calls()
            ):
                raise ValueError(
                    f"The formula calls {error.name!r}, which is not defined. "
                    "NumPy's functions are under np, and C(x) makes a factor."
                ) from None
            self.frame.require([error.name or text])
            raise
        except Exception as error:
            raise ValueError(
                f"The formula's {text!r} cannot be evaluated: {type(error).__name__}: {error}"
            ) from error
        parts = (
            [value.data] if isinstance(value, Labels) else map(as_floats, value.columns.values())
        )
        if lengths := set(map(len, parts)) - {len(self.frame)}:
            raise ValueError(
                f"The formula's {text!r} gives {listed(lengths)} values, but the data have "
                f"{len(self.frame)} rows."
            )
        if isinstance(value, Numbers):
            self._check_defined(value)
            value = value._replace(roundoff=max(value.roundoff, self.columns.roundoff))
        return self._with_gaps(value)

    def _check_defined(self, value: Numbers) -> None:
        if (
            self.met_invalid
            and (
                undefined := np.isnan(_matrix_of(value)).any(axis=1) & ~self.columns.missing()
            ).any()
        ):
            raise ValueError(
                f"The formula's {self.expression.text!r} is not defined at row "
                f"{undefined.argmax()}. Correct it, or remove that row."
            )

    def _with_gaps(self, value: Numbers | Labels) -> Numbers | Labels:
        """A comparison would turn a missing value into False."""
        compares = any(isinstance(node, ast.Compare) for node in self.expression.nodes())
        if (
            not compares
            or self.expression.words() & _HANDLES_MISSING
            or not (gaps := self.columns.missing()).any()
        ):
            return value
        if isinstance(value, Labels):
            return value._replace(data=np.where(gaps, np.array(None), _matrix_of(value)[:, 0]))
        columns = value.columns.items()
        return value._replace(
            columns={name: np.where(gaps, np.nan, as_floats(x)) for name, x in columns}
        )

    def mixes_rows(self, value: Numbers | Labels) -> bool:
        """Whether a row's value depends on the other rows, as with ``x - x.mean()`` or a lag."""
        if not self.columns.used or self.columns.bare in self.frame.names:
            return False
        for call in self.expression.calls():
            if _ACROSS_ROWS.fullmatch(ast.unparse(call.func).rpartition(".")[2]) and not any(
                word.arg == "axis" for word in call.keywords
            ):
                return True
        # The user's own functions show it by giving other values for a few rows on their own.
        present = np.flatnonzero(~self.columns.missing())
        probes = [present[:1], present[-1:], present[len(present) // 2 :: len(present) // 16 + 1]]
        return len(present) > 1 and any(self._differs_alone(value, rows) for rows in probes)

    def _differs_alone(self, value: Numbers | Labels, rows: IntArray) -> bool:
        try:
            alone = _matrix_of(self._run(self.columns.at(rows), copy.deepcopy(self.coding.state)))
        except Exception:  # whatever it needed, these rows did not have it
            return True
        together = _matrix_of(value, rows)
        if isinstance(value, Labels) or alone.shape != together.shape or alone.dtype == object:
            return not pd.DataFrame(alone).equals(pd.DataFrame(together))
        return not np.allclose(alone, together, rtol=1e-9, atol=1e-14, equal_nan=True)


def evaluate(
    expression: Expression, frame: Frame, coding: Coding, *, fitting: bool
) -> Numbers | Labels:
    """When ``fitting``, what is learned from these rows goes into the coding."""
    text = expression.text
    if not expression.is_code:
        if text in frame and (plain := frame.plain_values(text)) is not None:
            return Numbers({text: plain}, roundoff_of(plain), plain.dtype == bool)
        return _of_series(frame.series(text), text, f"{frame.argument} column {text!r}")
    if not coding.trusted:
        check_harmless(expression, frame.names, coding.context)
    code = _Code(expression, frame, coding)
    value = code.value()
    if fitting and code.mixes_rows(value):
        coding.pooled[text] = code.columns.fingerprint()
    elif (
        not fitting and text in coding.pooled and coding.pooled[text] != code.columns.fingerprint()
    ):
        raise ValueError(
            f"The formula's {text!r} depends on the other rows, so it would mean something else on "
            "new data. Fit with center(x), scale(x) or fixed constants, or make it a column."
        )
    return value
