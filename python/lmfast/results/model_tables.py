"""The tables of one model of a path."""

from typing import Any

import numpy as np

from lmfast.core.numerics import along
from lmfast.report.table import Table
from lmfast.results.model_statistics import ModelStatistics
from lmfast.results.path_tables import title_of
from lmfast.results.tabulating import coefficient_table, stacked


def _note(model: ModelStatistics) -> str:
    if model._keys is not None:
        note = f"{len(model):,} models"
    else:
        penalty = "" if np.isnan(model.penalty) else f", penalty {model.penalty:.4g}"
        count = 1 if model.index < 0 else np.count_nonzero(model.weights)
        which = f"Model {model.index}" if count == 1 else f"An average of {count} models"
        note = f"{which}: size {model.size}, df {model.df:.4g}{penalty}, RSS {model.rss:.5g}"
    return note + (f", chosen by {model._rule}." if model._rule else ".")


def model_table(model: ModelStatistics, wide: bool = False, brief: bool = False) -> Table:
    """If ``brief``, it says nothing of estimability where all is well."""
    keys, title, notes = model._keys, title_of(model._path), [_note(model)]
    if wide:
        overall = {name: getattr(model, name) for name in ("size", "df", "rss")}
        parts: dict[str, Any] = {"{}": model.coef, "{}_estimable": model.estimable}
        return coefficient_table(keys, model.names, model.estimable, parts, overall, title, notes)
    columns: dict[str, Any] = {"term": model.names, "coef": model.coef}
    if not (brief and model.estimable.all()):
        columns["estimable"] = model.estimable
    if keys is not None:
        columns["size"] = along(model.size)
    return Table(stacked(keys, columns), title, notes)
