"""The arguments that say what the data are."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from lmfast.core.numerics import IntArray
from lmfast.data.asked import Asked
from lmfast.data.read import Data, Missing, check_options


class Request(NamedTuple):
    X: Data
    y: Data
    options: Mapping[str, Any]
    by: Data = None
    labels: Mapping[str, Data] = {}  # the others that have an entry for each row, such as clusters

    @property
    def data(self) -> Data:
        return self.options["data"] if isinstance(self.X, str) else self.X

    def with_data(self, data: Data) -> "Request":
        if isinstance(self.X, str):
            return self._replace(options={**self.options, "data": data})
        return self._replace(X=data)

    def sides(self) -> dict[str, Data]:
        """The arguments beside X and y that have an entry for each row, or name a column."""
        weights = {name: self.options.get(name) for name in ("weights", "freq")}
        return {**weights, "by": self.by, **self.labels}

    def with_sides(self, sides: Mapping[str, Data]) -> "Request":
        options = {**self.options, "weights": sides["weights"], "freq": sides["freq"]}
        labels = {name: sides[name] for name in self.labels}
        return self._replace(options=options, by=sides["by"], labels=labels)

    def unstyled(self) -> "Request":
        return self._replace(options={**self.options, "names": None, "terms": None})

    def asked(self) -> Asked:
        return Asked(self.options, self.by, self.labels)


class Reading(NamedTuple):
    """How the rows were read, so that they can be read in the same way again."""

    missing: Missing = "raise"
    columns: Mapping[str, str] = {}  # that `weights`, `freq` and `clusters` named
    dropped: IntArray | None = None  # rows whose cluster was missing

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Reading":
        if not options:
            return PLAIN
        columns = {
            name: options[name]
            for name in ("weights", "freq", "clusters")
            if isinstance(options.get(name), str)
        }
        return cls(options.get("missing", "raise"), columns)


PLAIN = Reading()


def make_request(
    function: str, X: Data, y: Data, options: Mapping[str, Any], by: Data = None
) -> Request:
    check_options(options, function)
    if isinstance(X, str):
        if y is not None and "data" in options:
            raise TypeError("With a formula, the response is named in it, so y must be left out.")
        options, y = {"data": y, **options}, None
        if options["data"] is None:
            raise TypeError(f"A formula needs data=, as in lmfast.{function}({X!r}, data=frame).")
    elif options and options.get("data") is not None:
        raise TypeError('data= goes with a formula, as in "y ~ a + b", in place of X and y.')
    return Request(X, y, options, by)
