"""Fields that many benchmarks' rows have: an id, options, and the right one of them."""

from collections.abc import Sequence

from ray_eval.core.sample import labelled
from ray_eval.datasets.rows import Row
from ray_eval.scoring.markers import narrow

# One letter must be left for the option that swapping adds.
_MOST_OPTIONS = 25


def sample_id(row: Row, number: int, subset: str = "", column: str = "id") -> str:
    """The data's own id if it has one, else the row's number from 0."""
    name = row.filled(column) if column in row.cells else str(number)
    return f"{subset}/{name.removeprefix(f'{subset}/')}" if subset else name


def checked_options(row: Row, options: Sequence[str]) -> tuple[str, ...]:
    if not 2 <= len(options) <= _MOST_OPTIONS or not all(options):
        raise row.error(
            f"{sum(map(bool, options))} option(s) found. Give 2 to {_MOST_OPTIONS}, none empty."
        )
    return tuple(options)


def choice_gold(row: Row, column: str, options: Sequence[str]) -> str:
    """From a letter, or from an index that counts from 0."""
    given = ", ".join(row.texts(column))
    # A column of indices may have been through a float type.
    name = narrow(given).removesuffix(".0").strip("(). ").upper()
    for index, text in enumerate(options):
        if name == str(index) or f"({name})" == labelled(index):
            return labelled(index, text)
    raise row.error(
        f"{column!r} is {given[:60]!r}, which names none of the {len(options)} options. "
        "Give one letter, or an index from 0."
    )
