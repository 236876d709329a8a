"""The base of a benchmark whose rows come from a user's code."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

from ray_eval.core.plugins import Plugin, plugin_errors
from ray_eval.core.rows import Row, to_row


class BenchmarkPlugin(Plugin):
    """Set `name` and `definition`, and define `rows`. Fields are the options that a job may set."""

    # The keys of a benchmark with no code, but for `name` and `path`.
    definition: ClassVar[Mapping[str, Any]]

    @abstractmethod
    def rows(self) -> Iterable[Mapping[str, Any]]:
        """What a data file would hold."""


def rows_of(plugin: BenchmarkPlugin) -> list[Row]:
    with plugin_errors(type(plugin)):
        if not (records := [_as_json(dict(record)) for record in plugin.rows()]):
            raise ValueError("it gave no rows")
    numbered = enumerate(records, 1)
    return [to_row(f"{plugin.name}, row {n}", record, typed=True) for n, record in numbered]


def _as_json(value: Any) -> Any:
    """Any other collection would be read as its printed form."""
    if isinstance(value, Mapping):
        return {str(name): _as_json(inner) for name, inner in value.items()}
    if isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0:
        return [*map(_as_json, value)]
    if isinstance(value, set | frozenset):
        return sorted(map(_as_json, value), key=str)
    return value
