"""Reading comprehension, where the answer is a span of a passage.

UIT-ViQuAD 2.0 (Nguyen et al., arXiv 2203.11400; by agreement) also has questions with no answer.
XQuAD (Artetxe et al., arXiv 1910.11856; CC BY-SA 4.0) is its open stand-in.
"""

from functools import partial
from pathlib import Path

from pydantic import JsonValue

from ray_eval.benchmarks.common import own_id, pinned, with_unique_ids
from ray_eval.core.benchmark import Benchmark
from ray_eval.core.errors import InputError
from ray_eval.core.keys import digest
from ray_eval.core.row_errors import map_rows
from ray_eval.core.rows import Row
from ray_eval.core.sample import Problem, Sample
from ray_eval.data.nested import squad_answers, squad_questions
from ray_eval.scorers.text import NO_ANSWER, PassageSpan

_INSTRUCTION = "Hãy đọc đoạn văn rồi trả lời câu hỏi, chỉ dựa vào đoạn văn đó."
_SPAN = "cụm từ ngắn nhất trả lời được câu hỏi, chép nguyên văn từ đoạn văn, không thêm dấu câu"
_SPAN_OR_NONE = f'{_SPAN}; nếu đoạn văn không cho biết điều được hỏi thì ghi "{NO_ANSWER}"'
_UNLABELLED = "ViQuAD's test file has no answers, so it cannot be scored. Use dev.json."


def load(path: Path, subset: str, *, may_abstain: bool) -> list[Sample]:
    questions = [(passage, row, squad_answers(row)) for passage, row in squad_questions(path)]
    # Otherwise every question would pass for unanswerable.
    if not any(answers for _, _, answers in questions):
        why = _UNLABELLED if may_abstain else "Use a file that has them."
        raise InputError(f"{path}: no question has an answer. {why}")
    return with_unique_ids(
        map_rows(partial(_sample, may_abstain=may_abstain), *zip(*questions, strict=True))
    )


def _sample(passage: str, row: Row, answers: list[str] | None, may_abstain: bool) -> Sample:
    if answers is None or not (answers or may_abstain):
        remedy = "Fill it in, or set `is_impossible`" if may_abstain else "Fill it in"
        raise row.error(f"the question has no answer. {remedy}.")
    problem = Problem(
        row.filled("question"),
        _INSTRUCTION,
        _SPAN_OR_NONE if may_abstain else _SPAN,
        documents=(passage,),
        asked_in="vi",
    )
    subset = ("answerable" if answers else "unanswerable") if may_abstain else ""
    gold: list[JsonValue] = [*answers] or [""]
    return Sample(own_id(row, "uit_id", "id"), problem, gold, subset, digest(passage)[:12])


VIQUAD = Benchmark(
    name="viquad",
    summary="Vietnamese reading comprehension: a span, or no answer",
    splits=pinned("viquad"),
    load=partial(load, may_abstain=True),
    scorer=PassageSpan(),
    id_columns=("uit_id",),
    greedy=True,
    access="The UIT NLP Group gives it out under a user agreement; see "
    "https://github.com/kietnv/VietnameseDatasets. Only dev.json has answers. To use a third "
    "party's copy, name hf://datasets/taidng/UIT-ViQuAD2.0@406f09a45cc106a8f7b7fd0c25078883fe58cb1f"
    " as the path. xquad_vi is an open stand-in.",
    unscorable={"test": _UNLABELLED},
)
XQUAD_VI = Benchmark(
    name="xquad_vi",
    summary="SQuAD's questions in Vietnamese; an open stand-in, not VLUE",
    splits=pinned("xquad_vi"),
    load=partial(load, may_abstain=False),
    scorer=PassageSpan(),
    id_columns=("uit_id",),
    greedy=True,
)
