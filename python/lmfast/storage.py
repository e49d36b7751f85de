"""The file format of saved statistics, which docs/format.md specifies."""

import contextlib
import datetime
import json
import os
import secrets
import shutil
import zipfile
import zlib
from collections.abc import Mapping
from typing import IO, Any, NamedTuple

import numpy as np

from lmfast.factor import COUNTS, Factor
from lmfast.inputs.design import Coding, Design, Imported, Term
from lmfast.inputs.keys import Keys
from lmfast.numerics import AnyArray, doubles

FORMAT, VERSION = "lmfast.SufficientStats", 1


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
        return np.array(_decode(value["array"]), dtype=value["dtype"])[()]
    if "module" in value:
        return Imported("numpy")
    if "time" in value:
        return datetime.datetime.fromisoformat(value["time"])
    if "date" in value:
        return datetime.date.fromisoformat(value["date"])
    return {_decode(key): _decode(item) for key, item in value["items"]}


def _describe_coding(coding: Coding) -> dict[str, Any]:
    constants = {}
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


def _read_design(header: dict[str, Any], roundoff: AnyArray) -> Design:
    names = tuple(map(str, header["names"]))
    groups = coding = None
    if header["terms"] is not None:
        groups = tuple(
            Term(name, tuple(map(int, columns)), frozenset(factors))
            for name, columns, factors in header["terms"]
        )
        if sorted(j for term in groups for j in term.columns) != list(range(len(names))):
            raise ValueError("its terms do not match its columns")
    if header["coding"] is not None:
        coding = Coding(
            **{name: _decode(value) for name, value in header["coding"].items()}, trusted=False
        )
    if roundoff.shape != (len(names),) or not ((roundoff >= 0) & (roundoff < 1)).all():
        raise ValueError("its roundoff does not match its columns")
    return Design(
        names,
        doubles(roundoff),
        header["response"],
        bool(header["named"]),
        groups,
        bool(header["intercept"]),
        coding,
    )


def _read_keys(described: dict[str, Any] | None, arrays: Mapping[str, AnyArray]) -> Keys | None:
    if described is None:
        return None
    columns = [
        arrays[f"key_{i}"] if values is None else _decode(values)
        for i, values in enumerate(described["objects"])
    ]
    return Keys(described["kind"], tuple(described["names"]), tuple(columns))


def _read_factor(arrays: Mapping[str, AnyArray], p: int, shared: bool) -> Factor:
    root = arrays["root"]
    *batch, depth, columns = root.shape
    factor = Factor(p, depth, batch[0] if batch else None, columns - p if shared else None)
    for name, place in _views(factor).items():
        values = root if name == "root" else arrays[name]
        if values.shape != place.shape or not np.isfinite(values).all():
            raise ValueError(f"'{name}' has the wrong shape, or is not finite")
        place[...] = values
    square = depth == columns and not np.tril(root, -1).any()
    if (
        columns <= p
        or (factor.data[: COUNTS - 1] < 0).any()
        or not (square or (depth < columns and not batch))
        or (shared and batch)
    ):
        raise ValueError("it does not hold a factor")
    return factor


def _read_contents(header: dict[str, Any], arrays: Mapping[str, AnyArray]) -> Contents:
    design = _read_design(header, arrays["roundoff"])
    factor = _read_factor(arrays, len(design.names), header["shared"])
    keys = _read_keys(header["keys"], arrays)
    key_shapes = {()} if keys is None else {column.shape for column in keys.columns}
    if key_shapes != {factor.shape}:
        raise ValueError("its keys do not match its members")
    return Contents(factor, design, header["weighting"], keys)


def _read_stream(stream: IO[bytes], name: str) -> Contents:
    try:
        with np.lib.npyio.NpzFile(stream, allow_pickle=False) as arrays:
            header = json.loads(arrays["header"].tobytes()) if "header" in arrays else {}
            if header.get("format") != FORMAT:
                raise ValueError("it has no lmfast header")
            if header["version"] <= VERSION:
                return _read_contents(header, arrays)
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError) as error:
        raise ValueError(f"{name} is truncated, damaged or not an .npz file ({error}).") from error
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise ValueError(f"{name} is not a file of lmfast statistics: {error}.") from error
    raise ValueError(
        f"{name} has format version {header['version']}, which is newer than this lmfast's "
        f"{VERSION}. Upgrade lmfast to read it."
    )


def read(file: str | os.PathLike[str] | IO[bytes]) -> Contents:
    if not isinstance(file, str | os.PathLike):
        return _read_stream(file, "The file")
    with open(file, "rb") as stream:
        return _read_stream(stream, repr(os.fspath(file)))
