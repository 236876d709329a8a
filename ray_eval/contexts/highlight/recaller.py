"""The recaller: what a query is about, its neighbours in a graph, and where a text names them."""

import re
from collections import defaultdict
from collections.abc import Iterator, Set
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points, version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ray_eval.contexts.highlight.graph import Graph
from ray_eval.contexts.highlight.units import Phrase, Span, phrase, sentences, terms
from ray_eval.core.errors import InputError
from ray_eval.core.identity import digest
from ray_eval.store.base import file_sha256

DEFAULT_NLP = "en_core_web_sm"

_LONGEST_NAME = 12
_CONTRACTED = re.compile(r"(?:^\w+n't|'(?:d|ll|m|re|ve))$")
_POSSESSIVE = re.compile(r"['’]s$")
_ARTICLES = ("a", "an", "the")


@dataclass(frozen=True)
class Recaller:
    # A spaCy pipeline: a package's name, or a folder.
    nlp: str
    graph: Graph
    # Identifies the pipeline and the graph together.
    key: str

    def mentions(self, query: str, text: str) -> dict[str, list[Span]]:
        """By entity, in the order of first mention."""
        return find(self.candidates(query), text)

    def candidates(self, query: str) -> set[Phrase]:
        nlp = _pipeline(self.nlp)
        stop_words, parsed = nlp.Defaults.stop_words, nlp(query)
        # A name keeps its stop words, as "Will Smith" and "World War I" must.
        names = {_phrase(span.text) for span in parsed.ents}
        names |= {it for it in self._names_in(phrase(query)) if _trimmed(it, stop_words)}
        # Noun phrases find the names that a tagger misses in a query without capitals.
        chunks = {_phrase(span.text) for span in parsed.noun_chunks}
        own = {it[1:] if it[0] in _ARTICLES and it[1:] else it for it in names if it}
        own |= {_trimmed(it, stop_words) for it in chunks - names} - {()}
        near = {name for it in own | names for name in self.graph.neighbours.get(" ".join(it), ())}
        found = own | {it for name in near if _trimmed(it := tuple(name.split()), stop_words)}
        # One stop word or letter, such as "who" of "The Who", would be found everywhere.
        return {it for it in found if it[1:] or _trimmed(it, stop_words)}

    def _names_in(self, query: Phrase) -> Iterator[Phrase]:
        for start in range(len(query)):
            for end in range(start + 1, min(start + _LONGEST_NAME, len(query)) + 1):
                if " ".join(query[start:end]) in self.graph.neighbours:
                    yield query[start:end]


def make_recaller(nlp: str, graph: Graph) -> Recaller:
    """Checks that the pipeline is there, without the seconds that importing spaCy takes."""
    if find_spec("spacy") is None:
        raise InputError(
            "highlighting needs spaCy. Install ray-eval's 'coft' extra on every node: "
            "pip install '.[coft]' in a checkout, or 'WHEEL[coft]'."
        )
    if (folder := Path(nlp).expanduser().absolute()).joinpath("config.cfg").is_file():
        files = sorted(path for path in folder.rglob("*") if path.is_file())
        return Recaller(str(folder), graph, digest([*map(file_sha256, files)], graph.fingerprint))
    if not entry_points(group="spacy_models", name=nlp):
        raise InputError(
            f"the spaCy pipeline {nlp} is neither installed nor a folder. "
            f"On every node, run: python -m spacy download {nlp}"
        )
    return Recaller(nlp, graph, digest(nlp, version(nlp), graph.fingerprint))


def find(candidates: Set[Phrase], text: str) -> dict[str, list[Span]]:
    """Whole words within a sentence, in any case. Where two overlap, the longer has the words."""
    lengths = defaultdict(set)
    for candidate in candidates:
        lengths[candidate[0]].add(len(candidate))
    mentions = defaultdict(list)
    for offset, end in sentences(text):
        words, spans = terms(text[offset:end])
        matches = [
            range(at, at + length)
            for at, word in enumerate(words)
            for length in lengths.get(word, ())
            if at + length <= len(words) and words[at : at + length] in candidates
        ]
        for match in _longest(matches):
            span = offset + spans[match[0]][0], offset + spans[match[-1]][1]
            mentions[" ".join(words[match.start : match.stop])].append(span)
    return dict(mentions)


def _longest(matches: list[range]) -> list[range]:
    kept, taken = [], set[int]()
    for match in sorted(matches, key=len, reverse=True):
        if taken.isdisjoint(match):
            kept.append(match)
            taken.update(match)
    return sorted(kept, key=lambda match: match.start)


def _phrase(text: str) -> Phrase:
    return phrase(_POSSESSIVE.sub("", text))


def _trimmed(words: Phrase, stop_words: Set[str]) -> Phrase:
    """Without stop words at its ends. Empty if no more than one character would be left."""
    # A contraction is one term here, and two stop words to spaCy.
    stems = (_CONTRACTED.sub("", word) for word in words)
    content = [at for at, stem in enumerate(stems) if stem and stem not in stop_words]
    core = words[content[0] : content[-1] + 1] if content else ()
    return core if len("".join(core)) > 1 else ()


@cache
def _pipeline(name: str) -> Any:
    import spacy  # an extra, and slow to import

    nlp = spacy.load(name, exclude=["lemmatizer"])
    if not nlp.has_pipe("parser"):
        raise InputError(f"the spaCy pipeline {name} has no parser. Use one such as {DEFAULT_NLP}.")
    return nlp
