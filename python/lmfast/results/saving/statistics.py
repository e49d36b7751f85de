"""The records of a design, of keys, and of sufficient statistics."""

from typing import Any

import numpy as np

from lmfast.core.moments import ABSORBED, COUNTS, DROPPED, NOBS, WEIGHT, Moments
from lmfast.core.numerics import AnyArray
from lmfast.data.coding import Coding
from lmfast.data.design import Design, Term
from lmfast.data.keys import Keys
from lmfast.results.saving.effects import read_effects, write_effects
from lmfast.results.saving.record import Record, are_names, expect, is_list_of
from lmfast.results.saving.timeline import read_timeline, write_timeline
from lmfast.results.stats import SufficientStats
from lmfast.sources.effects import Effects
from lmfast.sources.summary import Summary

_WEIGHTINGS = "", "weights", "freq", "weights and freq"
_MOMENTS = "counts", "mean_high", "mean_low", "root"


def _described(record: Record, coding: Coding) -> dict[str, Any]:
    parts = coding._replace(variables=list(coding.variables), uneven=list(coding.uneven))._asdict()
    if not record.pickled:
        del parts["trusted"]
    described = {name: record.encode(part) for name, part in parts.items() if name != "context"}
    constants = [[name, record.encode_constant(x)] for name, x in coding.context.items()]
    return described | {"context": {"items": constants}}


def _read_coding(record: Record, described: dict[str, Any]) -> Coding:
    coding = Coding(**{name: record.decode(value) for name, value in described.items()})
    mappings = coding.levels, coding.state, coding.context, coding.pooled, coding.types or {}
    expect(
        isinstance(coding.formula, str)
        and is_list_of(str, coding.variables)
        and is_list_of(str, coding.uneven)
        and all(isinstance(mapping, dict) for mapping in mappings)
        and all(np.ndim(levels) == 1 for levels in coding.levels.values()),
        "its formula's coding is malformed",
    )
    trusted = record.pickled and coding.trusted
    return coding._replace(variables=tuple(coding.variables), trusted=trusted)


def _read_terms(described: list[Any], p: int) -> tuple[Term, ...]:
    expect(are_names([name for name, _, _ in described]), "its terms lack distinct names")
    for name, columns, factors in described:
        valid = columns and is_list_of(int, columns) and are_names(factors)
        expect(valid, f"its term {name!r} is malformed")
    taken = sorted(j for _, columns, _ in described for j in columns)
    expect(taken == list(range(p)), "its terms do not match its columns")
    return tuple(Term(name, tuple(columns), frozenset(of)) for name, columns, of in described)


def write_design(record: Record, design: Design) -> None:
    terms = [[name, [*map(int, columns)], sorted(of)] for name, columns, of in design.groups or ()]
    record.arrays["roundoff"] = design.roundoff
    record.header |= {
        "names": [*map(str, design.names)],
        "named": design.named,
        "response": design.y_name,
        "intercept": bool(design.intercept),
        "terms": None if design.groups is None else terms,
        "coding": design.coding and _described(record, design.coding),
    }
    if design.partial_terms:
        record.header["partial_terms"] = list(design.partial_terms)


def read_design(record: Record) -> Design:
    names, terms, coding = (record.header[name] for name in ("names", "terms", "coding"))
    expect(are_names(names), "its columns lack distinct names")
    record.axes["p"] = (len(names),)
    roundoff = record.array("roundoff", np.float64, "p")
    expect(((roundoff >= 0) & (roundoff < 1)).all(), "'roundoff' is not between 0 and 1")
    partial = record.header.get("partial_terms", [])
    expect(are_names(partial), "'partial_terms' is not names")
    return Design(
        tuple(names),
        roundoff,
        record.field("response", str | None),
        record.field("named", bool),
        None if terms is None else _read_terms(terms, len(names)),
        record.field("intercept", bool),
        None if coding is None else _read_coding(record, coding),
        tuple(partial),
    )


def write_keys(record: Record, keys: Keys | None) -> None:
    record.header["keys"] = None
    if keys is not None:
        objects = [record.encode(part) if part.dtype == object else None for part in keys.columns]
        record.header["keys"] = {"kind": keys.kind, "names": list(keys.names), "objects": objects}
        record.arrays |= {f"key_{i}": x for i, x in enumerate(keys.columns) if objects[i] is None}
        if keys.timeline is not None:
            write_timeline(record, keys.timeline)


def _check_keys(kind: str, names: list[str], columns: list[AnyArray]) -> None:
    expect(are_names(names) and len(names) == len(columns), "its keys' names do not match them")
    if kind == "response":
        labelled = len(columns) == 1 and are_names(columns[0].tolist())
        expect(labelled, "its responses lack distinct names")
        return
    keys = Keys(kind, tuple(names), tuple(columns))
    expect(kind in ("key", "row") or keys.are_pairs, f"its keys cannot be of the kind {kind!r}")
    for column in columns:
        present = (column == column).all() and (column.dtype != object or None not in column)
        expect(present, "one of its keys is missing")
    if keys.are_pairs:
        paired = len(columns) > 1 and is_list_of(str, columns[-1].tolist())
        expect(paired, "its keys do not end in a response")
    expect(keys.are_distinct(), "its keys are repeated")


def write_label(record: Record, label: tuple[str, ...]) -> None:
    if label:
        record.header["member"] = list(label)


def read_label(record: Record) -> tuple[str, ...]:
    label = record.header.get("member", [])
    expect(is_list_of(str, label), "'member' is not text")
    return tuple(label)


def read_keys(record: Record) -> Keys | None:
    """They settle the batch axis, ``b``."""
    if (described := record.header["keys"]) is None:
        expect(not record.axes.setdefault("b", ()), "its members have no keys")
        return None
    columns = [
        record.arrays[f"key_{i}"].copy() if values is None else record.decode(values)
        for i, values in enumerate(described["objects"])
    ]
    shape = record.axes.setdefault("b", np.shape(columns[0]) if columns else ())
    shapes = {column.shape if isinstance(column, np.ndarray) else None for column in columns}
    expect(len(shape) == 1 and shapes == {shape}, "its keys do not match its members")
    if not record.pickled:
        _check_keys(described["kind"], described["names"], columns)
    timeline = read_timeline(record, columns[0]) if "timeline" in record.header else None
    return Keys(described["kind"], tuple(described["names"]), tuple(columns), timeline)


def _views(moments: Moments) -> dict[str, AnyArray]:
    parts = moments.data[:COUNTS].T, moments.high, moments.low, moments.root
    return dict(zip(_MOMENTS, parts, strict=True))


def _check_moments(arrays: dict[str, AnyArray], p: int, shared: bool) -> None:
    """Before the moments are allocated, since an empty array can claim any size."""
    shape = arrays["root"].shape
    expect(len(shape) == 2 or (len(shape) == 3 and not shared), f"'root' has the shape {shape}")
    *batch, depth, columns = shape
    expect(columns > p if shared else columns == p + 1, "'root' does not match its columns")
    means = *batch, columns
    due = {"root": shape, "counts": (*batch, COUNTS), "mean_high": means, "mean_low": means}
    for name, shape in due.items():
        values = arrays[name]
        expect(values.dtype.type is np.float64, f"{name!r} holds {values.dtype}, not float64")
        expect(values.shape == shape, f"{name!r} has the shape {values.shape}, not {shape}")
        expect(np.isfinite(values).all(), f"{name!r} is not finite")
    is_triangle = depth == columns and not np.tril(arrays["root"], -1).any()
    is_wide = depth < columns and not batch
    expect(is_triangle or is_wide, "'root' is not a triangle")
    rows, weight = arrays["counts"][..., [NOBS, DROPPED]], arrays["counts"][..., WEIGHT]
    expect(
        ((rows >= 0) & (rows == np.floor(rows))).all()
        and np.array_equal(np.sign(weight), np.sign(rows[..., 0])),
        "'counts' does not count rows",
    )


def read_threads(record: Record, name: str) -> int | None:
    threads: int | None = record.header.get(name)
    expect(threads is None or (type(threads) is int and threads > 0), f"{name!r} is not a count")
    return threads


def _write_moments(record: Record, moments: Moments, prefix: str = "") -> None:
    record.header[f"{prefix}shared"] = moments.shared
    record.arrays |= {prefix + name: values for name, values in _views(moments).items()}
    if moments.effective is not None:
        record.arrays["effective_nobs"] = np.asarray(moments.effective)


def _read_moments(record: Record, p: int, prefix: str = "") -> Moments:
    shared = record.field(f"{prefix}shared", bool)
    arrays = {name: record.arrays[prefix + name] for name in _MOMENTS}
    if not record.pickled:
        _check_moments(arrays, p, shared)
    *batch, depth, columns = arrays["root"].shape
    members, responses = batch[0] if batch else None, columns - p if shared else None
    moments = Moments(p, depth, members, responses, read_threads(record, "threads"))
    for name, place in _views(moments).items():
        place[...] = arrays[name]
    return moments


def _read_absorbed(record: Record, moments: Moments, keys: Keys | None) -> Effects | None:
    ranks, nobs = moments.count(ABSORBED), moments.count(NOBS)
    if "absorbed" not in record.header:
        expect(not np.any(ranks), "it counts absorbed effects, but has none")
        return None
    plain = _read_moments(record, moments.predictors, "plain_")
    expect(np.array_equal(plain.count(NOBS), nobs), "'plain_counts' does not match 'counts'")
    effects = read_effects(record, plain, keys)
    if not record.pickled:
        for factor in effects.factors:
            counted = np.array_equal(effects.sum_by_member(factor, factor.nobs), nobs)
            expect(counted, f"the levels of {factor.name!r} do not count its rows")
        expect(np.array_equal(effects.rank(), ranks), "its absorbed effects have another rank")
    return effects


def write_statistics(record: Record, stats: SufficientStats) -> None:
    moments = stats._moments
    write_design(record, stats._design)
    write_keys(record, stats._keys)
    write_label(record, stats._label)
    record.header["weighting"] = stats._weighting
    record.header["threads"] = moments.threads and int(moments.threads)
    _write_moments(record, moments)
    if stats._effects is not None:
        _write_moments(record, stats._plain, "plain_")
        write_effects(record, stats._effects)


def read_statistics(record: Record, base: None) -> SufficientStats:
    expect(record.header["weighting"] in _WEIGHTINGS, "its kind of weight is unknown")
    design = read_design(record)
    if record.header["version"] == 1:  # which had no count of absorbed effects
        counts = record.arrays["counts"]
        record.arrays["counts"] = np.concatenate([counts, np.zeros_like(counts[..., :1])], -1)
    moments = _read_moments(record, len(design.names))
    record.axes["b"] = moments.shape
    if "effective_nobs" in record.arrays:
        effective = moments.effective = record.array("effective_nobs", np.float64, "b")
        nobs = moments.count(NOBS)
        possible = (np.sign(nobs) <= effective) & (effective <= nobs)
        expect(possible.all() and not moments.shared, "'effective_nobs' does not match 'counts'")
    keys = record.header["keys"]
    if moments.shared and keys is not None:
        expect(keys["kind"] == "response", f"its keys cannot be of the kind {keys['kind']!r}")
    keys = read_keys(record)
    effects = _read_absorbed(record, moments, keys)
    summary = Summary(moments, design, record.header["weighting"], keys, effects)
    return SufficientStats(summary, read_label(record))
