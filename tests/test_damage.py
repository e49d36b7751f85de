"""A damaged file gives the same statistics or a ValueError, and never much of an allocation."""

import contextlib
import datetime
import functools
import io
import json
import tracemalloc
import zipfile

import numpy as np
import pandas as pd
import pytest
from helpers import bytes_of, regression

import lmfast
from lmfast.core import memory

KINDS = "plain", "formula", "grouped", "responses"
READ_BUFFER = zipfile.ZipExtFile.MIN_READ_SIZE  # a member that fits in it is checked by any read


@functools.cache
def saved(kind):
    rng = np.random.default_rng(0)
    X, y = regression(rng, 400, 60)
    frame = pd.DataFrame({"x": X[:, 0], "y": y, "g": [f"g{i % 40}" for i in range(400)]})
    keys = frame["g"], np.arange(400) % 3
    return bytes_of(
        {
            "plain": lambda: lmfast.accumulate(X, y),
            "formula": lambda: lmfast.accumulate("y ~ poly(x, 2) + g", data=frame),
            "grouped": lambda: lmfast.accumulate(X[:, :2], y, by=keys, weights=1 + y**2),
            "responses": lambda: lmfast.accumulate(X[:, :2], rng.standard_normal((400, 600))),
        }[kind]()
    )


def contents(file):
    """Everything that was loaded, in a form that == compares to the bit."""
    return members_of(bytes_of(lmfast.load(io.BytesIO(file))))


def members_of(file):
    with zipfile.ZipFile(io.BytesIO(file)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", compression) as archive:
        for name, member in members:
            archive.writestr(name, member)
    return file.getvalue()


def flipped(file, *bits):
    damaged = bytearray(file)
    for bit in bits:
        damaged[bit // 8] ^= 1 << bit % 8
    return bytes(damaged)


def spans(file):
    """Where each member's bytes lie."""
    members = members_of(file)
    start, found = 0, {}
    for name, member in members.items():
        start = file.index(member, start)
        found[name] = range(start, start := start + len(member))
    return found


@contextlib.contextmanager
def little_memory():
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def refused(file, match):
    with pytest.raises(ValueError, match=match) as caught:
        lmfast.load(io.BytesIO(file))
    assert type(caught.value) is ValueError


@pytest.mark.parametrize("kind", KINDS)
def test_a_flipped_bit_in_a_member_is_refused(rng, kind):
    file = saved(kind)
    places = spans(file)
    root = places["root.npy"]
    assert len(root) > 2 * READ_BUFFER
    bits = list(range(8 * root.start, 8 * root[128]))  # all of its .npy header
    for span in places.values():
        bits += [8 * span.start, 8 * span.stop - 1, *rng.integers(span.start, span.stop, 40) * 8]
    for bit in bits:
        refused(flipped(file, bit), "damaged.*CRC")


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("kind", KINDS)
def test_a_flipped_bit_elsewhere_is_refused_or_harmless(rng, kind, compression):
    file = saved(kind)
    expected = contents(file)
    if compression == zipfile.ZIP_STORED:
        inside = np.concatenate([*spans(file).values()])
        places = np.setdiff1d(np.arange(len(file)), inside)
    else:
        file = zipped(members_of(file).items(), compression)
        assert contents(file) == expected
        places = np.r_[rng.integers(len(file), size=100), len(file) - 150 : len(file)]
    refusals = 0
    for bit in 8 * places + rng.integers(8, size=len(places)):
        try:
            assert contents(flipped(file, bit)) == expected
        except ValueError:
            refusals += 1
    assert refusals > len(places) / 4


def test_wrong_sizes_in_the_directory_allocate_nothing(tmp_path):
    file, path = saved("plain"), tmp_path / "s.npz"
    entry = file.rindex(b"PK\x01\x02")
    packed, unpacked, method = (8 * (entry + offset) for offset in (20, 24, 10))
    for bits in [unpacked + 30], [packed + 30, unpacked + 30], [method + 3, unpacked + 30]:
        path.write_bytes(flipped(file, *bits))  # unlike BytesIO, a file allocates before it reads
        with little_memory(), pytest.raises(ValueError, match=r"damaged.*size"):
            lmfast.load(path)


@pytest.mark.parametrize("kind", KINDS)
def test_lost_bytes_are_refused(rng, kind):
    file = saved(kind)
    for cut in [*range(40), *rng.integers(len(file), size=100), *range(-100, 0)]:
        refused(file[:cut], "truncated")
    for start in rng.integers(100, len(file) - 1000, size=30):
        refused(file[:start] + file[start + 512 :], "damaged")
        refused(file[:start] + rng.bytes(512) + file[start + 512 :], "damaged")


@pytest.mark.parametrize("kind", KINDS)
def test_every_member_is_needed_once(kind):
    members = list(members_of(saved(kind)).items())
    for i in range(len(members)):
        refused(zipped(members[:i] + members[i + 1 :]), "it lacks|no lmfast header")
    with pytest.warns(UserWarning, match="Duplicate"):
        refused(zipped([*members, members[1]]), "repeated")


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def claiming(shape, descr="<f8"):
    """A member that is only a header."""
    header = {"descr": descr, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), header)
    return file.getvalue()


def edited(kind, place, change):
    """With one array, or one field of the header, replaced by a value or a function of itself."""
    members = members_of(saved(kind))
    arrays = {name: np.load(io.BytesIO(member)) for name, member in members.items()}
    if (name := f"{place}.npy") in arrays:
        new = change(arrays[name]) if callable(change) else change
        return zipped((members | {name: new if isinstance(new, bytes) else npy(new)}).items())
    header = parent = json.loads(arrays["header.npy"].tobytes())
    *path, field = place.split(".")
    for step in path:
        parent = parent[step]
    parent[field] = change(parent[field]) if callable(change) else change
    text = np.frombuffer(json.dumps(header).encode(), np.uint8)
    return zipped((members | {"header.npy": npy(text)}).items())


def repeating_first(values):
    return [values[0], *values[:-1]]


def in_objects(change):
    return lambda parts: [parts[0] | {"array": change(parts[0]["array"])}, *parts[1:]]


INCONSISTENT = [
    ("plain", "root", claiming((10**5, 10**5)), "does not match its shape"),
    ("plain", "root", claiming((10**9, 0, 61)), "'counts' has the shape"),
    ("responses", "root", claiming((0, 10**9)), "'mean_high' has the shape"),
    ("plain", "root", claiming((61, 61)).replace(b"}", b"("), "not a file"),
    ("plain", "root", lambda root: npy(root) + b"more", "does not match its shape"),
    ("plain", "root", lambda root: root.astype(object), "does not match its shape"),
    ("plain", "root", lambda root: root.astype(np.float32), "not float64"),
    ("plain", "root", lambda root: root + 0j, "not float64"),
    ("plain", "root", np.transpose, "not a triangle"),
    ("plain", "root", np.ravel, "has the shape"),
    ("plain", "root", lambda root: root[:, :-1], "does not match its columns"),
    ("grouped", "root", lambda root: root[:, :-1], "not a triangle"),
    ("grouped", "root", lambda root: root[None], "has the shape"),
    ("plain", "mean_high", lambda mean: mean[:1], "has the shape"),
    ("plain", "mean_low", lambda mean: mean * np.nan, "not finite"),
    ("plain", "counts", lambda counts: counts.astype(int), "not float64"),
    ("plain", "counts", np.negative, "does not count rows"),
    ("plain", "counts", np.array([400.5, 0, 400.5, 0, 0]), "does not count rows"),
    ("plain", "counts", np.array([400.0, 0, 0, 0, 0]), "does not count rows"),
    ("plain", "roundoff", np.ones(60), "between 0 and 1"),
    ("plain", "roundoff", np.zeros(60, bool), "not float64"),
    ("plain", "header", np.frombuffer(b"[" * 100_000, np.uint8), "not a file"),
    ("plain", "header", np.frombuffer(b"[]", np.uint8), "no lmfast header"),
    ("plain", "version", 0, "not a version"),
    ("plain", "version", "1", "not a version"),
    ("plain", "names", repeating_first, "distinct names"),
    ("plain", "names", list(range(60)), "distinct names"),
    ("plain", "response", ["y"], "'response' is list"),
    ("plain", "intercept", "false", "'intercept' is str"),
    ("plain", "weighting", "other", "kind of weight"),
    ("plain", "shared", True, "no keys"),
    ("grouped", "shared", True, "has the shape"),
    ("responses", "shared", False, "does not match its columns"),
    ("formula", "terms", lambda terms: terms[1:], "do not match its columns"),
    ("formula", "terms", lambda terms: [*terms, ["none", [], []]], "malformed"),
    ("formula", "terms", lambda terms: [["g", *term[1:]] for term in terms], "distinct names"),
    ("formula", "coding.formula", 1, "malformed"),
    ("formula", "coding.levels", [], "malformed"),
    ("formula", "coding.levels", {"items": [["g", "abc"]]}, "malformed"),
    ("formula", "coding.state", {"array": 0, "dtype": "(10000,10000)f8"}, "records"),
    ("formula", "coding.state", {"array": ["a"] * 9, "dtype": "<U100000000"}, "malformed"),
    ("plain", "keys", {"kind": "key", "names": ["k"], "objects": [1]}, "match its members"),
    ("grouped", "keys", None, "no keys"),
    ("grouped", "keys.kind", "column", "kind 'column'"),
    ("grouped", "keys.kind", "response", "distinct names"),
    ("responses", "keys.kind", "key", "kind 'key'"),
    ("grouped", "keys.names", ["g"], "names do not match"),
    ("grouped", "keys.names", ["g", "g"], "names do not match"),
    ("grouped", "keys.objects", [], "match its members"),
    ("grouped", "keys.objects", lambda parts: [parts[0]["array"], None], "match its members"),
    ("grouped", "keys.objects", in_objects(lambda keys: [None, *keys[1:]]), "missing"),
    ("grouped", "keys.objects", in_objects(lambda keys: [1, *keys[1:]]), "not a file"),
    ("grouped", "keys.objects", in_objects(lambda keys: keys[:1] * len(keys)), "repeated"),
    ("responses", "keys.objects", in_objects(repeating_first), "distinct names"),
    ("grouped", "key_1", lambda keys: keys[1:], "match its members"),
    ("grouped", "key_1", lambda keys: keys[:, None], "match its members"),
    ("grouped", "key_1", np.zeros_like, "repeated"),
    ("grouped", "key_1", lambda keys: np.where(keys, keys, np.nan), "missing"),
]


@pytest.mark.parametrize(
    ("kind", "place", "change", "cause"),
    INCONSISTENT,
    ids=[f"{kind} {place}" for kind, place, _, _ in INCONSISTENT],
)
def test_an_inconsistent_file_is_refused(kind, place, change, cause):
    file = edited(kind, place, change)
    with little_memory():
        refused(file, cause)


@pytest.mark.parametrize(
    "change", [np.asfortranarray, np.ascontiguousarray, lambda a: a.astype(">f8")]
)
def test_layout_and_byte_order_do_not_matter(change):
    assert contents(edited("grouped", "root", change)) == contents(saved("grouped"))


def test_a_file_that_is_too_large_is_not_called_damaged(rng, monkeypatch):
    file = bytes_of(lmfast.accumulate(*regression(rng, 400, 300)))
    monkeypatch.setattr(memory, "memory_limit", lambda: 1e6)
    with pytest.raises(lmfast.TooLargeError):
        lmfast.load(io.BytesIO(file))


@pytest.mark.parametrize(
    "keys",
    [
        np.array([True, False]),
        np.array([2.5, -np.inf]),
        np.array([b"b", b"a"]),
        np.array([10**30, 1], object),
        np.array([2, 1], "m8[s]"),
        np.array([datetime.date(2024, 2, 1), datetime.date(2024, 1, 1)]),
        pd.Series(pd.Categorical(["z", "a"], ["z", "a"], ordered=True)),
        pd.Series(pd.to_datetime([2, 1], unit="ns", utc=True)),
    ],
)
def test_keys_of_every_kind_come_back(keys):
    stats = lmfast.accumulate([1.0, 2], [3.0, 4], by=keys)
    loaded = lmfast.load(io.BytesIO(bytes_of(stats)))
    assert list(loaded.keys) == list(stats.keys)
    assert loaded.get(keys[0]).mean_y == 3


def test_keys_that_would_not_come_back_are_not_saved():
    stats = lmfast.accumulate([1.0, 2], [3.0, 4], by=pd.Series([(1, 2), (3, 4)]))
    with pytest.raises(TypeError, match="tuples"):
        bytes_of(stats)
