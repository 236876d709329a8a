"""Short answers in words. A gold may be a list of aliases."""

from collections.abc import Iterator, Sequence

from ray_eval.benchmarks.own.scorers.base import Entry, Scorer
from ray_eval.core.generation import Reply
from ray_eval.core.metric import Metric, Scores
from ray_eval.core.sample import Answer, Problem, Sample, texts
from ray_eval.scoring.final_text import final_literal
from ray_eval.scoring.formulas import formulated
from ray_eval.scoring.overlap import same_words, squad_overlap

_EXACT_MATCH = formulated("exact_match", right_or_wrong=True)


class _Text(Scorer):
    def samples(self, entries: Sequence[Entry]) -> Iterator[Sample]:
        for entry in entries:
            row, column = entry.row, entry.gold_column
            aliases = row.texts(column)
            if any("\n" in alias for alias in aliases):
                raise row.error(
                    f"{column!r} has several lines, and an answer is one. "
                    "Join them, or use `scorer: judge`."
                )
            if aliases[0].startswith("{") and "answer_start" in aliases[0]:
                raise row.error(f"{column!r} is an object. Name a field: `gold: {column}.text`.")
            yield entry.completed([*aliases] if aliases[1:] else aliases[0])

    def parse(self, reply: Reply, problem: Problem) -> Answer:
        return final_literal(reply)


class Exact(_Text):
    name = "exact"
    summary = "The gold's text, but for case, spacing and a closing full stop"

    case_sensitive: bool = False

    @property
    def metrics(self) -> list[Metric]:
        return [_EXACT_MATCH]

    def score(self, prediction: Answer, sample: Sample) -> Scores:
        golds = texts(sample.gold)
        # The parser takes the marks off `*x*` or `<b>`, even where they are the gold's own.
        golds += [final_literal(Reply.announcing(gold)) or gold for gold in golds]
        right = prediction is not None and self._folded(prediction) in map(self._folded, golds)
        return {"exact_match": right}

    def agree(self, a: Answer, b: Answer, problem: Problem) -> bool:
        return self._folded(a) == self._folded(b)

    def _folded(self, answer: Answer) -> str:
        text = " ".join(str(answer).removesuffix(".").removesuffix("。").split())
        return text if self.case_sensitive else text.casefold()


class TokenF1(_Text):
    name = "token_f1"
    summary = "The overlap of words with the gold, as in SQuAD"

    @property
    def metrics(self) -> list[Metric]:
        return [formulated("f1"), _EXACT_MATCH]

    def score(self, prediction: Answer, sample: Sample) -> Scores:
        if prediction is None:
            return {"f1": 0, "exact_match": 0}
        return squad_overlap(str(prediction), texts(sample.gold))

    def agree(self, a: Answer, b: Answer, problem: Problem) -> bool:
        return same_words(str(a), str(b))
