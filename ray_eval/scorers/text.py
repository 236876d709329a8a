"""Scores short answers in words. A gold may be a list of aliases."""

import re
import string
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import ClassVar

from pydantic import JsonValue

from ray_eval.core.generation import Reply
from ray_eval.core.rows import Row
from ray_eval.core.sample import Answer, Problem, Sample, texts
from ray_eval.core.scorer import Draft, Metric, Scorer, Scores
from ray_eval.scorers.extract.markup import without_bold
from ray_eval.scorers.extract.text import announced, bare, final_literal, final_text

_EXACT_MATCH = Metric("exact_match", right_or_wrong=True)
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLES = re.compile(r"\b(?:a|an|the)\b")
NO_ANSWER = "Không có câu trả lời"
_ABSTENTION = re.compile(rf"\W*{NO_ANSWER}(?: trong đoạn văn)?\W*", re.IGNORECASE)
_QUOTES = "\"'“”‘’"


class _Text(Scorer):
    version = 3

    def read_gold(self, draft: Draft) -> Sample:
        row, column = draft.row, draft.gold_column
        aliases = row.texts(column)
        if any("\n" in alias for alias in aliases):
            raise row.error(
                f"{column!r} has several lines, and an answer is one. "
                "Join them, or use `scorer: judge`."
            )
        if aliases[0].startswith("{") and "answer_start" in aliases[0]:
            raise row.error(f"{column!r} is an object. Name a field: `gold: {column}.text`.")
        return draft.completed([*aliases] if aliases[1:] else aliases[0])


class Exact(_Text):
    name = "exact"
    summary = "The gold's text, but for case, spacing and a closing full stop"
    metrics = (_EXACT_MATCH,)

    case_sensitive: bool = False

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

    def same_answer(self, a: Answer, b: Answer, problem: Problem) -> bool:
        return self._folded(bare(str(a))) == self._folded(bare(str(b)))

    def _folded(self, answer: Answer) -> str:
        text = " ".join(str(answer).removesuffix(".").removesuffix("。").split())
        return text if self.case_sensitive else text.casefold()


class TokenF1(_Text):
    name = "token_f1"
    summary = "The overlap of words with the gold, as in SQuAD"
    metrics: ClassVar[Sequence[Metric]] = (Metric("f1"), _EXACT_MATCH)

    def parse(self, reply: Reply, problem: Problem) -> Answer:
        return final_text(reply)

    def score(self, prediction: Answer, sample: Sample) -> Scores:
        if prediction is None:
            return {metric.name: 0 for metric in self.metrics}
        return self.overlap(str(prediction), texts(sample.gold))

    def overlap(self, prediction: str, aliases: Sequence[str]) -> Scores:
        """Score as SQuAD does, but keep an answer such as "A" or "+", which it would erase."""
        words, *golds = (_words(text) or [text.lower()] for text in (prediction, *aliases))
        return {"f1": max(_f1(words, gold)[0] for gold in golds), "exact_match": words in golds}

    def same_answer(self, a: Answer, b: Answer, problem: Problem) -> bool:
        return _words(str(a)) == _words(str(b))


def _fractions(*names: str) -> tuple[Metric, ...]:
    return tuple(Metric(it, unit="fraction", right_or_wrong=it.endswith("em")) for it in names)


class ShortAnswer(TokenF1):
    """COFT's protocol for open-domain questions, beside the figures of SQuAD's own script."""

    metrics = _fractions("f1", "precision", "recall", "em", "official_f1", "official_em")
    answer_format = "the answer alone, in as few words as possible and with no full stop"

    def overlap(self, prediction: str, aliases: Sequence[str]) -> Scores:
        words, golds = _words(prediction), [_words(alias) for alias in aliases]
        as_sets = (_f1(set(words), set(gold)) for gold in golds)
        f1, precision, recall = max(as_sets, key=lambda figures: figures[0])
        return {
            "f1": f1,
            "precision": precision,
            "recall": recall,
            "em": bool(words) and prediction in aliases,
            "official_f1": max(_f1(words, gold)[0] for gold in golds),
            "official_em": words in golds,
        }

    def parse_prediction(self, items: list[JsonValue], problem: Problem) -> Answer:
        """Take the first of several answers, as the published evaluations do."""
        if items and isinstance(items[0], list | dict):
            raise ValueError("give the answer as text.")
        # Empty text stays text: SQuAD's script matches it with an alias such as "*".
        return "".join(Row("", {"": [*items[:1]]}).lines(""))


class PassageSpan(ShortAnswer):
    """VLUE's protocol for a span of a passage. Empty text is the answer that there is none."""

    metrics = _fractions("f1", "em", "official_f1", "official_em")
    abstains = True

    def parse(self, reply: Reply, problem: Problem) -> Answer:
        answer, found = final_text(reply) or "", announced(reply)
        if any(map(_ABSTENTION.fullmatch, [answer, *([] if found.marked else found.lines[-1:])])):
            return ""
        # The official script would take punctuation alone for an abstention.
        if not any(map(str.isalnum, answer)):
            return None
        inner = answer.removesuffix(".").strip(_QUOTES)
        spellings = (answer, answer.removesuffix("."), inner, inner.removesuffix("."))
        return next((it for it in spellings if it in problem.unmarked_documents[0]), answer)

    def overlap(self, prediction: str, aliases: Sequence[str]) -> Scores:
        def f1(split: Callable[[str], Collection[str]]) -> float:
            pairs = ((split(prediction), split(gold)) for gold in aliases)
            return max(_f1(*pair)[0] if any(pair) else 1 for pair in pairs)

        return {
            "f1": f1(lambda text: set(text.split())),
            "em": prediction in aliases,
            "official_f1": f1(_syllables),
            "official_em": _syllables(prediction) in map(_syllables, aliases),
        }

    def parse_prediction(self, items: list[JsonValue], problem: Problem) -> Answer:
        answer = super().parse_prediction(items, problem)
        return "" if _ABSTENTION.fullmatch(str(answer)) else answer

    def same_answer(self, a: Answer, b: Answer, problem: Problem) -> bool:
        return _syllables(str(a)) == _syllables(str(b))

    def format_gold(self, sample: Sample) -> str:
        return super().format_gold(sample) or NO_ANSWER


def _syllables(text: str) -> list[str]:
    """Split as ViQuAD's script does. It drops no articles, since "an" is Vietnamese too."""
    return text.lower().translate(_NO_PUNCTUATION).split()


def _words(text: str) -> list[str]:
    return _ARTICLES.sub(" ", " ".join(_syllables(text))).split()


def _f1(predicted: Collection[str], gold: Collection[str]) -> tuple[float, float, float]:
    """Return F1, precision and recall. F1 is one quotient, so that equal ones compare as equal."""
    if not (shared := (Counter(predicted) & Counter(gold)).total()):
        return 0, 0, 0
    return 2 * shared / (len(predicted) + len(gold)), shared / len(predicted), shared / len(gold)
