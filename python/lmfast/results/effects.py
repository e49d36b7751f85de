"""The table of an absorbed factor's effects."""

import numpy as np

from lmfast.core.errors import check_choice, listed
from lmfast.core.numerics import AnyArray, FloatArray
from lmfast.core.problem import blank
from lmfast.data.cells import ranges
from lmfast.data.design import labels
from lmfast.report.table import Table
from lmfast.results.base import counted
from lmfast.results.stats import SufficientStats
from lmfast.results.tabulating import stacked
from lmfast.sources.effects import LEAST_MISFIT, Effects


def _conventions(effects: Effects) -> list[str]:
    """What was chosen, where the rows do not decide."""
    first, *others = effects.factors
    notes = [f"The effects of {first.name} include the intercept."]
    spent = effects.count_levels(first)
    linked = others if effects.components else []  # with no rows there are no components
    for j, factor in enumerate(linked, 1):
        sets = effects.count_components(0, j)
        spent = spent + effects.count_levels(factor) - sets
        if np.all(sets <= 1):
            notes.append(f"The first level of {factor.name} has the effect 0.")
        else:
            up_to = "up to " if np.ndim(sets) else ""
            notes.append(
                f"The levels of {first.name} and {factor.name} fall into {up_to}"
                f"{np.max(sets):,.0f} sets that no row links. The first level of {factor.name} in "
                "each has the effect 0, and effects in different sets cannot be compared."
            )
    if np.any(spent > effects.rank()):
        notes.append(
            "More is not identified, since the later factors overlap: these effects are one of "
            "many sets that fit equally well."
        )
    elif len(others) > 1:
        notes.append("With three factors or more, more than this may not be identified.")
    return notes


def effects_table(
    stats: SufficientStats, name: str | None, slopes: FloatArray, aliased: bool
) -> Table:
    """In the models with these slopes, of which some may have left out ``aliased`` columns."""
    if (effects := stats._effects) is None:
        raise ValueError(
            'The model absorbs no factor. Name some after a |, as in "y ~ x | firm", or in absorb=.'
        )
    names = effects.names
    if name is None and len(names) > 1:
        raise ValueError(f"Name the factor whose effects you want: one of {listed(names)}.")
    name = names[0] if name is None else name
    check_choice("factor", name, names)
    f = names.index(name)
    factor, values = effects.factors[f], effects.beside(slopes)[f]
    if len(names) == 2:  # with more, the notes say what is not identified
        on_one = [
            np.broadcast_to(one.on_one, (effects.responses, len(one.keys))).copy()
            for one in effects.factors
        ]
        loose = (abs(effects.rebased(on_one)[f] - (f == 0)) > LEAST_MISFIT) & (factor.nobs > 0)
        blank(values, loose, "effects", "only rows of next to no weight link their levels")

    groups, responses = np.divmod(effects.members, effects.responses)
    starts, lengths = factor.runs(groups)
    members, levels = np.arange(len(groups)).repeat(lengths), ranges(starts, lengths)
    nobs = np.broadcast_to(factor.nobs, values.shape)[responses[members], levels]
    members, levels = members[nobs > 0], levels[nobs > 0]

    parts = factor.keys.take(levels).columns[1:]
    shown = parts[0]
    if len(parts) > 1:
        shown = labels([":".join(map(str, level)) for level in zip(*parts, strict=True)])
    columns: dict[str, AnyArray] = {
        "level": shown,
        "effect": values[responses[members], levels],
        "nobs": counted(nobs[nobs > 0]),
    }
    notes = _conventions(effects)
    if aliased:
        notes.append("Aliased columns count as 0, and the effects may depend on that.")
    keys = None if stats._keys is None else stats._keys.take(members)
    return Table(stacked(keys, columns), f"Effects of {name}: {stats._subject}", notes)
