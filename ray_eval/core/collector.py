"""Python's garbage collector, which would scan a large job's samples again and again."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_ALLOCATIONS = 100_000


@contextmanager
def rarely_collected() -> Iterator[None]:
    """For work that makes millions of objects, and next to no cycles."""
    usual = gc.get_threshold()
    gc.set_threshold(usual[0] and _ALLOCATIONS, *usual[1:])
    try:
        yield
    finally:
        gc.set_threshold(*usual)
