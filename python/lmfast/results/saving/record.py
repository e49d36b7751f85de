"""A record: a header of plain values, and named arrays."""

import contextlib
import datetime
import re
from collections.abc import Mapping
from typing import Any, get_args

import numpy as np

from lmfast.core.errors import require
from lmfast.core.numerics import AnyArray
from lmfast.data.coding import Captured, Imported

VERSION = 2

Layout = Mapping[str, str]  # for each of an object's arrays, a letter for each axis
_NOT_FLOATS: dict[str, type] = {
    "size": np.int64,
    "order": np.int64,
    "lags": np.int64,
    "columns": np.bool_,
    "fallback": np.bool_,
}


def check_version(version: int, name: str) -> None:
    if version > VERSION:
        raise ValueError(
            f"{name} has format version {version}, which is newer than this lmfast's {VERSION}. "
            "Upgrade lmfast to read it."
        )


def expect(holds: object, problem: str) -> None:
    if not holds:
        raise ValueError(problem)


def is_list_of(kind: type, values: object) -> bool:
    return isinstance(values, list) and all(type(value) is kind for value in values)


def are_names(values: Any) -> bool:
    return is_list_of(str, values) and len(set(values)) == len(values)


def within(positions: Any, least: int, end: int) -> bool:
    return bool(np.all((least <= positions) & (positions < end)))


class Record:
    """One that is ``pickled`` may hold any Python object, and is trusted. A file's may not."""

    def __init__(self, header: dict[str, Any], arrays: dict[str, AnyArray], pickled: bool) -> None:
        self.header, self.arrays, self.pickled = header, arrays, pickled
        self.axes: dict[str, tuple[int, ...]] = {}

    def field(self, name: str, kind: Any) -> Any:
        value = self.header[name]
        expect(isinstance(value, kind), f"{name!r} is {type(value).__name__}")
        return value

    def choice(self, name: str, choices: Any, optional: bool = False) -> Any:
        """``choices`` is a ``Literal``."""
        value = self.header[name]
        expect(value in get_args(choices) or (optional and value is None), f"{name!r} is unknown")
        return value

    def array(self, name: str, dtype: type, axes: str) -> Any:
        """A copy, or a scalar. Each letter of ``axes`` stands for one length in the record."""
        values, shape = self.arrays[name], list[int]()
        expect(values.dtype.type is dtype, f"{name!r} holds {values.dtype}, not {dtype.__name__}")
        for axis in axes:
            shape += self.axes.setdefault(axis, values.shape[len(shape) :][:1] or (1,))
        expect(values.shape == (*shape,), f"{name!r} has the shape {values.shape}, not {(*shape,)}")
        return np.array(values, dtype, order="K")[()]

    def put_fields(self, part: str, source: object | None, layout: Layout) -> None:
        if source is None:
            return
        for name in layout:
            dtype = _NOT_FLOATS.get(name, np.float64)
            self.arrays[f"{part}_{name}"] = np.asarray(getattr(source, name), dtype)

    def fields(self, part: str, layout: Layout) -> dict[str, Any]:
        return {
            name: self.array(f"{part}_{name}", _NOT_FLOATS.get(name, np.float64), axes)
            for name, axes in layout.items()
        }

    def put(self, name: str, values: Any) -> None:
        """Text, or an array of any type. NumPy can store one of objects only by pickling it."""
        if type(values) is str or (values := np.asarray(values)).dtype == object:
            self.header.setdefault("objects", {})[name] = self.encode(values)
        else:
            self.arrays[name] = values

    def get(self, name: str) -> Any:
        if name in self.arrays:
            return self.arrays[name].copy()[()]
        return self.decode(self.header["objects"][name])

    def encode(self, value: Any) -> Any:
        """JSON for users' values: levels, keys, constants and the state of transforms."""
        if isinstance(value, Captured):
            return {"code": value.pickled if self.pickled else None}
        if isinstance(value, Imported) and (self.pickled or value.name == "numpy"):
            return {"module": value.name}
        if self.pickled:
            return {"object": value}
        if isinstance(value, np.ndarray | np.generic) and value.dtype.char not in "gG":
            if value.dtype == object and any(isinstance(item, tuple) for item in value.flat):
                raise TypeError(
                    "Keys that are tuples cannot be saved. Give by= a column for each part."
                )
            plain = value.astype(np.int64) if value.dtype.kind in "mM" else value
            return {"array": self.encode(plain.tolist()), "dtype": value.dtype.str}
        if isinstance(value, Mapping):
            return {"items": self.encode(list(value.items()))}
        if isinstance(value, list | tuple):
            return [self.encode(item) for item in value]
        if isinstance(value, datetime.datetime):
            return {"time": value.isoformat(), "pandas": type(value) is not datetime.datetime}
        if isinstance(value, datetime.date):
            return {"date": value.isoformat()}
        if value is None or isinstance(value, str | int | float):
            return value
        raise TypeError(
            f"{value!r} cannot be saved without pickle. Use text, numbers or dates as keys."
        )

    def encode_constant(self, value: Any) -> Any:
        if isinstance(value, datetime.timedelta) and not self.pickled:
            value = np.timedelta64(getattr(value, "asm8", value))
        with contextlib.suppress(TypeError):
            return self.encode(value)
        return {"code": None}

    def decode(self, value: Any) -> Any:
        match value:
            case list():
                return [self.decode(item) for item in value]
            case {"object": item} if self.pickled:
                return item
            case {"code": code}:
                return Captured(code if self.pickled else None)
            case {"module": name}:
                return Imported(name if self.pickled else "numpy")
            case {"array": items, "dtype": code}:
                expect((dtype := np.dtype(code)).kind != "V", "arrays of records cannot be saved")
                # Text takes the width that it needs, since the stated one could be of any size.
                return np.array(self.decode(items), dtype.kind if dtype.kind in "SU" else dtype)[()]
            case {"time": text} if value.get("pandas") or re.search(r"\.\d{7}", text):
                return require("pandas", "formula").Timestamp(text)
            case {"time": text}:
                return datetime.datetime.fromisoformat(text)
            case {"date": text}:
                return datetime.date.fromisoformat(text)
            case dict():
                return dict(self.decode(value["items"]))
        return value
