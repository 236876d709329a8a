"""How far a free-text answer overlaps its aliases: by the protocols' recipes, and by SQuAD's."""

import re
import string
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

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


def span_overlap(prediction: str, golds: Sequence[str]) -> Scores:
    """Each metric with its best gold. Empty text means no answer, and matches only itself."""

    def f1(split: Callable[[str], Iterable[str]]) -> float:
        pairs = ((Counter(split(prediction)), Counter(split(gold))) for gold in golds)
        return max(_f1(*pair)[0] if any(pair) else 1 for pair in pairs)

    return {
        "f1": f1(lambda text: set(text.split())),
        "em": prediction in golds,
        "official_f1": f1(syllables),
        "official_em": syllables(prediction) in map(syllables, golds),
    }


def squad_overlap(prediction: str, aliases: Sequence[str]) -> Scores:
    """As SQuAD's, but "A" or "+", of which it would leave nothing, is a word as it stands."""
    words, *golds = (_words(text) or [text.lower()] for text in (prediction, *aliases))
    f1 = max(_f1(Counter(words), Counter(gold))[0] for gold in golds)
    return {"f1": f1, "exact_match": words in golds}


def syllables(text: str) -> list[str]:
    """As ViQuAD's script has them. It drops no articles, since "an" is Vietnamese too."""
    return text.lower().translate(_NO_PUNCTUATION).split()


def same_words(a: str, b: str) -> bool:
    return _words(a) == _words(b)


def _words(text: str) -> list[str]:
    return _ARTICLES.sub(" ", " ".join(syllables(text))).split()


def _f1(predicted: Counter[str], gold: Counter[str]) -> tuple[float, float, float]:
    """F1, precision and recall. F1 is one quotient, so that equal ones compare as equal."""
    if not (shared := (predicted & gold).total()):
        return 0, 0, 0
    f1 = 2 * shared / (predicted.total() + gold.total())
    return f1, shared / predicted.total(), shared / gold.total()
