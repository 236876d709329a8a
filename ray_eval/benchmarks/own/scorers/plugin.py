"""The base of a user's own scorer, and what makes one behave as the others do."""

import json
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import InstanceOf

from ray_eval.benchmarks.own.columns import value_of
from ray_eval.benchmarks.own.scorers.base import Entry, Scorer
from ray_eval.core.generation import Reply
from ray_eval.core.metric import Metric, Scores
from ray_eval.core.plugins import Plugin, plugin_errors
from ray_eval.core.sample import Answer, Problem, Sample
from ray_eval.scoring.formulas import formulated
from ray_eval.scoring.parsing.text import final_text


class ScorerPlugin(Plugin):
    """Set `name` and `metrics`, and define `score`. Fields are the options that a job may set."""

    # The primary one first. `bool` is right or wrong, and `float` is anything from 0 to 1.
    metrics: ClassVar[Mapping[str, type]]
    answer_format: ClassVar[str] = "the answer alone"

    def parse(self, reply: Reply) -> Any:
        """The answer as a JSON value. None if there is none, which scores 0."""
        return final_text(reply)

    @abstractmethod
    def score(self, prediction: Any, gold: Any) -> Mapping[str, float]:
        """A score for each metric. The gold is text, or a list or mapping of texts."""


class Plugged(Scorer):
    takes_objects = True

    plugin: InstanceOf[ScorerPlugin]

    @property
    def revision(self) -> object:
        return self.plugin.source_key

    @property
    def answer_format(self) -> str:
        return self.plugin.answer_format

    @property
    def metrics(self) -> list[Metric]:
        declared = self.plugin.metrics.items()
        return [formulated(name, right_or_wrong=kind is bool) for name, kind in declared]

    def sample(self, entry: Entry) -> Sample:
        if (gold := value_of(entry.row, entry.gold_column)) == "":
            raise entry.row.error(f"{entry.gold_column!r} is empty. Fill it in, or remove the row.")
        return entry.completed(gold)

    def parse(self, reply: Reply, problem: Problem) -> Answer:
        with plugin_errors(type(self.plugin)):
            answer: Answer = json.loads(json.dumps(self.plugin.parse(reply), allow_nan=False))
        return answer

    def score(self, prediction: Answer, sample: Sample) -> Scores:
        if prediction is None:
            return dict.fromkeys(self.plugin.metrics, 0)
        with plugin_errors(type(self.plugin)):
            scores = self.plugin.score(prediction, sample.gold)
            return {
                name: _checked(scores, name, kind) for name, kind in self.plugin.metrics.items()
            }

    def spell(self, sample: Sample) -> str:
        return str(sample.gold[0] if isinstance(sample.gold, list) and sample.gold else sample.gold)

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.plugin.name,
            **self.plugin.model_dump(mode="json", exclude_defaults=True),
        }


def _checked(scores: object, name: str, kind: type) -> float:
    if not (isinstance(scores, Mapping) and name in scores):
        raise ValueError(f"`score` must return a dictionary with {name!r}")
    value = scores[name]
    if not (value in (0, 1) if kind is bool else 0 <= value <= 1):
        allowed = "True or False" if kind is bool else "from 0 to 1"
        raise ValueError(f"{name!r} is {value!r}, and must be {allowed}")
    return float(value)
