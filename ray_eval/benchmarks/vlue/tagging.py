"""What the part-of-speech benchmarks share: how tags are asked for, aligned and scored."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path

from ray_eval.benchmarks.answers import tags as tag_answers
from ray_eval.benchmarks.vlue import LANGUAGE
from ray_eval.core.benchmark import Benchmark, Split
from ray_eval.core.errors import InputError
from ray_eval.core.metric import Metric
from ray_eval.core.sample import Problem, Sample
from ray_eval.data.treebanks import Sentence
from ray_eval.scoring.labels import macro_f1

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
        version=2,
        summary=summary,
        splits=splits,
        load=lambda path, subset: _samples(path, read(path), tags),
        parse=partial(tag_answers.parse, tags),
        score=tag_answers.score,
        metrics=(
            macro_f1(tags, in_gold=True, primary=True),
            Metric("accuracy", lambda sums: sums["right"] / sums["words"], "fraction"),
        ),
        max_tokens=_MAX_TOKENS,
        default_method="direct",
        accept=partial(tag_answers.accept, tags),
        id_columns=("sent_id",),
        greedy=True,
        spell=tag_answers.spell,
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
        lines = tag_answers.numbered(word for word, _ in sentence.leaves)
        problem = Problem(lines, instruction, answer_format, asked_in=LANGUAGE, heading="Các từ")
        samples.append(Sample(sentence.id, problem, [tag for _, tag in sentence.leaves]))
    if not samples:
        raise InputError(f"{path} has no tagged sentence. Check that it is the right file.")
    return samples
