"""Immutable objects whose costly attributes are computed on first use."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, Never, Self, TypeVar, overload

import numpy as np

from lmfast.core._lmcore import Lazy
from lmfast.core.numerics import quietly

T = TypeVar("T")


def seal(value: T) -> T:
    if isinstance(value, np.ndarray):
        value.setflags(write=False)
    return value


class lazy(Lazy, Generic[T]):
    """Like ``functools.cached_property``, but arrays come out read-only."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        super().__init__(compute.__name__, compute)
        self.__doc__ = compute.__doc__

    if TYPE_CHECKING:

        @overload
        def __get__(self, instance: None, owner: type) -> Self: ...
        @overload
        def __get__(self, instance: object, owner: type) -> T: ...
        def __get__(self, instance: object, owner: type) -> Self | T: ...


def quiet_lazy(compute: Callable[[Any], T]) -> lazy[T]:
    """For statistics that are meant to be NaN or infinite for degenerate fits."""

    @functools.wraps(compute)
    def compute_quietly(instance: Any) -> T:
        with quietly():
            return compute(instance)

    return lazy(compute_quietly)


class Frozen:
    def _set(self, **values: object) -> None:
        for name, value in values.items():
            self.__dict__[name] = seal(value)

    def __setattr__(self, name: str, value: object) -> Never:
        raise AttributeError(f"{type(self).__name__} is immutable: '{name}' cannot be set.")

    def __delattr__(self, name: str) -> Never:
        raise AttributeError(f"{type(self).__name__} is immutable: '{name}' cannot be deleted.")

    def __setstate__(self, state: dict[str, object]) -> None:
        self._set(**state)
