"""Reads data that are in memory, in any form, as ``Rows``."""

from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from lmfast.core.errors import listed, require
from lmfast.core.numerics import BoolArray
from lmfast.data.blocks import Block, add_response, read_block
from lmfast.data.coding import Coding, names_response
from lmfast.data.columns import as_floats, columns_at, roundoff_of, width_of
from lmfast.data.design import Design, plain_design
from lmfast.data.frames import Frame, as_frame
from lmfast.data.keys import Keys, are_named
from lmfast.data.request import Data, Request
from lmfast.data.rows import Rows
from lmfast.data.weights import weigh

_BY_POSITION = " A frame is matched to the model's names. To go by position, pass X.to_numpy()."


def formulas() -> ModuleType:
    require("formulaic", "formula")
    from lmfast.data import formula

    return formula


def _by_name(values: Data, argument: str, names: Sequence[str], named: bool) -> Frame | None:
    """The frame, if it is one whose columns are to be found by these names. Numbered names such as
    x0 count as the user's only if the frame has them all."""
    frame = as_frame(values, argument)
    return frame if frame is not None and (named or all(name in frame for name in names)) else None


def _add_fitted_responses(rows: Rows, y: Data, fitted: Keys) -> None:
    names, named = fitted.labels.tolist(), are_named(fitted)
    if y is None and rows.frame is not None:
        y, named = rows.frame.native, True
    if (frame := _by_name(y, "y", names, named)) is None:
        add_response(rows, y)
    else:
        rows.align(frame.native, "y")
        rows.arrays, rows.responses = rows.arrays + frame.arrays(names), fitted


def _read_arrays(X: Data, y: Data, aside: Sequence[str]) -> Rows:
    block = read_block(X, "X", aside)
    rows = block.rows(block.design())
    add_response(rows, y)
    if block.flat and rows.responses is not None:
        _refuse_swapped(rows)
    return rows


def _refuse_swapped(rows: Rows) -> None:
    """statsmodels takes the response first, and then a design with a constant at one end."""
    count = len(rows.responses or ())
    ends = (0, count - 1) if count > 1 and rows.count > 2 else ()
    if any((as_floats(rows.response(j).arrays[-1]) == 1).all() for j in ends):
        raise ValueError(
            "X has one dimension, and y has columns that start or end with a constant, as in "
            "statsmodels' OLS(y, X). Here the predictors come first, and the intercept is added. "
            "If y does hold the responses, give X two dimensions."
        )


def restyle(design: Design, options: Mapping[str, Any]) -> Design:
    """Applies ``names``, ``terms`` and ``intercept``."""
    if options.get("names") is not None:
        design = design.renamed(options["names"])
    if options.get("terms") is not None:
        design = design.grouped(options["terms"])
    if options.get("intercept", design.intercept) != design.intercept:
        design = design.with_intercept(options["intercept"])
    return design


def read(
    request: Request, coding: Coding | None = None, aside: Sequence[str] | None = None
) -> Rows:
    """The rows of a fit. ``coding`` is that of other rows, which these must share.
    ``aside`` names the columns of X that are not predictors, if the request does not tell."""
    X, y, options = request.X, request.y, request.options
    if (
        type(X) is type(y) is np.ndarray
        and (X.ndim, y.ndim) == (2, 1)
        and len(X) == len(y)
        and X.dtype.kind in "fiub"
        and y.dtype.kind in "fiub"
    ):
        # Small fits would spend longer on the general reader than on the arithmetic.
        rows = Rows([X], [y], len(y), plain_design(X.shape[1], roundoff_of(X)))
    elif isinstance(X, str):
        rows = formulas().read(request, coding)
    else:
        rows = _read_arrays(X, y, request.reserved if aside is None else aside)
    if options:
        rows.design = restyle(rows.design, options)
        rows.drop, rows.threads = options.get("missing") == "drop", options.get("threads")
        weigh(rows, options.get("weights"), options.get("freq"))
        if rows.freq is not None:
            rows.design.refuse_learning("freq")
    return rows


def read_new(
    design: Design,
    X: Data,
    y: Data = None,
    *,
    response: bool = False,
    keys: Keys | None = None,
    used: BoolArray | None = None,
) -> Rows:
    """Other rows of a model's columns. Frames are matched by name, and arrays by position.
    ``keys`` are those of the model's members. If the design has only the ``used`` ones of the
    columns that were fitted, an array may have either those or all."""
    if keys is not None and not len(keys):
        raise ValueError("The batch has no members, so there is nothing to apply to the rows.")
    responses = None if keys is None else keys.responses
    if design.coding is not None:
        if response and y is None and not names_response(design.coding.formula):
            raise TypeError(
                f"y is missing. The formula {design.coding.formula[:200]!r} has no response, "
                "so pass y after the frame."
            )
        rows: Rows = formulas().read_new(design, X, response and y is None, responses)
    else:
        rows = _new_predictors(design, X, used)
    if response:
        _add_new_response(rows, design, y, responses)
    return rows


def _new_predictors(design: Design, X: Data, used: BoolArray | None) -> Rows:
    names = design.names
    if (frame := _by_name(X, "X", names, design.named)) is not None:
        frame.require(names, _BY_POSITION)
        return Block(frame.arrays(names), names, False, frame.native, frame).rows(design)
    block = read_block(X, "X")
    if (columns := sum(map(width_of, block.arrays))) == len(names):
        return block.rows(design)
    if used is not None and columns == len(used):
        arrays = columns_at(block.arrays, used.nonzero()[0].tolist())
        return Block(arrays, *block[1:]).rows(design)
    is_row = block.flat and len(block.sized) == len(names)
    advice = " For a single row, pass [row]." if is_row else ""
    raise ValueError(
        f"X has {columns} columns, but the model has {len(names)}: {listed(names)}.{advice}"
    )


def _add_new_response(rows: Rows, design: Design, y: Data, responses: Keys | None) -> None:
    if y is None and design.coding is not None:
        pass  # the formula has read it
    elif responses is not None:
        _add_fitted_responses(rows, y, responses)
    else:
        in_frame = rows.frame is not None and design.response in rows.frame
        from_frame = y is None and in_frame and design.response not in design.names
        add_response(rows, design.response if from_frame else y)
    if len(rows.responses or ()) != len(responses or ()):
        wanted = "one dimension" if responses is None else f"{len(responses)} columns"
        raise ValueError(f"y must have {wanted}, as in the fit.")
