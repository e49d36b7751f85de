"""The record of absorbed factors."""

import itertools
from typing import Any

import numpy as np

from lmfast.core.moments import Moments
from lmfast.core.numerics import IntArray
from lmfast.data.keys import Keys, count_responses
from lmfast.data.levels import combine, find_levels
from lmfast.results.saving.record import Record, are_names, expect, within
from lmfast.sources.effects import BY_LEVEL, Absorbed, Effects


def write_effects(record: Record, effects: Effects) -> None:
    """All but the plain moments."""
    factors = effects.factors
    record.header["absorbed"] = [{"name": one.name, "parts": [*one.parts]} for one in factors]
    for f, factor in enumerate(factors):
        for name in "groups", *BY_LEVEL, "table":
            record.arrays[f"absorbed_{f}_{name}"] = getattr(factor, name)
        for i, part in enumerate(factor.keys.columns[1:]):
            record.put(f"absorbed_{f}_key_{i}", part)
    record.arrays["absorbed_between"] = effects.between
    for (i, j), labels in effects.components.items():
        record.arrays[f"components_{i}_{j}"], record.arrays[f"components_{j}_{i}"] = labels


def _read_factor(record: Record, f: int, described: dict[str, Any]) -> Absorbed:
    name, parts = described["name"], described["parts"]
    expect(parts and are_names(parts), f"the parts of {name!r} lack distinct names")
    record.axes.pop("l", None)
    groups = record.array(f"absorbed_{f}_groups", np.int64, "l")
    columns = [record.get(f"absorbed_{f}_key_{i}") for i in range(len(parts))]
    shapes = {column.shape if isinstance(column, np.ndarray) else None for column in columns}
    expect(shapes == {groups.shape}, f"the keys of {name!r} do not match its levels")
    by_level = (record.array(f"absorbed_{f}_{part}", np.float64, "yl") for part in BY_LEVEL)
    table = record.array(f"absorbed_{f}_table", np.float64, "ylw")
    return Absorbed._make((name, Keys("key", ("", *parts), (groups, *columns)), *by_level, table))


def _read_labels(record: Record, factors: list[Absorbed], i: int, j: int) -> IntArray:
    record.axes["l"] = (len(factors[i].keys),)
    labels: IntArray = record.array(f"components_{i}_{j}", np.int64, "yl")
    levels = len(factors[i].keys) + len(factors[j].keys)
    expect(within(labels, -1, levels), "its components' labels are out of range")
    return labels


def _check_factor(factor: Absorbed, groups: int) -> None:
    name, nobs, remaining = factor.name, factor.nobs, factor.remaining
    codes = combine([find_levels(column, name) for column in factor.keys.columns])[0]
    expect((np.diff(codes, prepend=-1) > 0).all(), f"the levels of {name!r} are not in order")
    expect(within(factor.groups, 0, groups), f"the levels of {name!r} are not of its groups")
    finite = all(
        np.isfinite(part).all() for part in (nobs, factor.weights, factor.on_one, factor.table)
    )
    expect(finite, f"the effects of {name!r} are not finite")
    expect(
        ((nobs == np.floor(nobs)) & (remaining >= 0) & (remaining <= nobs)).all()
        and np.array_equal(np.sign(factor.weights), np.sign(nobs)),
        f"the levels of {name!r} do not count rows",
    )


def read_effects(record: Record, plain: Moments, keys: Keys | None) -> Effects:
    described = record.field("absorbed", list)
    named = described and are_names([one["name"] for one in described])
    expect(named, "its absorbed factors lack distinct names")
    expect(keys is None or not keys.roll, "a rolling fit cannot have absorbed factors")
    factors = [_read_factor(record, f, one) for f, one in enumerate(described)]

    responses, places = 1 if keys is None else count_responses(keys.responses), None
    if keys is not None and keys.are_pairs:
        places = np.flatnonzero(keys.grid >= 0)
        places = places[keys.grid.ravel()[places].argsort()]
    layers, _, columns = factors[0].table.shape
    expect(
        (layers, columns - plain.predictors) in ((1, responses), (responses, 1)),
        "its absorbed effects do not match its columns",
    )
    components = {
        (i, j): (_read_labels(record, factors, i, j), _read_labels(record, factors, j, i))
        for i, j in itertools.combinations(range(len(factors)), 2)
        if factors[0].nobs.any()
    }
    record.axes["l"] = plain.size, len(factors)
    between = record.array("absorbed_between", np.float64, "l")
    effects = Effects(plain, tuple(factors), components, responses, between, places)
    if not record.pickled:
        for factor in factors:
            _check_factor(factor, effects.groups)
    return effects
