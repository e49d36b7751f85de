"""A record as an ``.npz`` file, which is written whole or not at all, and read with suspicion."""

import contextlib
import io
import json
import math
import os
import secrets
import shutil
import zipfile
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np

from lmfast.core.memory import check_memory
from lmfast.core.numerics import AnyArray
from lmfast.report.saved import File
from lmfast.results.saving.record import Record, are_names, check_version, expect


def write(file: File, record: Record) -> None:
    header = np.frombuffer(json.dumps(record.header).encode(), np.uint8)
    arrays: dict[str, Any] = {"header": header, **record.arrays}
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


def _unzip(stream: IO[bytes]) -> dict[str, bytes]:
    """Each member's bytes. zipfile checks a CRC only on reaching the end, as NumPy may never do."""
    stream.seek(0, os.SEEK_END)
    length = stream.tell()
    with zipfile.ZipFile(stream) as archive:
        # No CRC covers the directory, and the sizes in it decide what is allocated.
        entries = archive.infolist()
        expect(are_names(archive.namelist()), "a member is repeated")
        expect(sum(entry.compress_size for entry in entries) <= length, "its sizes are wrong")
        for entry in entries:
            stored = entry.compress_type == zipfile.ZIP_STORED
            expect(stored or entry.compress_type == zipfile.ZIP_DEFLATED, "unknown compression")
            # Deflate shrinks data by at most 1032 to 1.
            most = entry.compress_size * (1 if stored else 1032)
            expect(entry.file_size <= most, f"the size of {entry.filename!r} is wrong")
        # The bytes, and the arrays that are copied from them.
        check_memory(
            2 * sum(entry.file_size for entry in entries) / 8,
            "The file's contents",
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
    expect(np.lib.format.read_magic(stream) == (1, 0), f"{name!r} is not in .npy format 1.0")
    shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(stream)
    data = memoryview(member)[stream.tell() :]
    expect(len(data) == math.prod(shape) * dtype.itemsize, f"{name!r} does not match its shape")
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


def _read_stream(stream: IO[bytes], name: str, build: Callable[[Record], Any]) -> Any:
    with _refusing(f"{name} is truncated, damaged or not an .npz file"):
        members = _unzip(stream)
    foreign = f"{name} is not a file of lmfast statistics or results"
    with _refusing(foreign):
        expect("header.npy" in members, "it has no lmfast header")
        header = json.loads(_view_array(members.pop("header.npy"), "header").tobytes())
        ours = isinstance(header, dict) and str(header.get("format")).startswith("lmfast.")
        expect(ours, "it has no lmfast header")
        version = header["version"]
        expect(type(version) is int and version > 0, f"{version!r} is not a version")
    check_version(version, name)
    with _refusing(foreign):
        arrays = {
            file.removesuffix(".npy"): _view_array(member, file)
            for file, member in members.items()
            if file.endswith(".npy")
        }
        return build(Record(header, arrays, pickled=False))


def read(file: File, build: Callable[[Record], Any]) -> Any:
    """What ``build`` makes of the file's record. Whatever it objects to is a ValueError."""
    if not isinstance(file, str | os.PathLike):
        return _read_stream(file, "The file", build)
    with open(file, "rb") as stream:
        return _read_stream(stream, repr(os.fspath(file)), build)
