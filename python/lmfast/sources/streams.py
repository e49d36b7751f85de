"""Chunks that come one after another."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from lmfast.core.progress import Progress
from lmfast.data.coding import Coding, names_response
from lmfast.data.design import Design
from lmfast.data.read import formulas
from lmfast.data.request import Request
from lmfast.data.weights import is_matrix
from lmfast.sources.chunk import read_chunk
from lmfast.sources.passes import Pass
from lmfast.sources.source import Source, refuse_other_rows

T = TypeVar("T")


class Blaming:
    """Makes the errors within it say which chunk or partition they are about."""

    def __init__(self, part: str, number: int) -> None:
        self.part, self.number = part, number

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, (ValueError, TypeError)):
            error.args = (f"In {self.part} {self.number}: {error}",)


def is_empty(request: Request) -> bool:
    """An empty chunk is passed over: it has no levels, and often no types."""
    data, y = request.data, request.y
    if not hasattr(data, "__len__") or len(data):
        return False
    return isinstance(y, str | None) or (hasattr(y, "__len__") and not len(y))


def check_named(request: Request) -> None:
    for name, value in request.sides().items():
        parts = value if name == "by" and isinstance(value, tuple | list) else [value]
        if not all(isinstance(part, str | None) for part in parts):
            advice = ""
            if name == "weights" and is_matrix(value):
                advice = " For a matrix of weights, accumulate each chunk and add the statistics."
            raise ValueError(f"With chunks, {name} must name a column of each chunk.{advice}")


class Stream(Source):
    """The data are chunks, or a function that gives them: frames, or ``(X, y)`` pairs."""

    def __init__(self, request: Request, coding: Coding | None = None) -> None:
        check_named(request)
        self.request, self.coding, data = request, coding, request.data
        self.unstyled = request.unstyled()
        self.start = data if callable(data) else lambda: data
        self.once = not (callable(data) or isinstance(data, list | tuple))
        self.design: Design | None = None  # of the chunks so far
        self.needs_levels = isinstance(request.X, str) and not (self.once or request.chosen)

    def require_passes(self, count: int, need: str) -> None:
        if self.once and count > 1:
            raise ValueError(
                f"{need} reads the rows twice, and an iterator can be read only once. Pass a "
                "function that returns the chunks, as in lambda: pd.read_csv(..., chunksize=...)."
            )

    def _request(self, chunk: Any) -> Request:
        request, is_pair = self.unstyled, isinstance(chunk, (tuple, list))
        is_formula = isinstance(request.X, str)
        is_frame = is_formula and (names_response(request.X) or not is_pair)
        if is_frame or request.y is not None or (request.chosen and not is_pair):
            return request.with_data(chunk)
        if not is_pair or len(chunk) != 2 or not hasattr(chunk[0], "__len__"):
            raise TypeError(
                "y is missing, or this is not an (X, y) pair. "
                "For chunks that are frames, pass a formula and data=chunks."
            )
        if is_formula:
            return request.with_data(chunk[0])._replace(y=chunk[1])
        return Request(chunk[0], chunk[1], *request[2:])

    def _each(self, act: Callable[[Request, int], T]) -> Iterator[T]:
        number = 0  # enumerate would hold on to a chunk while the next is read
        with Progress("reading chunks") as progress:
            for chunk in self.start():
                with Blaming("chunk", number):
                    request = self._request(chunk)
                    done = [] if is_empty(request) else [act(request, number)]
                del chunk, request
                yield from done
                progress.show(number := number + 1)

    def _on(self, work: Pass[T], request: Request, number: int) -> T:
        if self.needs_levels:
            self.needs_levels, request = False, request._replace(sets_levels=True)
            if self.coding is None:
                names = formulas().frame_of(request.data, "data").names
                self.coding = formulas().new_coding(request.X, names, request.reserved)
        chunk = read_chunk(request, self.design.coding if self.design else self.coding, number)
        self.design = (self.design or chunk.rows.design).joined(chunk.rows.design)
        return work.on(chunk)

    def reduce(self, work: Pass[T]) -> T:
        if self.needs_levels:
            with contextlib.suppress(formulas().UndeclaredLevels):  # they take a pass of their own
                return self._reduce(work)
            found = self._each(lambda request, _: formulas().levels_in(self.coding, request))
            self.coding = formulas().with_levels(self.coding, list(found))
        return self._reduce(work)

    def _reduce(self, work: Pass[T]) -> T:
        # Merging only results of equally many chunks keeps the growth of rounding logarithmic.
        sums, was_read = list[T](), self.design is not None
        for count, result in enumerate(self._each(functools.partial(self._on, work)), 1):
            trailing_zeros = (count & -count).bit_length() - 1  # the carries, in counting to it
            for _ in range(trailing_zeros):
                result = work.merge(sums.pop(), result)
            sums.append(result)
        if not sums and was_read:
            refuse_other_rows()
        if not sums:
            raise ValueError("The chunks hold no rows. An iterator can be read only once.")
        return functools.reduce(lambda later, earlier: work.merge(earlier, later), reversed(sums))
