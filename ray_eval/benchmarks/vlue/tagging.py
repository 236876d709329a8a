"""What the part-of-speech benchmarks share: how tags are asked for, aligned and scored."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from pydantic import JsonValue

from ray_eval.benchmarks.vlue import LANGUAGE
from ray_eval.core.benchmark import Benchmark, Split
from ray_eval.core.cell import Flag
from ray_eval.core.errors import InputError
from ray_eval.core.generation import Reply
from ray_eval.core.metric import Metric, Scores
from ray_eval.core.sample import Answer, Flagged, Problem, Sample, texts
from ray_eval.datasets.treebanks import Sentence
from ray_eval.scoring.final_tags import Tagged, final_tags
from ray_eval.scoring.labels import label_counts, macro_f1
from ray_eval.scoring.run_on import own_turn

# Each tag with its meaning, that of a common noun first.
Tags = Mapping[str, str]

# About 16 for each of up to 105 words.
_MAX_TOKENS = 2048
_INSTRUCTION = """\
Bạn sẽ nhận một câu tiếng Việt đã được tách từ, mỗi dòng là một từ có đánh số. \
Một từ có thể gồm nhiều tiếng. Các nhãn từ loại là:
{tags}
Hãy gán đúng một nhãn cho từng từ, kể cả dấu câu. Không gộp, tách hay bỏ sót từ nào."""
_ANSWER_FORMAT = (
    "danh sách tất cả các từ, bắt đầu từ dòng tiếp theo; mỗi dòng ghi số thứ tự, từ và nhãn, "
    'ví dụ "1. học sinh {noun}"'
)


def tagging(
    name: str,
    summary: str,
    tags: Tags,
    read: Callable[[Path], Iterable[Sentence]],
    splits: Mapping[str, Split],
) -> Benchmark:
    return Benchmark(
        name=name,
        version=1,
        summary=summary,
        splits=splits,
        load=lambda path, subset: _samples(path, read(path), tags),
        parse=partial(_parse, tags),
        score=_score,
        metrics=(
            replace(macro_f1(tags, in_gold=True), primary=True),
            Metric("accuracy", lambda sums: sums["right"] / sums["words"], "fraction"),
        ),
        max_tokens=_MAX_TOKENS,
        default_method="direct",
        accept=partial(_accept, tags),
        id_columns=("sent_id",),
        greedy=True,
        spell=_spell,
    )


def _samples(path: Path, sentences: Iterable[Sentence], tags: Tags) -> list[Sample]:
    listed = "\n".join(f"- {tag}: {meaning}" for tag, meaning in tags.items())
    instruction = _INSTRUCTION.format(tags=listed)
    answer_format = _ANSWER_FORMAT.format(noun=next(iter(tags)))
    samples = []
    for sentence in sentences:
        for word, tag in sentence.leaves:
            if not word or tag not in tags:
                raise InputError(
                    f"{sentence.where}: the word {word!r} has the tag {tag!r}. Give every word "
                    f"one of {', '.join(tags)}."
                )
        lines = "\n".join(f"{n}. {word}" for n, (word, _) in enumerate(sentence.leaves, 1))
        problem = Problem(lines, instruction, answer_format, asked_in=LANGUAGE, heading="Các từ")
        samples.append(Sample(sentence.id, problem, [tag for _, tag in sentence.leaves]))
    if not samples:
        raise InputError(f"{path} has no tagged sentence. Check that it is the right file.")
    return samples


def _words(problem: Problem) -> list[str]:
    return [line.partition(" ")[2] for line in problem.question.split("\n")]


def _aligned(tagged: Tagged, count: int) -> Answer | Flagged:
    """A tag or None for each word, so that no reply changes what it is scored against."""
    numbers = range(1, count + 1)
    aligned: list[JsonValue] = [tagged.get(number) for number in numbers]
    return aligned if tagged.keys() == set(numbers) else Flagged(aligned, Flag.WRONG_LENGTH)


def _parse(tags: Tags, reply: Reply, problem: Problem) -> Answer | Flagged:
    words = _words(problem)
    tagged = final_tags(own_turn(reply, problem), words, tags)
    return None if tagged is None else _aligned(tagged, len(words))


def _accept(tags: Tags, items: list[JsonValue], problem: Problem) -> Answer | Flagged:
    if any(isinstance(item, int | float | dict | list) for item in items):
        raise ValueError(f"give a list of the tags' names, such as {next(iter(tags))!r}.")
    if len(items) < 2:
        return _parse(tags, Reply("".join(map(str, items)), "stop"), problem)
    known = {tag.casefold(): tag for tag in tags}
    tagged = {n: known.get(str(item).strip().casefold()) for n, item in enumerate(items, 1)}
    return _aligned(tagged, len(_words(problem))) if any(tagged.values()) else None


def _score(prediction: Answer, sample: Sample) -> Scores:
    gold = texts(sample.gold)
    given = prediction if isinstance(prediction, list) else [None] * len(gold)
    pairs = list(zip(given, gold, strict=True))
    counts = label_counts(([str(tag)] if tag else [], [right]) for tag, right in pairs)
    return {"words": len(gold), "right": sum(tag == right for tag, right in pairs), **counts}


def _spell(sample: Sample) -> str:
    lines = zip(sample.problem.question.split("\n"), texts(sample.gold), strict=True)
    return "\n".join(map(" ".join, lines))
