"""GPQA Diamond (Rein et al., arXiv 2311.12022; CC BY 4.0): graduate-level science questions.

Its authors ask that no question is shown online, so that it stays out of training data.
"""

from ray_eval.benchmarks.common import REASONING_TOKENS, each_row, pinned, sample_id
from ray_eval.core.benchmark import Benchmark
from ray_eval.core.rows import Row
from ray_eval.core.sample import Problem, Sample
from ray_eval.data.options import with_distractors
from ray_eval.scorers.choice import Choice

_INSTRUCTION = "Answer the multiple-choice question."


def _sample(row: Row, number: int) -> Sample:
    problem = Problem(row.filled("question"), _INSTRUCTION, Choice.answer_format)
    name, domain = sample_id(row, number, column="record id"), row.optional("high-level domain")
    wrong = [row.filled(f"incorrect answer {n}") for n in (1, 2, 3)]
    return with_distractors(
        Sample(name, problem, None, domain), row.filled("correct answer"), wrong
    )


GPQA_DIAMOND = Benchmark(
    name="gpqa_diamond",
    summary="Graduate-level science with four options, by domain; gated",
    splits=pinned("gpqa_diamond"),
    load=each_row(_sample, "question"),
    scorer=Choice(),
    max_tokens=REASONING_TOKENS,
    method="cot",
    confidential=True,
    id_columns=("record_id",),
    access="Accept its terms at https://huggingface.co/datasets/Idavidrein/gpqa, and set HF_TOKEN.",
)
