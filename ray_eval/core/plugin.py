"""What the plug-ins that have options share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict

from ray_eval.core.errors import InputError
from ray_eval.core.origins import Reference, fault_in, reference_to


class Plugin(BaseModel):
    """A subclass's fields are the options that a job may set."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: ClassVar[str]

    @property
    def source_key(self) -> str:
        return reference_to(type(self)).origin.key

    def __reduce__(self) -> tuple[Any, ...]:
        return _blank, (reference_to(type(self)),), self.__getstate__()


def _blank(reference: Reference) -> Plugin:
    kind: type[Plugin] = reference.load()
    return kind.__new__(kind)


def blame(kind: type, error: BaseException) -> str:
    reference = reference_to(kind)
    address = reference.origin.address
    return f"{reference.attribute} of the plug-in {address} failed: {fault_in(address, error)}."


@contextmanager
def blamed(kind: type, error_kind: type[Exception] = InputError) -> Iterator[None]:
    """Names the plug-in in whatever its code raises."""
    try:
        yield
    except (Exception, SystemExit) as error:
        raise error_kind(blame(kind, error)) from error
