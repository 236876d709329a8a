"""Short answers in words. A gold may be a list of aliases."""

from ray_eval.benchmarks.own.scorers.base import Entry, Scorer
from ray_eval.core.generation import Reply
from ray_eval.core.metric import Metric, Scores
from ray_eval.core.sample import Answer, Problem, Sample, texts
from ray_eval.scoring.formulas import formulated
from ray_eval.scoring.overlap import same_words, squad_overlap
from ray_eval.scoring.parsing.markup import without_bold
from ray_eval.scoring.parsing.text import bare, final_literal, final_text

_EXACT_MATCH = formulated("exact_match", right_or_wrong=True)


class _Text(Scorer):
    def sample(self, entry: Entry) -> Sample:
        row, column = entry.row, entry.gold_column
        aliases = row.texts(column)
        if any("\n" in alias for alias in aliases):
            raise row.error(
                f"{column!r} has several lines, and an answer is one. "
                "Join them, or use `scorer: judge`."
            )
        if aliases[0].startswith("{") and "answer_start" in aliases[0]:
            raise row.error(f"{column!r} is an object. Name a field: `gold: {column}.text`.")
        return entry.completed([*aliases] if aliases[1:] else aliases[0])


class Exact(_Text):
    name = "exact"
    summary = "The gold's text, but for case, spacing and a closing full stop"

    case_sensitive: bool = False

    @property
    def metrics(self) -> list[Metric]:
        return [_EXACT_MATCH]

    def parse(self, reply: Reply, problem: Problem) -> Answer:
        return final_literal(reply)

    def score(self, prediction: Answer, sample: Sample) -> Scores:
        if prediction is None:
            return {"exact_match": False}
        # The marks around `*x*` or `<b>` may be the gold's own, or only the reply's.
        said = {self._folded(it) for it in (prediction, bare(str(prediction)))}
        golds = {
            self._folded(it) for gold in texts(sample.gold) for it in (gold, without_bold(gold)[0])
        }
        return {"exact_match": bool(said & golds)}

    def agree(self, a: Answer, b: Answer, problem: Problem) -> bool:
        return self._folded(bare(str(a))) == self._folded(bare(str(b)))

    def _folded(self, answer: Answer) -> str:
        text = " ".join(str(answer).removesuffix(".").removesuffix("。").split())
        return text if self.case_sensitive else text.casefold()


class TokenF1(_Text):
    name = "token_f1"
    summary = "The overlap of words with the gold, as in SQuAD"

    @property
    def metrics(self) -> list[Metric]:
        return [formulated("f1"), _EXACT_MATCH]

    def parse(self, reply: Reply, problem: Problem) -> Answer:
        return final_text(reply)

    def score(self, prediction: Answer, sample: Sample) -> Scores:
        if prediction is None:
            return {"f1": 0, "exact_match": 0}
        return squad_overlap(str(prediction), texts(sample.gold))

    def agree(self, a: Answer, b: Answer, problem: Problem) -> bool:
        return same_words(str(a), str(b))
