"""Hands a sample to lmfast in one of the forms that the manual lists."""

import io
import itertools
import pickle
from dataclasses import dataclass, replace

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset

import lmfast

LIBRARIES = ("arrays", "pandas", "polars", "arrow")
LAYOUTS = ("C", "F", "strided", "reversed", "swapped", "lists")
REREAD = ("list", "function", "lazy", "dask")
DELIVERIES = ("memory", "stream", *REREAD, "statistics")
KEYS = ("integers", "text", "dates", "compound")
STORES = ("nowhere", "file", "pickle")

_EPOCH = np.datetime64("2024-01-01", "us")


@dataclass(frozen=True)
class Form:
    library: str = "arrays"
    layout: str = "C"  # of arrays
    delivery: str = "memory"
    cuts: tuple[float, ...] = ()  # where chunks, batches and partitions end, as shares of the rows
    keys: str = "integers"  # what groups, clusters and folds are; and times, if "dates"
    named: bool = False  # whether y, weights and so on name columns of the frame
    nulls: bool = False  # whether a gap among floats is null or masked, and not NaN
    store: str = "nowhere"  # where statistics are kept on the way
    late_intercept: bool = False  # whether a keyword overrides the formula's or the statistics'
    y_apart: bool = False  # whether a formula has only the predictors
    bar: bool = False  # whether it has the absorbed factors too, if they are named

    def pieces(self, n):
        ends = [0, *(int(cut * n) for cut in self.cuts), n]
        return [slice(*pair) for pair in itertools.pairwise(ends)]

    def labels(self, codes):
        """Labels that sort as the codes do."""
        whole = np.nan_to_num(codes).astype(np.int64)
        if self.keys == "text":
            values = np.array([f"k{code:05}" for code in whole], dtype=object)
        else:
            values = _EPOCH + whole.astype("m8[D]") if self.keys == "dates" else 3 * whole - 7
        return np.ma.array(values, mask=np.isnan(codes))

    def key_parts(self, codes):
        """The columns of ``by``."""
        parts = np.divmod(codes, 2) if self.keys == "compound" else [codes]
        return [self.labels(part) for part in parts]


# Columns: masked arrays, of the dtype in which they are to be stored


def _stored(values, dtype):
    """As float64, if the dtype would change them."""
    gaps = np.isnan(values)
    filled = np.where(gaps, 0, values)
    with np.errstate(all="ignore"):
        narrow = filled.astype(dtype)
    return np.ma.array(narrow if np.array_equal(narrow, filled) else filled, mask=gaps)


def _side_columns(sample, form):
    """By keyword, and then by the column's name."""
    sides = {}
    for name, values in sample.sides.items():
        keyword = name.split()[0]
        if keyword == "by":
            parts = form.key_parts(values)
        elif keyword in ("clusters", "cv", "absorb") or (keyword, form.keys) == ("times", "dates"):
            parts = [form.labels(values)]
        elif values.ndim == 2:
            continue
        else:
            parts = [_stored(values, "int64" if keyword == "freq" else "float64")]
        own = sides.setdefault(keyword, {})
        own |= {f"{keyword}_{i}": part for i, part in enumerate(parts, len(own))}
    return sides


def _variable(sample, name):
    values = sample.variables[name]
    if name not in sample.factors:
        return _stored(-values if sample.negated else values, sample.dtype)
    levels = np.array(sample.factors[name].levels, dtype=object)
    return np.ma.array(levels[np.nan_to_num(values).astype(int)], mask=np.isnan(values))


# Arrays and frames


def _array(column, form):
    if not column.mask.any():
        return column.data
    return column.filled(np.nan) if column.dtype.kind == "f" and not form.nulls else column


def _laid_out(array, layout):
    if np.ma.isMaskedArray(array):
        return array
    match layout:
        case "F":
            return np.asfortranarray(array)
        case "strided":
            return np.repeat(array, 2, axis=-1)[..., ::2]
        case "reversed":
            return np.flip(np.flip(array).copy())
        case "swapped":
            return array.astype(array.dtype.newbyteorder())
        case "lists":
            return array.tolist()
    return np.ascontiguousarray(array)


def _pandas_column(column, form):
    data, gaps = column.data, column.mask
    if data.dtype.kind == "f" and form.nulls:
        return pd.arrays.FloatingArray(data, gaps)
    if data.dtype.kind in "iu" and gaps.any():
        return pd.arrays.IntegerArray(data, gaps)
    return pd.Series(data).mask(gaps) if gaps.any() else data


def _arrow_column(column, form):
    kind = pa.string() if column.dtype == object else pa.from_numpy_dtype(column.dtype)
    data, gaps = np.ascontiguousarray(column.data), column.mask
    if data.dtype.kind == "f" and not form.nulls:
        data, gaps = column.filled(np.nan), np.zeros_like(gaps)
    whole = pa.array(data, kind, mask=np.ascontiguousarray(gaps))
    return pa.chunked_array([whole[piece] for piece in form.pieces(len(data))], kind)


def _frame(columns, form, factors=None):
    declared = {
        name: factor.ordered_levels
        for name, factor in (factors or {}).items()
        if factor.declared == "dtype"
    }
    if form.library == "pandas":
        frame = pd.DataFrame({name: _pandas_column(c, form) for name, c in columns.items()})
        return frame.astype({name: pd.CategoricalDtype(some) for name, some in declared.items()})
    table = pa.table({name: _arrow_column(column, form) for name, column in columns.items()})
    if form.library == "arrow":
        return table
    frame = pl.from_arrow(table, rechunk=False)
    return frame.cast({name: pl.Enum(levels) for name, levels in declared.items()})


def _matrix(values, names, dtype, form, extra=None):
    if form.library == "arrays":
        return _laid_out(_array(_stored(values, dtype), form), form.layout)
    columns = {name: _stored(column, dtype) for name, column in zip(names, values.T, strict=True)}
    return _frame((extra or {}) | columns, form)


# Arguments


def rows_of(sample, form, covariates=0, missing_value=None, y_in_X=True):
    """The rows, in memory: X, y, and the keywords that have a value for each row. With a formula,
    X is the frame, and y is None unless it is given apart."""
    sides, keywords, extra = _side_columns(sample, form), {}, {}
    for keyword, parts in sides.items():
        given = list(parts) if form.named else [_array(part, form) for part in parts.values()]
        several = tuple(given) if keyword == "by" else given
        keywords[keyword] = several if len(given) > 1 else given[0]
        extra |= parts if form.named else {}
    if sample.has_own_weights:  # a frame of them is matched by name
        step = 1 if form.library == "arrays" else -1
        weights, names = sample.sides["weights"][:, ::step], sample.responses[::step]
        keywords["weights"] = _matrix(weights, names, "float64", form)
    responses = dict(zip(sample.responses, _stored(sample.Y, "float64").T, strict=True))

    X, names, _ = sample.design
    apart = 0 if form.named else covariates
    if covariates:
        keywords["covariates"] = names[:covariates] if form.named else X[:, :covariates]
    if sample.spelling == "formula" and not form.y_apart:
        y, extra = None, extra | responses
    elif sample.many:
        y = _matrix(sample.Y, sample.responses, "float64", form)
    elif form.named and y_in_X:
        y, extra = "y", extra | responses
    elif form.library == "arrays":
        y = _laid_out(_array(responses["y"], form), form.layout)
    else:
        y = _frame(responses, form)["y"]

    if sample.spelling == "formula":
        variables = {name: _variable(sample, name) for name in sample.variables}
        return _frame(extra | variables, form, sample.factors), y, keywords
    if missing_value is not None:
        X, keywords["missing_value"] = np.nan_to_num(X, nan=missing_value), missing_value
    return _matrix(X[:, apart:], names[apart:], sample.dtype, form, extra), y, keywords


def _formula(sample, form, covariates):
    terms = [term.name for term in sample.design.terms[covariates:]]
    removal = ["0"] * (not sample.intercept and not form.late_intercept)
    left = [] if form.y_apart else sample.responses
    return f"{' + '.join(left)} ~ {' + '.join(removal + terms)}"


def _model_keywords(sample, form, covariates):
    _, names, terms = sample.design
    keywords = {}
    if not sample.intercept and (sample.spelling != "formula" or form.late_intercept):
        keywords["intercept"] = False
    if form.library == "arrays" and names[covariates:] != [f"x{j}" for j in range(len(names))]:
        keywords["names"] = names[covariates:]
    if sample.spelling == "terms":
        keywords["terms"] = {
            term.name: [names[j] if form.named else j - covariates for j in term.columns]
            for term in terms[covariates:]
        }
    return keywords


def _partitioned(value, pieces):
    if isinstance(value, pd.DataFrame | pd.Series):
        return dd.from_pandas(value, npartitions=len(pieces))
    if isinstance(value, np.ndarray):
        return da.from_array(value, (tuple(p.stop - p.start for p in pieces), *value.shape[1:]))
    return value


def _statistics(sample, form, options):
    """The sum of those of each piece."""
    in_memory = replace(form, delivery="memory")
    stats = sum(
        call("accumulate", sample.take(piece), in_memory, options)
        for piece in form.pieces(len(sample))
        if piece.stop > piece.start
    )
    if form.store == "file":
        stats.save(file := io.BytesIO())
        return lmfast.load(io.BytesIO(file.getvalue()))
    return pickle.loads(pickle.dumps(stats)) if form.store == "pickle" else stats


def call(function, sample, form, options):
    """Here the option ``covariates`` is a number of leading columns, and durations are days."""
    options, fit = dict(options), getattr(lmfast, function)
    if form.delivery == "statistics":
        early = {name: options[name] for name in ("missing", "threads") if name in options}
        if form.late_intercept and sample.spelling != "formula":
            early["intercept"], options["intercept"] = not sample.intercept, sample.intercept
        return fit(_statistics(sample, form, early), **options)

    covariates = options.pop("covariates", 0)
    y_in_X = form.delivery in ("memory", "lazy") and function != "estimator_mse"
    X, y, keywords = rows_of(sample, form, covariates, options.pop("missing_value", None), y_in_X)
    if "times" in sample.sides and form.keys == "dates":
        options |= {name: f"{options[name]}D" for name in options.keys() & {"span", "half_life"}}
    pieces = form.pieces(len(sample))
    if form.delivery in ("stream", "list", "function"):
        parts = (rows_of(sample.take(piece), form, y_in_X=False)[:2] for piece in pieces)
        batches = [part[0] if y is None else part for part in parts]
        forms = {"stream": iter(batches), "list": batches, "function": lambda: iter(batches)}
        X, y = forms[form.delivery], None
    elif form.delivery == "lazy":
        X = pyarrow.dataset.dataset(X) if form.library == "arrow" else X.lazy()
    elif form.delivery == "dask":
        X, y = _partitioned(X, pieces), _partitioned(y, pieces)
        keywords = {name: _partitioned(value, pieces) for name, value in keywords.items()}

    keywords |= _model_keywords(sample, form, covariates) | options
    if sample.spelling == "formula":
        given = [] if y is None or function == "estimator_mse" else [y]
        formula = _formula(sample, form, covariates)
        if form.bar and form.named and sample.absorbed:
            formula += " | " + " + ".join(np.atleast_1d(keywords.pop("absorb")))
        return fit(formula, *given, data=X, **keywords)
    return fit(X, **keywords) if y is None or function == "estimator_mse" else fit(X, y, **keywords)
