"""This module makes a large frozen dataclass cheap to use as a key."""

from dataclasses import dataclass, fields
from functools import cached_property


@dataclass(frozen=True, eq=False)
class HashedOnce:
    """A subclass compares and hashes by its fields, and works out their hash only once.

    The planners' busiest caches have a Tuning in their keys. Declare a subclass with `eq=False`, or
    the dataclass decorator replaces these methods.
    """

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self._values == other._values

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _values(self) -> tuple[object, ...]:
        return tuple(getattr(self, field.name) for field in fields(self))

    @cached_property
    def _hash(self) -> int:
        return hash(self._values)
