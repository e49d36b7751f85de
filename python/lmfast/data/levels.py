"""Numbers the labels of rows: group keys, clusters, folds and the levels of factors."""

import datetime
import sys
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lmfast.core import _lmcore
from lmfast.core.errors import listed
from lmfast.core.numerics import AnyArray, IntArray, integers
from lmfast.data.columns import is_null, to_array
from lmfast.data.series import as_series, decoded


class Levels(NamedTuple):
    """Row i has the value ``values[codes[i]]``, or a missing one if its code is -1."""

    codes: IntArray
    values: AnyArray  # sorted; some may not occur

    def used(self) -> "Levels":
        occurs = np.zeros(len(self.values), bool)
        _lmcore.flag_codes(integers(self.codes), occurs)
        if occurs.all():
            return self
        return Levels(recode(self.codes, np.cumsum(occurs) - 1), self.values[occurs])


def recode(codes: IntArray, places: Any, missing: int = -1, dtype: Any = np.int64) -> IntArray:
    recoded: IntArray = np.append(integers(places), missing).astype(dtype).take(codes)
    return recoded


def _sorted_levels(codes: IntArray, distinct: AnyArray, argument: str) -> Levels:
    """From codes in any order, whose values may include missing ones."""
    if distinct.dtype.kind in "OU" and set(map(type, texts := distinct.tolist())) == {str}:
        # Python sorts text several times faster than NumPy sorts objects.
        place_of = {text: place for place, text in enumerate(sorted(dict.fromkeys(texts)))}
        codes = recode(codes, [*map(place_of.__getitem__, texts)])
        return Levels(codes, np.array([*place_of], object))
    if distinct.dtype == object:
        present = ~np.array([is_null(value) for value in distinct], bool)
    else:
        present = distinct == distinct  # which NaN and NaT are not
    places = np.full(len(distinct), -1)
    try:
        values, places[present] = np.unique(distinct[present], return_inverse=True)
    except TypeError as error:
        raise TypeError(
            f"{argument} mixes kinds of value that cannot be sorted: {listed(distinct)}."
        ) from error
    values = values.astype(object) if values.dtype.kind == "U" else values
    return Levels(recode(codes, places), values)


def _with_gaps(present: AnyArray, levels: Levels) -> Levels:
    codes = np.full(len(present), -1, np.int64)
    codes[present] = levels.codes
    return Levels(codes, levels.values)


def as_instant(time: Any) -> Any:
    """In a zone, Python takes the two times that a clock shows twice for equal."""
    if not isinstance(time, datetime.datetime) or time.tzinfo is None:
        return time
    clock = time if type(time) is datetime.datetime else time.to_pydatetime(warn=False)  # type: ignore[attr-defined]
    offset = clock.utcoffset() or datetime.timedelta()
    is_repeated = clock.replace(fold=1 - clock.fold).utcoffset() != offset
    return time.astimezone(datetime.timezone(offset)) if is_repeated or clock is time else time


def _instants(times: Iterable[Any]) -> AnyArray:
    return np.array([*map(as_instant, times)], object)


def _comparable(labels: AnyArray) -> AnyArray:
    """In a type that every library can hold, in which different labels are unequal."""
    if labels.dtype.kind == "f" and labels.itemsize == 2:
        return labels.astype(np.float32)
    if not labels.dtype.hasobject and labels.dtype.kind != "T":
        return labels
    labels = labels.astype(object, copy=False)
    first = next((label for label in labels if not is_null(label)), None)
    return _instants(labels) if getattr(first, "tzinfo", None) else labels


def _series_levels(series: Any, argument: str) -> Levels:
    import narwhals as nw

    series = decoded(series)
    textual = series.dtype in (nw.String, nw.Categorical, nw.Enum)
    if series.implementation.is_pandas() and series.to_native().dtype == object:
        return find_levels(series.to_native().to_numpy(), argument)
    if textual and series.implementation.is_pandas():
        values = series.to_native().array
        is_coded = hasattr(values, "categories") and len(values.categories) <= len(values)
        codes, distinct = (values.codes, values.categories) if is_coded else values.factorize()
        return _sorted_levels(codes, _comparable(np.asarray(distinct)), argument)
    if series.null_count():
        return _with_gaps(
            ~series.is_null().to_numpy(), _series_levels(series.drop_nulls(), argument)
        )
    if not textual or not len(series):
        levels = find_levels(series.to_numpy(), argument)
        if getattr(series.dtype, "time_zone", None) is None:
            return levels
        examples = np.empty(len(levels.values), np.int64)  # NumPy's times have no zone
        examples[levels.codes] = np.arange(len(series))
        return Levels(levels.codes, _instants(series[examples].to_list()))
    if series.implementation.is_polars():
        codes, firsts = as_they_appear(_polars_numbers(series.to_native()))
        return _sorted_levels(codes, np.array(series[firsts].to_list(), object), argument)
    series = series.cast(nw.String)
    distinct = series.unique().to_list()
    codes = series.replace_strict(distinct, range(len(distinct)), return_dtype=nw.Int64).to_numpy()
    return _sorted_levels(codes, np.array(distinct, object), argument)


def _polars_numbers(texts: Any) -> AnyArray:
    """Integers that are equal where the texts are."""
    polars = sys.modules["polars"]
    if texts.dtype == polars.String:
        # By default, later versions would add these texts to the categories of the user's columns.
        own = (polars.Categories.random(),) if hasattr(polars, "Categories") else ()
        texts = texts.cast(polars.Categorical(*own))
    return np.asarray(texts.to_physical().to_numpy(), np.uint32)


def as_they_appear(array: AnyArray) -> Levels:
    """Codes in order of appearance, whose values are the places where each first appears."""
    codes, firsts = np.empty(len(array), np.int64), np.empty(len(array), np.int64)
    if array.dtype == object:
        count = _lmcore.number_objects(array.tolist(), codes, firsts)
    else:
        keys = np.ascontiguousarray(array).view(np.uint8)
        count = _lmcore.number_keys(keys, array.itemsize, codes, firsts)
    return Levels(codes, firsts[:count].copy())


def find_levels(values: Any, argument: str) -> Levels:
    if (series := as_series(values)) is not None:
        return _series_levels(series, argument)
    # NumPy would turn the NaN in a list of text into the text "nan".
    is_text = isinstance(values, list | tuple) and any(isinstance(value, str) for value in values)
    array = np.array(values, object) if is_text else to_array(values, argument)
    if array.ndim != 1:
        raise ValueError(
            f"{argument} must have one label for each row, but its shape is {array.shape}."
        )
    if hasattr(array, "mask"):
        present = ~np.ma.getmaskarray(array)
        return _with_gaps(present, find_levels(np.asarray(array)[present], argument))
    if array.dtype.kind in "iu" and len(array):
        least, most = int(array.min()), int(array.max())
        if most - least < len(array) and most < 2**63:
            codes = integers(array)
            distinct = (least + np.arange(most - least + 1)).astype(array.dtype)
            return Levels(codes - least if least else codes, distinct)
    array = _comparable(array)
    codes, firsts = as_they_appear(array)
    return _sorted_levels(codes, array[firsts], argument)


def combine(parts: Sequence[Levels]) -> tuple[IntArray, tuple[AnyArray, ...]]:
    """Codes for the combinations of several labels, in sorted order, and the parts of each."""
    codes, columns = parts[0].codes, [parts[0].values]
    for part in parts[1:]:
        count = max(1, len(part.values))
        numbers = codes * count
        numbers += part.codes
        if min(codes.min(initial=0), part.codes.min(initial=0)) < 0:
            present = (codes >= 0) & (part.codes >= 0)
            codes, pairs = _with_gaps(present, find_levels(numbers[present], "by").used())
        else:
            codes, pairs = find_levels(numbers, "by").used()
        left, right = np.divmod(pairs, count)
        columns = [*(column[left] for column in columns), part.values[right]]
    return codes, tuple(columns)


class Runs(NamedTuple):
    """Group g is rows ``order[starts[g] : starts[g + 1]]``. With no ``order`` they are in place."""

    starts: IntArray
    order: IntArray | None
    codes: IntArray  # of each group; none is empty

    def rows(self, run: int) -> IntArray:
        start, stop = self.starts[run], self.starts[run + 1]
        return np.arange(start, stop) if self.order is None else self.order[start:stop]


def sort_runs(codes: IntArray, count: int | None = None, threads: int | None = 1) -> Runs:
    """``count`` bounds the codes. Giving it saves a pass over them."""
    count = int(codes.max(initial=0)) + 1 if count is None else count
    starts, order = np.empty(count + 1, np.int64), np.empty(len(codes), np.int64)
    moved = _lmcore.sort_groups(integers(codes), starts, order, threads)
    used = np.flatnonzero(np.diff(starts))
    return Runs(np.append(starts[used], starts[-1]), order[: starts[-1]] if moved else None, used)


def _is_naive_date(value: object) -> bool:
    return isinstance(value, datetime.date) and getattr(value, "tzinfo", None) is None


def join_labels(ours: AnyArray, theirs: AnyArray, what: str) -> AnyArray:
    """Both in one array, with no value changed by a conversion."""
    if not len(ours) or not len(theirs):
        return ours if len(ours) else theirs
    kinds = {ours.dtype.kind, theirs.dtype.kind}
    if kinds == {"O"} and isinstance(ours[0], datetime.datetime):
        return _instants([*ours, *theirs])
    if len(kinds) == 1:
        return np.concatenate([ours, theirs])
    if kinds == {"M", "O"} and _is_naive_date((ours if ours.dtype == object else theirs)[0]):
        return np.concatenate([ours.astype("M"), theirs.astype("M")])
    texts = {isinstance(part[0], str | bytes) for part in (ours, theirs)}
    if kinds - set("biufO") or len(texts) > 1:
        raise ValueError(f"{what} differ in type: {listed(ours, 2)} and {listed(theirs, 2)}.")
    exact = np.concatenate([ours.astype(object), theirs.astype(object)])
    common = np.concatenate([ours, theirs])
    return common if (common == exact).all() else exact
