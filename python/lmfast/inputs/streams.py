"""Data that come in parts: each is reduced alone, and the statistics are added."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from lmfast.inputs.asked import Asked
from lmfast.inputs.design import Coding
from lmfast.inputs.read import read
from lmfast.inputs.request import Request, summarise_rows
from lmfast.runtime import Progress
from lmfast.stats import SufficientStats


@contextlib.contextmanager
def blaming(part: str) -> Iterator[None]:
    """Makes errors say which batch or partition they are about."""
    try:
        yield
    except (ValueError, TypeError) as error:
        error.args = (f"In {part}: {error}",)
        raise


def summarise_part(request: Request, coding: Coding | None) -> SufficientStats | None:
    """One batch or partition. An empty one gives None: it has no levels, and often no types."""
    X, y, options, by = request
    if all(
        hasattr(part, "__len__") and not len(part)
        for part in ([options["data"]] if isinstance(X, str) else [X, y])
    ):
        return None
    rows = read(X, y, Asked(options, by), coding)
    rows.design.refuse_learning("data that come in parts")
    return summarise_rows(rows, by)[0]


def _batch_request(request: Request, batch: Any) -> Request:
    if isinstance(request.X, str):
        return request._replace(options={**request.options, "data": batch})
    if not isinstance(batch, tuple | list) or len(batch) != 2 or not hasattr(batch[0], "__len__"):
        raise TypeError(
            "y is missing, or this is not an (X, y) pair. "
            "For batches that are frames, pass a formula and data=batches."
        )
    return request._replace(X=batch[0], y=batch[1])


def reduce_batches(request: Request) -> SufficientStats:
    for name, value in {**request.options, "by": request.by}.items():
        parts = value if name == "by" and isinstance(value, tuple | list) else [value]
        if name in ("weights", "freq", "by") and not all(
            isinstance(part, str | None) for part in parts
        ):
            raise ValueError(f"With batches, {name} must name a column of each batch.")
    batches = request.options["data"] if isinstance(request.X, str) else request.X
    # Adding only sums of equally many batches keeps the growth of rounding logarithmic.
    sums: list[SufficientStats] = []
    design, number, added = None, 0, 0
    with Progress("reading batches") as progress:
        for batch in batches:
            with blaming(f"batch {number}"):
                stats = summarise_part(_batch_request(request, batch), design and design.coding)
                del batch  # before the next one is read
                if stats is not None:
                    design, added = (design or stats._design).joined(stats._design), added + 1
                    for _ in range((added & -added).bit_length() - 1):
                        stats = sums.pop() + stats
                    sums.append(stats)
            number += 1
            progress.show(number)
    if not sums:
        raise ValueError("The batches hold no rows. An iterator can be read only once.")
    return functools.reduce(lambda later, earlier: earlier + later, reversed(sums))
