"""What a job would do, as a dry run tells it."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class CellPreview:
    model: str
    benchmark: str
    method: str
    context: str
    samples: int
    # Of those, how many have a reply in the store.
    stored: int
    # The first call of the first sample, as the model would see it.
    prompt: str
    # Of the samples' first calls: their sum, and the longest.
    prompt_tokens: int
    longest_prompt: int
    # Whether the counts are the model's own tokenizer's.
    exact: bool
    max_tokens: int
    # Both are None if the window is not known.
    window: int | None
    over_window: int | None


@dataclass(frozen=True, kw_only=True)
class Preview:
    store: str
    # The address of the run that the job would go on with. None if it would begin one.
    resumes: str | None
    cells: tuple[CellPreview, ...]
    judge: str | None
    # The most replies that the judge could be asked about, and how it would be asked.
    judge_calls: int
    judge_prompt: str | None
    notes: tuple[str, ...]
