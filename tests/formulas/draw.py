"""Draws data, the ways to store them, formulas, names and nonsense.

Data are a dict of Python lists, with None for a missing value, so that they favour no library.
A formula is a template such as ``"{y} ~ np.log({x})"``, so that its columns can be renamed.
"""

import datetime as dt
import keyword
import re
import string
from collections.abc import Callable
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from optional_polars import HAS_POLARS

ROWS = 120
ZONE = "America/New_York"
ORDER = ["low", "mid", "high"]  # not alphabetical
KINDS = {
    "y": "real",
    "x": "real",
    "z": "real",
    "k": "whole",
    "m": "decimal",
    "p": "flag",
    "q": "flag",
    "g": "text",
    "h": "text",
    "e": "ordered",
    "d": "date",
    "t": "zoned",
    "s": "naive",
    "w": "duration",
}


def pick(rng, options):
    options = list(options)
    return options[rng.integers(len(options))]


# Data


def draw_data(rng, gaps=0.04):
    """Every value is exact in every type that may store it. ``gaps`` is the share of nulls."""

    def whole(low, high):
        return rng.integers(low, high, ROWS).tolist()

    def among(levels):
        return [levels[i % len(levels)] for i in rng.permutation(ROWS)]

    # The hours span the night on which New York's clocks go back.
    start = dt.datetime(2024, 10, 30)
    data = {
        "y": [i / 64 for i in whole(1, 4000)],
        "x": [i / 64 for i in whole(32, 640)],
        "z": [i / 64 for i in whole(-320, 320)],
        "k": among([1, 2, 10, 100, 127]),
        "m": [Decimal(i).scaleb(-2) for i in whole(50, 999)],
        "p": among([True, False]),
        "q": among([True, False]),
        "g": among(["b", "a", "c"]),
        "h": among(["é", "Z z", "10"]),
        "e": among(ORDER),
        "d": among([dt.date(2023, 12, 31) + dt.timedelta(i) for i in (0, 1, 33, 60)]),
        "t": [start.replace(tzinfo=dt.UTC) + dt.timedelta(hours=i) for i in whole(0, 200)],
        "s": [start + dt.timedelta(minutes=i) for i in whole(0, 9000)],
        "w": among([dt.timedelta(hours=i) for i in (-5, 1, 30, 100)]),
    }
    for values in data.values():
        # Readers guess a type from the first value, so that is often the missing one.
        for row in np.flatnonzero(rng.random(ROWS) < np.r_[5 * gaps, [gaps] * (ROWS - 1)]):
            values[row] = None
    return data


def rows_of(data, rows):
    return {name: [values[row] for row in rows] for name, values in data.items()}


# Storage

_WIDTHS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_ARROW_TYPES = {
    "real": [pa.float64(), pa.float32()],
    "whole": [pa.type_for_alias(name) for name in _WIDTHS],
    "decimal": [pa.decimal128(9, 2)],
    "flag": [pa.bool_()],
    "text": [pa.string(), pa.large_string(), pa.dictionary(pa.int8(), pa.string())],
    "ordered": [pa.dictionary(pa.int8(), pa.string(), ordered=True)],
    "date": [pa.date32(), pa.date64()],
    "zoned": [pa.timestamp(unit, ZONE) for unit in ("us", "ns", "s")],
    "naive": [pa.timestamp(unit) for unit in ("us", "ns", "s")],
    "duration": [pa.duration(unit) for unit in ("us", "ns", "s")],
}
_POLARS_TYPES = {
    "real": [pl.Float64, pl.Float32],
    "whole": [pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64],
    "decimal": [pl.Decimal(9, 2)],
    "flag": [pl.Boolean],
    "text": [pl.String, pl.Categorical],
    "ordered": [pl.Enum(ORDER)],
    "date": [pl.Date],
    "zoned": [pl.Datetime(unit, ZONE) for unit in ("us", "ns", "ms")],
    "naive": [pl.Datetime(unit) for unit in ("us", "ns", "ms")],
    "duration": [pl.Duration(unit) for unit in ("us", "ns", "ms")],
}
_ORDERED = pd.CategoricalDtype(ORDER, ordered=True)
_NUMPY_TYPES = {
    "real": ["float64", "float32"],
    "whole": _WIDTHS,
    "decimal": ["float64"],
    "flag": ["bool"],
    "text": ["inferred", "category"],  # object before pandas 3, and str since
    "ordered": [_ORDERED],
    "date": ["datetime64[ns]", "datetime64[s]"],
    "zoned": [pd.DatetimeTZDtype(unit, ZONE) for unit in ("ns", "s")],
    "naive": ["datetime64[ns]", "datetime64[s]"],
    "duration": ["timedelta64[ns]", "timedelta64[s]"],
}
_NULLABLE_TYPES = {
    "real": ["Float64", "Float32"],
    "whole": [name.replace("u", "U").replace("i", "I") for name in _WIDTHS],
    "decimal": ["Float64"],
    "flag": ["boolean"],
    "text": ["string[python]", "string[pyarrow]"],
}
# An object column has no place to declare an order, and its times have no `.dt`.
_OBJECT_TYPES = dict.fromkeys(["real", "whole", "decimal", "flag", "text", "date"], (object,))


def _pandas_column(values, dtype):
    if dtype == "inferred":
        return pd.Series(values)
    if isinstance(dtype, pd.DatetimeTZDtype):
        return pd.Series(pd.to_datetime(values, utc=True)).dt.tz_convert(ZONE).astype(dtype)
    if isinstance(dtype, str) and dtype.lower().startswith("float"):
        values = [None if value is None else float(value) for value in values]
    if None in values and isinstance(dtype, str):  # as pandas itself widens them
        dtype = "float64" if dtype in _WIDTHS else object if dtype == "bool" else dtype
    return pd.Series(values, dtype=dtype)


def _arrow_column(values, kind):
    if not pa.types.is_dictionary(kind):
        return pa.array(values, kind)
    # Unless it is ordered, a dictionary lists its values as they came, and so differs by chunk.
    levels = ORDER if kind.ordered else [one for one in dict.fromkeys(values) if one is not None]
    codes = pa.array([None if one is None else levels.index(one) for one in values], pa.int8())
    return pa.DictionaryArray.from_arrays(
        codes, pa.array(levels, pa.string()), ordered=kind.ordered
    )


def _pieces(values):
    return values[:1], [], values[1:7], values[7:]


def _arrow_chunks(values, kind):
    return pa.chunked_array([_arrow_column(piece, kind) for piece in _pieces(values)], kind)


def _arrow_in_pandas(values, kind):
    return pd.Series(pd.arrays.ArrowExtensionArray(_arrow_chunks(values, kind)))


def _polars_column(values, dtype):
    if getattr(dtype, "time_zone", None):
        in_utc = pl.Series(values, dtype=pl.Datetime(dtype.time_unit, "UTC"))
        return in_utc.dt.convert_time_zone(ZONE)
    return pl.Series(values, dtype=dtype)


def _polars_chunks(values, dtype):
    whole = _polars_column(values, dtype)
    return pl.concat([whole[:1], whole[1:7], whole[7:]], rechunk=False)


def _pandas_frame(columns):
    """Its index neither counts the rows nor tells them apart."""
    frame = pd.DataFrame(columns)
    return frame.set_axis(np.arange(len(frame))[::-1] // 2)


class Store(NamedTuple):
    types: dict
    column: Callable
    frame: Callable


STORES = {
    "numpy": Store(_NUMPY_TYPES, _pandas_column, pd.DataFrame),
    "nullable": Store(_NULLABLE_TYPES, _pandas_column, _pandas_frame),
    "object": Store(_OBJECT_TYPES, _pandas_column, _pandas_frame),
    "arrow in pandas": Store(_ARROW_TYPES, _arrow_in_pandas, _pandas_frame),
    "polars": Store(_POLARS_TYPES, _polars_column, pl.DataFrame),
    "polars chunks": Store(_POLARS_TYPES, _polars_chunks, pl.DataFrame),
    "arrow": Store(_ARROW_TYPES, _arrow_column, pa.table),
    "arrow chunks": Store(_ARROW_TYPES, _arrow_chunks, pa.table),
    "arrow from polars": Store(
        _POLARS_TYPES, _polars_column, lambda columns: pa.table(pl.DataFrame(columns))
    ),
}
if not HAS_POLARS:
    STORES = {name: store for name, store in STORES.items() if "polars" not in name}


def types_of(store, column):
    return STORES[store].types.get(KINDS[column], _NUMPY_TYPES[KINDS[column]])


class Storage(NamedTuple):
    """A kind of frame, and the types of those columns that do not have its first."""

    store: str
    types: dict

    def frame(self, data, names=None):
        store, columns = STORES[self.store], {}
        for name, values in data.items():
            dtype = self.types.get(name, types_of(self.store, name)[0])
            columns[names[name] if names else name] = store.column(values, dtype)
        return store.frame(columns)


PLAIN = Storage("numpy", {})


def draw_storage(rng, columns):
    store = pick(rng, STORES)
    return Storage(store, {name: pick(rng, types_of(store, name)) for name in columns})


# Formulas


def columns_in(template):
    return list(dict.fromkeys(re.findall(r"\{(\w)\}", template)))


class Piece(NamedTuple):
    """An expression. ``needs`` gives the columns that it cannot do without in a row."""

    template: str
    needs: Callable | None = None

    def is_missing(self, row):
        needed = self.needs(row) if self.needs else columns_in(self.template)
        return any(row[name] is None for name in needed)


def _pieces_in(lines):
    return [Piece(text.strip()) for text in re.split("[;\n]", lines.strip())]


def _unless_one_holds(row):
    return "" if (row["z"] or 0) > 0 or (row["x"] or 0) > 5 else "zx"


# A row's value depends on that row alone.
ROW_WISE = [
    *_pieces_in("""
        {x}; np.log({x}); I({x} ** 2); I({x}.between(2, 8)); np.digitize({x}, [3, 6])
        exp10({x} / 9)
        bs({x}, knots=[5], lower_bound=0, upper_bound=10); I({x} * {z}); np.maximum({x}, {z})
        {z}; abs({z}); I({z} > 0); C({z} > 0); I({z}.clip(-1, 1)); np.where({z} > 0, 'up', 'down')
        {k}; C({k}); I({k} * {k}); C({k} * 64); I(-{k}); I({k}.isin([2, 100])); np.sqrt({k})
        C({k}, levels=[127, 100, 10, 2, 1]); C({k} // 10)
        {m}; np.log({m}); I({m} * 1.5); I({m} > 5); I({m} * ({m} == {m}.round(2)))
        {p}; C({p}); I(~{p}); I({p} + {q}); I({p} * {z}); I({p} ^ {q}); np.where({p}, 2, 5); {q}
        {g}; C({g}); C({g}, Sum); C({g}, Treatment('b')); C({g}, levels=['c', 'a', 'b'])
        I({g} == 'a'); I({g} != 'a'); I({g}.isin(['a', 'c'])); I({g}.str.upper())
        {h}; C({h}, Helmert); I({h}.str.len()); np.where({h} == 'é', 1, 0)
        {e}; C({e}); C({e}, Poly); I({e} >= 'mid'); I({e} == 'low'); I({e}.between('mid', 'high'))
        I({e}.cat.codes)
        C({d}); I({d}.dt.day); C({d}.dt.month); I({d} > '2024-01-15')
        I({t}.dt.hour); I({t}.dt.day_of_week >= 5); I({t} > '2024-11-03 01:00-05:00')
        C({t}.dt.hour // 8)
        I({s}.dt.hour); I({s} < '2024-11-02'); I(({s} - {d}).dt.days); I(({s} + {w}).dt.hour)
        C({w}); I({w}.dt.days); I({w}.dt.total_seconds()); I({w} / np.timedelta64(1, 'h'))
    """),
    Piece("I({x}.fillna(0))", lambda row: ""),
    Piece("I({k}.fillna(3))", lambda row: ""),
    Piece("I({m}.fillna(1))", lambda row: ""),
    Piece("I({p}.fillna(False))", lambda row: ""),
    Piece("I({g}.fillna('a'))", lambda row: ""),
    Piece("I({e}.fillna('low') >= 'mid')", lambda row: ""),
    Piece("I({x}.fillna(0) * {z})", lambda row: "z"),
    Piece("I({x}.fillna({z}))", lambda row: "z" if row["x"] is None else ""),
    Piece("np.where({t}.isna(), 0, {t}.dt.hour)", lambda row: ""),
    Piece("np.where({z} > 0, {x}, 0)", lambda row: "zx" if (row["z"] or 0) > 0 else "z"),
    Piece("np.where({p}, {k}, {m})", lambda row: "pk" if row["p"] else "pm"),
    Piece("np.where({g} == 'a', {x}, 1)", lambda row: "gx" if row["g"] == "a" else "g"),
    Piece("I(({z} > 0) | ({x} > 5))", _unless_one_holds),
    Piece("I({p} & {q})", lambda row: "" if False in (row["p"], row["q"]) else "pq"),
    Piece("I({p} | {q})", lambda row: "" if True in (row["p"], row["q"]) else "pq"),
]
# These learn from the rows that are fitted.
LEARNING = _pieces_in("""
    center({x}); scale({x}); poly({x}, 2); bs({x}, df=4, extrapolation='clip'); center(np.log({x}))
    center({z}); scale({z}); I(center({z}) ** 2); I(center({x}) * center({z})); poly({z}, 3)
    center({k}); poly({k}, 2); scale({m}); center({p}); scale({t}.dt.hour)
""")
PIECES = ROW_WISE + LEARNING
_RESPONSES = _pieces_in("{y}; {y}; {y}; np.log({y}); I({y} / 2 - 1)")


def spelled(name, bare):
    return name if bare and name.isidentifier() and not keyword.iskeyword(name) else f"`{name}`"


class Formula(NamedTuple):
    template: str
    pieces: list

    @property
    def columns(self):
        return columns_in(self.template)

    def text(self, names=None, bare=True):
        names = names or {name: name for name in self.columns}
        return self.template.format(**{old: spelled(new, bare) for old, new in names.items()})

    def used(self, data):
        return {name: data[name] for name in self.columns}

    def complete_rows(self, data):
        rows = (dict(zip(data, row, strict=True)) for row in zip(*data.values(), strict=True))
        return [i for i, row in enumerate(rows) if not any(x.is_missing(row) for x in self.pieces)]


def alone(piece):
    return Formula("{y} ~ " + piece.template, [Piece("{y}"), piece])


def draw_formula(rng):
    """No two of its expressions share a column, which keeps most designs at full rank."""
    pieces, count = [], rng.integers(1, 5)
    while len(pieces) < count:
        piece = pick(rng, LEARNING if rng.random() < 0.2 else ROW_WISE)
        if not any({*columns_in(piece.template)} & {*columns_in(x.template)} for x in pieces):
            pieces.append(piece)
    # Only the first two are crossed, so that there are rows for every cell.
    joints = ["", pick(rng, [" + ", " * ", " * ", ":", " / "]), " + ", " + "]
    terms = "".join(joint + piece.template for joint, piece in zip(joints, pieces, strict=False))
    response, ending = pick(rng, _RESPONSES), pick(rng, ["", "", "", " - 1"])
    return Formula(f"{response.template} ~ {terms}{ending}", [response, *pieces])


# Names

NAMES = [
    *"C Q I log np center scale poly bs Sum Treatment abs dt levels df exp10 self".split(),
    *"yield lambda class None True in not if for".split(),
    *"a ab abc a_ a.b n n_0 n__0 _ __ v0 v1 x y g mid index".split(),
    # Python would take each of these pairs for one name.
    *["\u00b5g", "\u03bcg", "\ufb01", "fi", "\u212b", "\u00c5"],
    *"é 体重 x² 🙂".split(),
    *"CD4+ CD4- a:b a*b a~b ~ . - 0 1 2.5 1st % %in% # $ ( ) [ ] { } {x} , = ^a.*$ *".split(),
    *["a b", "a  b", " a", "a ", " ", "it's", 'say "a"', "'a'", "'", '"', "a\\", "\\n", "a\nb"],
    *["np.log(x)", "C(g)", "center(x)", "I(x)", "log()", "np()"],
]
_LETTERS = [*string.punctuation.replace("`", ""), *"abC01  µé"]


def draw_names(rng, columns):
    names = []
    while len(names) < len(columns):
        name = pick(rng, NAMES)
        if (chance := rng.random()) < 0.15:
            name = "".join(rng.choice(_LETTERS, rng.integers(1, 6)))
        elif chance < 0.35 and names:
            name = pick(rng, names) + pick(rng, _LETTERS)
        names += [name] * (name not in names)
    return dict(zip(columns, names, strict=True))


def with_unused(rng, frame, used):
    """With more columns, of any type, anywhere. Names repeat where the library lets them."""
    count = len(frame)
    names = [name for name in draw_names(rng, range(4)).values() if name not in used]
    lists, blobs, nulls = [[1, 2]] * count, [b"\xff"] * count, [None] * count
    anywhere = [lists, blobs, nulls, [{"a": 1}] * count, [np.inf] * count, [dt.time(1)] * count]
    anywhere += [list(range(count)), [f"row {i}" for i in range(count)]]
    if isinstance(frame, pl.DataFrame):
        columns = frame.get_columns()
        for name in names:
            columns.insert(rng.integers(len(columns) + 1), pl.Series(name, pick(rng, anywhere)))
        return pl.DataFrame(columns)
    names += names[:2]
    if isinstance(frame, pa.Table):
        for name in names:
            place = int(rng.integers(frame.num_columns + 1))
            frame = frame.add_column(place, name, pa.array(pick(rng, anywhere)))
        return frame
    only_here = [[1j] * count, [object()] * count, pd.arrays.SparseArray(np.zeros(count))]
    only_here += [pd.period_range("2020", periods=count), pd.interval_range(0, count)]
    frame = frame.copy()
    for name in [*names, 7, None]:
        place = int(rng.integers(frame.shape[1] + 1))
        frame.insert(place, name, pick(rng, anywhere + only_here), allow_duplicates=True)
    return frame


# Nonsense

_CHARACTERS = [*string.punctuation, *KINDS, *"0129CIQ   \t\n\0µ²é\u2028\ud800"]
_WORDS = [
    *KINDS,
    *"+ + + - * : / ** ^ %in% ~ | . , ( ) [ ] { } ` ' 0 1 2 -1 0.5 1e999 1j = == < & @".split(),
    *"C I Q np log center scale poly bs cr lag Sum None True ... () [] '' if else lambda".split(),
]


def _mutated(rng, text):
    tokens = re.findall(r"\w+|\s+|.", text, re.S)
    at, other = rng.integers(len(tokens), size=2)
    match rng.integers(7):
        case 0:
            del tokens[at]
        case 1:
            tokens.insert(at, pick(rng, _CHARACTERS))
        case 2:
            tokens.insert(at, pick(rng, _WORDS))
        case 3:
            tokens[at] = pick(rng, _WORDS)
        case 4:
            tokens[at], tokens[other] = tokens[other], tokens[at]
        case _:  # these keep the syntax, and so reach the evaluation
            places = [i for i, token in enumerate(tokens) if token in KINDS or token.isdigit()]
            tokens[pick(rng, places or [at])] = pick(rng, [*KINDS, "0", "-1", "None", "[]", "'a'"])
    return "".join(tokens)


def draw_mutant(rng):
    text = draw_formula(rng).text()
    for _ in range(pick(rng, [1, 1, 2, 3])):
        text = _mutated(rng, text)
    return text


def draw_characters(rng):
    start = pick(rng, ["", "y ~ ", "y ~ x", "y ~ x + "])
    return start + "".join(pick(rng, _CHARACTERS) for _ in range(rng.integers(6)))


def draw_words(rng):
    words = pick(rng, ["", " "]).join(pick(rng, _WORDS) for _ in range(rng.integers(1, 5)))
    places = ["y ~ {}", "y ~ x {}", "{} ~ x", "y ~ I({})", "y ~ C({})", "y ~ C(g, {})"]
    return pick(rng, [*places, "I({}) ~ x", "y ~ poly(x, {})", "y ~ center({})"]).format(words)
