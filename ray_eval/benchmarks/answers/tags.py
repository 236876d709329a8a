"""A tag for each word of a sentence."""

from collections.abc import Collection, Iterable

from pydantic import JsonValue

from ray_eval.core.cell import Flag
from ray_eval.core.generation import Reply
from ray_eval.core.metric import Scores
from ray_eval.core.sample import Answer, Flagged, Problem, Sample, texts
from ray_eval.scoring.labels import label_counts
from ray_eval.scoring.parsing.tags import Tagged, final_tags


def numbered(words: Iterable[str]) -> str:
    """A problem's question."""
    return "\n".join(f"{number}. {word}" for number, word in enumerate(words, 1))


def _words(problem: Problem) -> list[str]:
    return [line.partition(" ")[2] for line in problem.question.split("\n")]


def _aligned(tagged: Tagged, count: int) -> Answer | Flagged:
    """A tag or None for each word, so that no reply changes what it is scored against."""
    numbers = range(1, count + 1)
    aligned: list[JsonValue] = [tagged.get(number) for number in numbers]
    return aligned if tagged.keys() == set(numbers) else Flagged(aligned, Flag.WRONG_LENGTH)


def parse(tags: Collection[str], reply: Reply, problem: Problem) -> Answer | Flagged:
    words = _words(problem)
    tagged = final_tags(reply, words, tags)
    return None if tagged is None else _aligned(tagged, len(words))


def accept(tags: Collection[str], items: list[JsonValue], problem: Problem) -> Answer | Flagged:
    if any(isinstance(item, int | float | dict | list) for item in items):
        raise ValueError(f"give a list of the tags' names, such as {next(iter(tags))!r}.")
    if len(items) < 2:
        return parse(tags, Reply("".join(map(str, items)), "stop"), problem)
    known = {tag.casefold(): tag for tag in tags}
    tagged = {n: known.get(str(item).strip().casefold()) for n, item in enumerate(items, 1)}
    return _aligned(tagged, len(_words(problem))) if any(tagged.values()) else None


def score(prediction: Answer, sample: Sample) -> Scores:
    gold = texts(sample.gold)
    given = prediction if isinstance(prediction, list) else [None] * len(gold)
    pairs = list(zip(given, gold, strict=True))
    counts = label_counts(([str(tag)] if tag else [], [right]) for tag, right in pairs)
    return {"words": len(gold), "right": sum(tag == right for tag, right in pairs), **counts}


def spell(sample: Sample) -> str:
    lines = zip(sample.problem.question.split("\n"), texts(sample.gold), strict=True)
    return "\n".join(map(" ".join, lines))
