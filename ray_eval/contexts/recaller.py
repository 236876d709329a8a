"""The highlighter's recaller: a query's entities, and their neighbours in a knowledge graph."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import entry_points, version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ray_eval.contexts.weights import Phrase, Span, phrase, sentences, terms
from ray_eval.core.benchmark import Download
from ray_eval.core.errors import InputError, MissingDataError
from ray_eval.core.keys import digest
from ray_eval.data.downloads import download
from ray_eval.data.files import read_text
from ray_eval.store import fetch_file, file_sha256, open_store

DEFAULT_GRAPH = "wiki27k"
NO_GRAPH = "none"

_ESCAPE = re.compile(r"\\u[0-9A-Fa-f]{4}|\\U000[0-9A-Fa-f]{5}")
_SHA256 = {
    "train.txt": "414b4678d2b6ce80c358b45d302929c5137e5fdc09db171588f213a265567e21",
    "valid.txt": "ba23ae4b045aa2bad56c97d701d2161e05a107332a38c68a855219fde590dfae",
    "test.txt": "3b05a72e99c7e7abe1cd3343d2271235f610e5c1a6574c3373bf80085992fa72",
    "entity2label.txt": "8dfdd6c93bc2f696410a6ddc771278e859b4134ccb9a8d92ebf18086f65d2d28",
}
_COMMIT = "717d09bc1dd00ca0f38419bc82887fa67bc85ea6"
_ORIGIN = f"https://raw.githubusercontent.com/THU-KEG/PKGC/{_COMMIT}/dataset/Wiki27K"
# Wikidata's content (CC0), as chosen by Lv et al., Findings of ACL 2022. The labels come last.
WIKI27K = tuple(Download(f"kg/{name}", f"{_ORIGIN}/{name}", it) for name, it in _SHA256.items())


@dataclass(frozen=True)
class Graph:
    """Each name's neighbours, in either direction. A name is a phrase, joined by spaces."""

    neighbours: Mapping[str, tuple[str, ...]] = field(repr=False)
    fingerprint: str


def load_graph(graph: str, labels: str | None, data: str | None) -> Graph:
    """`graph` is the default, none, or a file of triples. Without `labels`, ids are names."""
    if graph in (DEFAULT_GRAPH, NO_GRAPH) and labels:
        raise InputError("`labels` is for a graph of your own. Name its triples in `graph`.")
    if graph == NO_GRAPH:
        return _read([], None)
    if graph == DEFAULT_GRAPH:
        *triples, names = (_pinned(file, data) for file in WIKI27K)
        return _read(triples, names)
    return _read([_own(graph)], _own(labels) if labels else None)


def _pinned(file: Download, data: str | None) -> Path:
    if not data or fetch_file(data):
        return download(file)
    if path := open_store(data).local_path(file.path):
        return path
    raise MissingDataError(
        f"the highlighter needs the graph {data.rstrip('/')}/{file.path}. Fill the mirror with "
        f"`ray-eval data pull coft --to {data}`, or set `graph` to {NO_GRAPH} or to your own."
    )


def _own(address: str) -> Path:
    if path := fetch_file(address):
        return path
    raise InputError(
        f"there is no file {address}. A graph is a file of triples, {DEFAULT_GRAPH} or {NO_GRAPH}."
    )


def _read(triples: Sequence[Path], labels: Path | None) -> Graph:
    given: dict[str, list[str]] = defaultdict(list)
    if labels:
        for entity, *aliases in _lines(labels, "an id and its labels", range(2, sys.maxsize)):
            given[entity] += aliases

    @cache
    def names(entity: str) -> list[str]:
        spelled = given[entity] if labels else [entity]
        return [name for label in spelled if (name := " ".join(phrase(label)))]

    links = defaultdict(set)
    for path in triples:
        for head, _, tail in _lines(path, "a head, a relation and a tail", range(3, 4)):
            for one, other in ((head, tail), (tail, head)):
                for name in names(one):
                    links[name].update(names(other))
    if triples and not any(links.values()):
        raise InputError(f"{triples[0]} links no two names. Check it, and its `labels`.")
    if links and not labels and all(name.lstrip("qm0123456789 ") == "" for name in links):
        raise InputError(f"{triples[0]} holds ids, not names. Name their file in `labels`.")
    neighbours = {name: tuple(sorted(others - {name})) for name, others in links.items()}
    return Graph(neighbours, digest(neighbours))


def _unescaped(name: str) -> str:
    """Names that come from Wikidata's dumps, as Wiki27K's do, spell only ASCII directly."""
    return _ESCAPE.sub(lambda escape: chr(int(escape[0][2:], 16)), name)


def _lines(path: Path, expected: str, widths: range) -> Iterator[list[str]]:
    for number, line in enumerate(read_text(path).split("\n"), 1):
        cells = [_unescaped(cell.strip()) for cell in line.strip().split("\t")]
        if len(cells) in widths and all(cells):
            yield cells
        elif any(cells):
            raise InputError(
                f"{path}, line {number}: expected {expected}, separated by tabs, "
                f"not {line[:60]!r}. Mend that line."
            )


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
        """Map each entity to its mentions, in the order of first mention."""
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
    """Check that the pipeline is there, without the seconds that importing spaCy takes."""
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
    """Drop the stop words at a phrase's ends, and all of it if one character would be left."""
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
