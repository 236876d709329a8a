"""Parts of the text that a problem asks about, as offsets that count its code points."""

import json
import re
from collections.abc import Sequence

from pydantic import JsonValue

from ray_eval.core.cell import Flag
from ray_eval.core.generation import Reply
from ray_eval.core.sample import Answer, Flagged, Problem, Sample
from ray_eval.scoring.parsing.quotations import final_quotations
from ray_eval.scoring.spans import locate, quoted

# As a cell holds a tuple, a set or NumPy's integers.
_BETWEEN_NUMBERS = re.compile(r"np\.u?int\d+|[\s,;()\[\]{}]")


def checked(items: Sequence[JsonValue], text: str) -> Answer:
    is_mask = len(items) == len(text) > 2 and all(item in (0, 1) for item in items)
    if is_mask or not all(
        type(item) in (int, float) and item in range(len(text)) for item in items
    ):
        raise ValueError(
            f"list every marked character's offset, from 0 to {len(text) - 1}. They count the code "
            "points of the text as it was published, so it must not be normalised or trimmed."
        )
    given = set(items)
    return [offset for offset in range(len(text)) if offset in given]


def _located(quotations: Sequence[str], problem: Problem) -> Answer | Flagged:
    offsets, absent = locate(quotations, problem.question)
    # A reply that quotes only what is not there has not called the text clean.
    return Flagged([*offsets] or None, Flag.MISQUOTED) if absent else [*offsets]


def parse(reply: Reply, problem: Problem) -> Answer | Flagged:
    quotations = final_quotations(reply)
    return None if quotations is None else _located(quotations, problem)


def accept(items: list[JsonValue], problem: Problem) -> Answer | Flagged:
    if items and all(isinstance(item, str) and not item.strip() for item in items):
        return None
    if all(isinstance(item, str) for item in items):
        numbers = _BETWEEN_NUMBERS.sub(" ", " ".join(map(str, items))).split()
        if items != ["()"] and not (numbers and all(map(str.isdecimal, numbers))):
            return _located([*map(str, items)], problem)
        items = [*map(int, numbers)]
    return checked(items, problem.question)


def marked(offsets: Answer) -> set[int]:
    assert isinstance(offsets, list)
    return {offset for offset in offsets if isinstance(offset, int)}


def spell(sample: Sample) -> str:
    return json.dumps(quoted(marked(sample.gold), sample.problem.question), ensure_ascii=False)
