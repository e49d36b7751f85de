"""The file format of saved statistics, which docs/format.md specifies."""

import contextlib
import datetime
import io
import json
import math
import os
import re
import secrets
import shutil
import zipfile
from collections.abc import Iterator, Mapping
from typing import IO, Any, NamedTuple

import numpy as np

from lmfast.errors import require
from lmfast.factor import COUNTS, DROPPED, NOBS, WEIGHT, Factor
from lmfast.inputs.design import Captured, Coding, Design, Imported, Term
from lmfast.inputs.keys import Keys
from lmfast.numerics import AnyArray
from lmfast.runtime import check_memory

FORMAT, VERSION = "lmfast.SufficientStats", 2
_WEIGHTINGS = "", "weights", "freq", "weights and freq"


class Contents(NamedTuple):
    factor: Factor
    design: Design
    weighting: str
    keys: Keys | None


def _encode(value: Any) -> Any:
    """JSON for the values in levels, keys and the state of transforms."""
    if isinstance(value, np.ndarray | np.generic):
        plain = value.astype(np.int64) if value.dtype.kind in "mM" else value
        return {"array": _encode(plain.tolist()), "dtype": value.dtype.str}
    if isinstance(value, Mapping):
        return {"items": [[_encode(key), _encode(item)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        return [_encode(item) for item in value]
    if isinstance(value, Imported) and value.name == "numpy":
        return {"module": "numpy"}
    if isinstance(value, Captured):
        return {"code": None}
    if isinstance(value, datetime.datetime):
        return {"time": value.isoformat()}
    if isinstance(value, datetime.date):
        return {"date": value.isoformat()}
    if value is None or isinstance(value, str | int | float):
        return value
    raise TypeError(
        f"{value!r} cannot be saved without pickle. Use text, numbers or dates as keys."
    )


def _decode(value: Any) -> Any:
    if isinstance(value, list):
        return [_decode(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "array" in value:
        dtype = np.dtype(value["dtype"])
        if dtype.kind == "V":
            raise TypeError("arrays of records cannot be saved")
        # Text takes the width that it needs, since the stated one could be of any size.
        return np.array(_decode(value["array"]), dtype.kind if dtype.kind in "SU" else dtype)[()]
    if "module" in value:
        return Imported("numpy")
    if "code" in value:
        return Captured(None)
    if "time" in value:
        if re.search(r"\.\d{7}", value["time"]):  # datetime would drop the nanoseconds
            return require("pandas", "formula").Timestamp(value["time"])
        return datetime.datetime.fromisoformat(value["time"])
    if "date" in value:
        return datetime.date.fromisoformat(value["date"])
    return {_decode(key): _decode(item) for key, item in value["items"]}


def _describe_coding(coding: Coding) -> dict[str, Any]:
    constants: dict[str, Any] = dict.fromkeys(coding.context, Captured(None))
    for name, value in coding.context.items():
        with contextlib.suppress(TypeError):  # functions are code, which is never saved
            constants[name] = _decode(_encode(value))
    described = coding._replace(context=constants)._asdict()
    return {name: _encode(value) for name, value in described.items() if name != "trusted"}


def _views(factor: Factor) -> dict[str, AnyArray]:
    return {
        "counts": factor.data[:COUNTS].T,
        "mean_high": factor.high,
        "mean_low": factor.low,
        "root": factor.root,
    }


def _arrays(contents: Contents) -> dict[str, AnyArray]:
    factor, design, weighting, keys = contents
    header = {
        "format": FORMAT,
        "version": VERSION,
        "names": design.names,
        "named": design.named,
        "response": design.y_name,
        "intercept": design.intercept,
        "weighting": weighting,
        "shared": factor.shared,
        "terms": design.groups
        and [[term.name, term.columns, sorted(term.factors)] for term in design.groups],
        "coding": design.coding and _describe_coding(design.coding),
        "keys": None,
    }
    arrays = {**_views(factor), "roundoff": design.roundoff}
    if keys is not None:
        for column in keys.columns:
            if column.dtype == object and any(isinstance(key, tuple) for key in column):
                raise TypeError(
                    "Keys that are tuples cannot be saved. Give by= a column for each part."
                )
        objects = [_encode(column) if column.dtype == object else None for column in keys.columns]
        header["keys"] = {"kind": keys.kind, "names": keys.names, "objects": objects}
        arrays |= {
            f"key_{i}": column for i, column in enumerate(keys.columns) if objects[i] is None
        }
    return {"header": np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays}


def write(file: str | os.PathLike[str] | IO[bytes], contents: Contents) -> None:
    arrays: dict[str, Any] = _arrays(contents)
    if not isinstance(file, str | os.PathLike):
        np.savez(file, **arrays)
        return
    target = os.path.realpath(file)
    draft = os.path.join(os.path.dirname(target), f".lmfast-{secrets.token_hex(8)}.tmp")
    try:
        with open(draft, "xb") as stream:
            if os.path.exists(target):
                shutil.copymode(target, draft)
            np.savez(stream, **arrays)
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(draft, target)
    except OSError as error:
        error.filename, error.filename2 = os.fspath(file), None
        raise
    finally:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            os.unlink(draft)


def _expect(holds: object, problem: str) -> None:
    if not holds:
        raise ValueError(problem)


def _is_list_of(kind: type, values: object) -> bool:
    return isinstance(values, list) and all(type(value) is kind for value in values)


def _are_names(values: Any) -> bool:
    return _is_list_of(str, values) and len(set(values)) == len(values)


def _read_terms(described: list[Any], p: int) -> tuple[Term, ...]:
    _expect(_are_names([name for name, _, _ in described]), "its terms lack distinct names")
    for name, columns, factors in described:
        valid = columns and _is_list_of(int, columns) and _are_names(factors)
        _expect(valid, f"its term {name!r} is malformed")
    taken = sorted(j for _, columns, _ in described for j in columns)
    _expect(taken == list(range(p)), "its terms do not match its columns")
    return tuple(
        Term(name, tuple(columns), frozenset(factors)) for name, columns, factors in described
    )


def _read_coding(described: dict[str, Any]) -> Coding:
    coding = Coding(**{name: _decode(value) for name, value in described.items()}, trusted=False)
    mappings = coding.levels, coding.state, coding.context, coding.pooled, coding.types or {}
    _expect(
        isinstance(coding.formula, str)
        and _is_list_of(str, coding.variables)
        and _is_list_of(str, coding.uneven)
        and all(isinstance(mapping, dict) for mapping in mappings)
        and all(np.ndim(levels) == 1 for levels in coding.levels.values()),
        "its formula's coding is malformed",
    )
    return coding


def _floats(arrays: Mapping[str, AnyArray], name: str, shape: tuple[int, ...]) -> AnyArray:
    values = arrays[name]
    _expect(values.dtype.type is np.float64, f"{name!r} holds {values.dtype}, not float64")
    _expect(values.shape == shape, f"{name!r} has the shape {values.shape}, not {shape}")
    _expect(np.isfinite(values).all(), f"{name!r} is not finite")
    return values


def _read_design(header: dict[str, Any], arrays: Mapping[str, AnyArray]) -> Design:
    names, terms, coding = header["names"], header["terms"], header["coding"]
    _expect(_are_names(names), "its columns lack distinct names")
    _expect(isinstance(header["response"], str | None), "its response's name is not text")
    roundoff = _floats(arrays, "roundoff", (len(names),))
    _expect(((roundoff >= 0) & (roundoff < 1)).all(), "'roundoff' is not between 0 and 1")
    return Design(
        tuple(names),
        roundoff.astype(np.float64),
        header["response"],
        header["named"],
        None if terms is None else _read_terms(terms, len(names)),
        header["intercept"],
        None if coding is None else _read_coding(coding),
    )


def _read_factor(arrays: Mapping[str, AnyArray], p: int, shared: bool) -> Factor:
    # Every shape is checked before the factor is allocated: an empty array can claim any size.
    shape = arrays["root"].shape
    _expect(len(shape) == 2 or (len(shape) == 3 and not shared), f"'root' has the shape {shape}")
    *batch, depth, columns = shape
    _expect(columns > p if shared else columns == p + 1, "'root' does not match its columns")
    root, counts = _floats(arrays, "root", shape), _floats(arrays, "counts", (*batch, COUNTS))
    for name in "mean_high", "mean_low":
        _floats(arrays, name, (*batch, columns))
    _expect(
        not np.tril(root, -1).any() if depth == columns else depth < columns and not batch,
        "'root' is not a factor",
    )
    rows, weight = counts[..., [NOBS, DROPPED]], counts[..., WEIGHT]
    _expect(
        ((rows >= 0) & (rows == np.floor(rows))).all()
        and np.array_equal(np.sign(weight), np.sign(counts[..., NOBS])),
        "'counts' does not count rows",
    )

    factor = Factor(p, depth, batch[0] if batch else None, columns - p if shared else None)
    for name, place in _views(factor).items():
        place[...] = arrays[name]
    return factor


def _ascend(columns: list[AnyArray]) -> bool:
    """Whether each key is above the one before, in the first part in which they differ."""
    rises = np.False_
    for column in reversed(columns):
        rises = (column[:-1] < column[1:]) | ((column[:-1] == column[1:]) & rises)
    return bool(rises.all())


def _read_keys(
    described: dict[str, Any] | None, arrays: Mapping[str, AnyArray], factor: Factor
) -> Keys | None:
    if described is None:
        _expect(factor.shape == (), "its members have no keys")
        return None
    kind, names = described["kind"], described["names"]
    columns = [
        arrays[f"key_{i}"].copy() if values is None else _decode(values)
        for i, values in enumerate(described["objects"])
    ]
    _expect(
        factor.shape
        and {np.shape(column) for column in columns} == {factor.shape}
        and all(isinstance(column, np.ndarray) for column in columns),
        "its keys do not match its members",
    )
    _expect(_are_names(names) and len(names) == len(columns), "its keys' names do not match them")
    if kind == "response":
        labelled = len(columns) == 1 and _are_names(columns[0].tolist())
        _expect(labelled, "its responses lack distinct names")
    else:
        _expect(kind == "key" and not factor.shared, f"its keys cannot be of the kind {kind!r}")
        for column in columns:
            present = (column == column).all() and (column.dtype != object or None not in column)
            _expect(present, "one of its keys is missing")
        _expect(_ascend(columns), "its keys are repeated or out of order")
    return Keys(kind, tuple(names), tuple(columns))


def _read_contents(header: dict[str, Any], arrays: Mapping[str, AnyArray]) -> Contents:
    for flag in "named", "intercept", "shared":
        _expect(isinstance(header[flag], bool), f"{flag!r} is neither true nor false")
    _expect(header["weighting"] in _WEIGHTINGS, "its kind of weight is unknown")
    design = _read_design(header, arrays)
    factor = _read_factor(arrays, len(design.names), header["shared"])
    return Contents(factor, design, header["weighting"], _read_keys(header["keys"], arrays, factor))


def _unzip(stream: IO[bytes]) -> dict[str, bytes]:
    """Each member's bytes. zipfile checks a CRC only on reaching the end, as NumPy may never do."""
    stream.seek(0, os.SEEK_END)
    length = stream.tell()
    with zipfile.ZipFile(stream) as archive:
        # No CRC covers the directory, and the sizes in it decide what is allocated.
        entries = archive.infolist()
        _expect(_are_names(archive.namelist()), "a member is repeated")
        _expect(sum(entry.compress_size for entry in entries) <= length, "its sizes are wrong")
        for entry in entries:
            stored = entry.compress_type == zipfile.ZIP_STORED
            _expect(stored or entry.compress_type == zipfile.ZIP_DEFLATED, "unknown compression")
            # Deflate shrinks data by at most 1032 to 1.
            most = entry.compress_size * (1 if stored else 1032)
            _expect(entry.file_size <= most, f"the size of {entry.filename!r} is wrong")
        # The bytes, and the factor that is copied from them.
        check_memory(
            2 * sum(entry.file_size for entry in entries) / 8,
            "The statistics",
            "Load them where there is more.",
        )
        members = {}
        for entry in entries:
            with archive.open(entry) as member:
                members[entry.filename] = member.read(entry.file_size)
        return members


def _view_array(member: bytes, name: str) -> AnyArray:
    """np.load would allocate whatever shape the header claims, before it read any data."""
    stream = io.BytesIO(member)
    _expect(np.lib.format.read_magic(stream) == (1, 0), f"{name!r} is not in .npy format 1.0")
    shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(stream)
    data = memoryview(member)[stream.tell() :]
    _expect(len(data) == math.prod(shape) * dtype.itemsize, f"{name!r} does not match its shape")
    return np.frombuffer(data, dtype).reshape(shape, order="F" if fortran_order else "C")


@contextlib.contextmanager
def _refusing(verdict: str) -> Iterator[None]:
    """zipfile, NumPy and json meet bad bytes with a dozen kinds of exception between them."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise ValueError(f"{verdict}: {cause or type(error).__name__}.") from error


def _read_stream(stream: IO[bytes], name: str) -> Contents:
    with _refusing(f"{name} is truncated, damaged or not an .npz file"):
        members = _unzip(stream)
    with _refusing(f"{name} is not a file of lmfast statistics"):
        _expect("header.npy" in members, "it has no lmfast header")
        header = json.loads(_view_array(members["header.npy"], "header").tobytes())
        _expect(
            isinstance(header, dict) and header.get("format") == FORMAT, "it has no lmfast header"
        )
        version = header["version"]
        _expect(type(version) is int and version > 0, f"{version!r} is not a version")
        if version <= VERSION:
            arrays = {
                file.removesuffix(".npy"): _view_array(member, file)
                for file, member in members.items()
                if file.endswith(".npy")
            }
            return _read_contents(header, arrays)
    raise ValueError(
        f"{name} has format version {version}, which is newer than this lmfast's "
        f"{VERSION}. Upgrade lmfast to read it."
    )


def read(file: str | os.PathLike[str] | IO[bytes]) -> Contents:
    if not isinstance(file, str | os.PathLike):
        return _read_stream(file, "The file")
    with open(file, "rb") as stream:
        return _read_stream(stream, repr(os.fspath(file)))
