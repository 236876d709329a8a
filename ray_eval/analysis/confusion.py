"""Which labels a model takes for which."""

import json
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import zip_longest

import pyarrow as pa

from ray_eval.analysis.kinds import answer_kind
from ray_eval.core.cell import UNSCORED, CellName
from ray_eval.store.runs import Record

NO_ANSWER = "(none)"

# From a gold and a prediction as they are stored, the pairs of labels in them.
_Reader = Callable[[str, str | None], Iterable[tuple[str, str | None]]]


def _label(gold: str, prediction: str | None) -> Iterable[tuple[str, str | None]]:
    return [(gold, prediction)]


def _label_set(gold: str, prediction: str | None) -> Iterable[tuple[str, str | None]]:
    """A gold label that was not said counts as taken for the first one that is wrong."""
    golds, said = json.loads(gold), json.loads(prediction or "[]")
    mistaken = next((it for it in said if it not in golds), None)
    return [(it, it if it in said else mistaken) for it in golds]


def _tags(gold: str, prediction: str | None) -> Iterable[tuple[str, str | None]]:
    golds = json.loads(gold)
    return zip_longest(golds, json.loads(prediction or "[]")[: len(golds)])


_READERS: dict[str | None, _Reader] = {"labels": _label, "label_set": _label_set, "tags": _tags}


def confusion_of(record: Record, cell: CellName, table: pa.Table) -> Counter[tuple[str, str]]:
    """By gold and prediction. Empty for a benchmark that has no labels."""
    if not (read := _READERS.get(answer_kind(record, cell))):
        return Counter()
    return Counter(
        (gold, said or NO_ANSWER)
        for row in table.select(["status", "gold", "prediction"]).to_pylist()
        if row["status"] not in UNSCORED
        for gold, said in read(row["gold"], row["prediction"])
    )
