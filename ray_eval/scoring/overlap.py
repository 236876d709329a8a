"""How far a free-text answer overlaps its aliases: by COFT's summary, and by SQuAD's script."""

import re
import string
from collections import Counter
from collections.abc import Sequence

from ray_eval.core.metric import Scores

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLES = re.compile(r"\b(?:a|an|the)\b")


def overlap(prediction: str, aliases: Sequence[str]) -> Scores:
    words, golds = _words(prediction), [_words(alias) for alias in aliases]
    as_sets = (_f1(Counter(set(words)), Counter(set(gold))) for gold in golds)
    f1, precision, recall = max(as_sets, key=lambda figures: figures[0])
    return {
        "f1": f1,
        "precision": precision,
        "recall": recall,
        "em": bool(words) and prediction in aliases,
        "official_f1": max(_f1(Counter(words), Counter(gold))[0] for gold in golds),
        "official_em": words in golds,
    }


def same_words(a: str, b: str) -> bool:
    return _words(a) == _words(b)


def _words(text: str) -> list[str]:
    return _ARTICLES.sub(" ", text.lower().translate(_NO_PUNCTUATION)).split()


def _f1(predicted: Counter[str], gold: Counter[str]) -> tuple[float, float, float]:
    """F1, precision and recall. F1 is one quotient, so that equal ones compare as equal."""
    if not (shared := (predicted & gold).total()):
        return 0, 0, 0
    f1 = 2 * shared / (predicted.total() + gold.total())
    return f1, shared / predicted.total(), shared / gold.total()
