"""The matrix: its cells, and what becomes of a sample in one."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING

from ray_eval.core.generation import Sampling
from ray_eval.core.sample import Answer

if TYPE_CHECKING:
    from ray_eval.core.benchmark import Benchmark
    from ray_eval.core.method import Method


class Status(StrEnum):
    OK = "ok"
    UNPARSED = "unparsed"
    TRUNCATED = "truncated"
    TOO_LONG = "too_long"
    JUDGE_FAILED = "judge_failed"
    ERROR = "error"


# These are our failures, not the model's. They are never scored, and a rerun retries them.
UNSCORED = frozenset({Status.JUDGE_FAILED, Status.ERROR})
# These are the model's failures to give an answer, and are scored as wrong.
UNANSWERED = (Status.UNPARSED, Status.TRUNCATED, Status.TOO_LONG)


class Flag(StrEnum):
    """Scores that are 1 for a sample whose score deserves a second look."""

    INVALID_PROGRAM = "invalid_program"
    # The symbolic check refused the answer, or ran out of time.
    UNDECIDED = "undecided"
    # The judge and the benchmark's own scorer disagree.
    DISPUTED = "disputed"
    # A pairwise judge gave another verdict when the two replies changed places.
    INCONSISTENT = "inconsistent"
    # The reply quotes words that are not in the text.
    MISQUOTED = "misquoted"
    # The reply has more or fewer tags than there are words.
    WRONG_LENGTH = "wrong_length"
    # The gold itself, given as the reply, does not score as right.
    BAD_GOLD = "bad_gold"
    # The program was stopped at one of the sandbox's limits.
    OVER_LIMIT = "over_limit"
    # Under lm-eval's rules: the start of the prompt did not fit, a thought that had not ended was
    # scored as the answer, or the answer ran into its limit of tokens.
    CUT_PROMPT = "cut_prompt"
    CUT_THOUGHT = "cut_thought"
    CUT_REPLY = "cut_reply"


@dataclass(frozen=True)
class CellName:
    model: str
    benchmark: str
    method: str
    context: str = ""

    def __str__(self) -> str:
        return "/".join(filter(None, (self.model, self.column)))

    @property
    def column(self) -> str:
        """What it has in common with other models' cells."""
        return "/".join(filter(None, (self.benchmark, self.method, self.context)))

    @property
    def benchmark_name(self) -> str:
        return benchmark_in(self.benchmark)


def benchmark_in(label: str) -> str:
    """Return the benchmark's name, without the split and the options that a label may have."""
    return label.partition("(")[0]


@dataclass(frozen=True)
class Cell:
    name: CellName
    benchmark: "Benchmark"
    method: "Method"
    sampling: Sampling
    model_key: str
    key: str
    # Reasons not to read the results as the benchmark's own, such as "simulated".
    marks: tuple[str, ...]
    # The subset of each sample that the protocol leaves out.
    excluded: tuple[str, ...] = ()
    documents: str = ""
    # If its context highlights, the same context without the marks.
    unmarked: str | None = None
    # The model's own system prompt, which opens every call.
    system: str = ""


@dataclass(frozen=True)
class Grade:
    status: Status
    prediction: Answer = None
    scores: Mapping[str, float] = field(default_factory=dict)
    error: str = ""
    # The final reply that the prediction is from.
    reply: str | None = None
    # What one of lm-eval's tasks makes of the sample, which need not be numbers, as JSON.
    values: str | None = None


@dataclass(frozen=True)
class JudgeVerdict:
    """What a judge made of a reply. `score` is None, and `error` says why, if it gave none."""

    # The key of the judge's generation.
    key: str
    # From 0 to 1.
    score: float | None
    text: str | None = None
    error: str = ""
    flag: Flag | None = None
