"""Immutable objects whose costly attributes are computed on first use."""

from collections.abc import Callable
from typing import Any, Generic, Never, Self, TypeVar, overload

import numpy as np

from lmfast.core.numerics import quietly

T = TypeVar("T")


def seal(value: T) -> T:
    if isinstance(value, np.ndarray):
        value.setflags(write=False)
    return value


class lazy(Generic[T]):
    """Like ``functools.cached_property``, but arrays come out read-only."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self.compute = compute
        self.name = compute.__name__
        self.__doc__ = compute.__doc__

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type) -> T: ...
    def __get__(self, instance: object, owner: type) -> Self | T:
        if instance is None:
            return self
        value = instance.__dict__[self.name] = self.compute(instance)
        if isinstance(value, np.ndarray):  # a call to `seal` would show in a small fit's time
            value.setflags(write=False)
        return value


class quiet_lazy(lazy[T]):
    """For statistics that are meant to be NaN or infinite for degenerate fits."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        super().__init__(compute)

        def compute_quietly(instance: Any) -> T:
            with quietly():
                return compute(instance)

        self.compute = compute_quietly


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
