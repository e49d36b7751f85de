"""The rows of a path, read again for the columns of one of its models."""

from collections.abc import Sequence

from lmfast.core.errors import listed
from lmfast.data.columns import columns_at
from lmfast.data.design import Design
from lmfast.data.frames import as_frame
from lmfast.data.read import read
from lmfast.data.request import Chosen, Request
from lmfast.data.rows import Rows


def read_chosen(request: Request, chosen: Chosen) -> Rows:
    """Coded as the path's were. A gap in a column that is not chosen still drops its row."""
    whole, aside = chosen.whole, None
    frame = as_frame(request.X, "X") if whole.coding is None else None
    if frame is not None:  # it may have other columns, and the response among them
        if request.y is None and whole.response in frame and whole.response not in whole.names:
            request = request._replace(y=whole.response)
        if all(name in frame for name in whole.names):
            aside = list(set(frame.names) - set(whole.names))
    rows = _own_response(read(request, whole.coding, aside), whole)
    if chosen.has_gaps and rows.x_arrays and (gaps := ~rows.predictors().counts()).any():
        rows = rows.without(gaps)
    places = _places(rows.design, whole)
    x = columns_at(rows.x, [places[j] for j in chosen.columns])
    return rows.but(arrays=x + rows.y, x_arrays=len(x), design=chosen.design)


def _own_response(rows: Rows, design: Design) -> Rows:
    if rows.responses is None:
        return rows
    names = rows.responses.labels.tolist()
    if design.response not in names:
        raise ValueError(
            f"y has the columns {listed(names)}, but this model's response is "
            f"{design.response!r}. Pass that one alone."
        )
    return rows.response(names.index(design.response))


def _places(found: Design, wanted: Design) -> Sequence[int]:
    """Of the wanted columns among those found: by name if they can be, and else by position."""
    places = {name: j for j, name in enumerate(found.names)}
    if (found.named or not wanted.named) and all(name in places for name in wanted.names):
        return [places[name] for name in wanted.names]
    if len(found.names) != len(wanted.names):
        raise ValueError(
            f"X has {len(found.names)} columns, but the path had {len(wanted.names)}: "
            f"{listed(wanted.names)}. Pass them all, chosen or not."
        )
    return range(len(found.names))
