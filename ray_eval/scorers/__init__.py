"""The scorers that a benchmark can name, and that a plug-in can use or extend."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import InstanceOf

from ray_eval.core.generation import Reply
from ray_eval.core.plugins import Configurable, PluginRef
from ray_eval.core.sample import Answer, Problem, Sample
from ray_eval.core.scorer import Metric, Scorer, Scores
from ray_eval.scorers.choice import Choice
from ray_eval.scorers.code import Code
from ray_eval.scorers.extract.text import final_text
from ray_eval.scorers.labels import Labels
from ray_eval.scorers.maths import Maths
from ray_eval.scorers.number import Number
from ray_eval.scorers.rubric import Rubric, rubric_prompt
from ray_eval.scorers.spans import Spans
from ray_eval.scorers.structured import Json
from ray_eval.scorers.tags import Tags
from ray_eval.scorers.text import Exact, TokenF1

__all__ = ["Choice", "Exact", "Labels", "Maths", "Number", "Rubric", "Spans", "Tags", "TokenF1"]
__all__ += ["Code", "Json", "rubric_prompt"]

SCORERS: dict[str, type[Scorer]] = {
    it.name: it
    for it in (Exact, Number, Choice, TokenF1, Labels, Spans, Tags, Maths, Code, Json, Rubric)
}


class ScorerPlugin(Configurable):
    """Set `name` and `metrics`, and define `score`. Fields are the options that a job may set."""

    # The first is the primary one. `bool` is right or wrong, and `float` is anything from 0 to 1.
    metrics: ClassVar[Mapping[str, type]]
    answer_format: ClassVar[str] = "the answer alone"

    def parse(self, reply: Reply) -> Any:
        """Return the answer as a JSON value, or None if there is none, which scores 0."""
        return final_text(reply)

    @abstractmethod
    def score(self, prediction: Any, gold: Any) -> Mapping[str, float]:
        """Return a score for each metric. The gold is text, or a list or mapping of texts."""


class PluginScorer(Scorer):
    """A `ScorerPlugin` as a `Scorer`."""

    inner: InstanceOf[ScorerPlugin]

    @property
    def plugin(self) -> PluginRef | None:
        return self.inner.plugin

    @property
    def answer_format(self) -> str:  # type: ignore[override]
        return self.inner.answer_format

    @property
    def metrics(self) -> list[Metric]:  # type: ignore[override]
        return [Metric(name, right_or_wrong=it is bool) for name, it in self.inner.metrics.items()]

    def parse(self, reply: Reply, problem: Problem) -> Any:
        return self.inner.parse(reply)

    def score(self, prediction: Answer, sample: Sample) -> Scores:
        if prediction is None:
            return dict.fromkeys(self.inner.metrics, 0)
        scores = self.inner.score(prediction, sample.gold)
        if not isinstance(scores, Mapping):
            return scores
        return {name: scores[name] for name in self.inner.metrics if name in scores}

    def to_dict(self) -> dict[str, Any]:
        return self.inner.to_dict()
