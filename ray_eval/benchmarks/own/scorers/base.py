"""A scorer knows one kind of answer: how its gold is written, asked for, parsed and scored."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict

from ray_eval.core.generation import Reply
from ray_eval.core.metric import Metric, Scores
from ray_eval.core.rows import Row, map_rows
from ray_eval.core.sample import Answer, Flagged, Problem, Sample, texts


@dataclass(frozen=True)
class Entry:
    """A row, and its sample before that has a gold."""

    row: Row
    gold_column: str
    # The first that the prompt names.
    prompt_column: str
    sample: Sample

    def completed(self, gold: Answer, **problem: Any) -> Sample:
        return replace(self.sample, gold=gold, problem=replace(self.sample.problem, **problem))


class Scorer(BaseModel):
    """A subclass's fields are the options that a job may set."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False
    )

    name: ClassVar[str]
    summary: ClassVar[str]
    default_method: ClassVar[str] = "direct"
    max_tokens: ClassVar[int] = 1024
    has_options: ClassVar[bool] = False
    needs_gold: ClassVar[bool] = True
    # Whether a gold may be an object with fields.
    takes_objects: ClassVar[bool] = False
    # Whether its answers are parts of the prompt, which must then be one column as it stands.
    marks_prompt: ClassVar[bool] = False

    @property
    def revision(self) -> object:
        """Raise it when `parse` or `score` changes."""
        return 3

    @property
    def answer_format(self) -> str:
        return "the answer alone"

    @property
    @abstractmethod
    def metrics(self) -> Sequence[Metric]:
        """The primary one first. Each must have a formula."""

    def sample(self, entry: Entry) -> Sample:
        """The entry's sample with its gold. A scorer defines either this or `samples`."""
        raise NotImplementedError

    def samples(self, entries: Sequence[Entry]) -> Iterable[Sample]:
        """All at once, where one row's gold may show what another's means."""
        return map_rows(self.sample, entries)

    @abstractmethod
    def parse(self, reply: Reply, problem: Problem) -> Answer | Flagged: ...

    @abstractmethod
    def score(self, prediction: Answer, sample: Sample) -> Scores: ...

    def agree(self, a: Answer, b: Answer, problem: Problem) -> bool:
        return False

    def spell(self, sample: Sample) -> str:
        return texts(sample.gold)[0]

    def to_dict(self) -> dict[str, Any]:
        """As it could be written in a job."""
        return {"name": self.name, **self.model_dump(mode="json", exclude_defaults=True)}
