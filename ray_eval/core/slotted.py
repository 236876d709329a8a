"""A base for the records that a job holds by the million."""

from typing import Any


class Slotted:
    """A dataclass with slots is small, but its own pickling looks its fields up every time."""

    __slots__: tuple[str, ...] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple([getattr(self, name) for name in self.__slots__])
