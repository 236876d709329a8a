"""The knowledge graph in which the recaller finds an entity's neighbours."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from ray_eval.contexts.highlight.units import phrase
from ray_eval.core.benchmark import Download
from ray_eval.core.errors import InputError, MissingDataError
from ray_eval.core.identity import digest
from ray_eval.datasets.download import download, github
from ray_eval.datasets.text import read_text
from ray_eval.store import fetch_file, open_store

DEFAULT_GRAPH = "wiki27k"
NO_GRAPH = "none"

_ESCAPE = re.compile(r"\\u[0-9A-Fa-f]{4}|\\U000[0-9A-Fa-f]{5}")
_SHA256 = {
    "train.txt": "414b4678d2b6ce80c358b45d302929c5137e5fdc09db171588f213a265567e21",
    "valid.txt": "ba23ae4b045aa2bad56c97d701d2161e05a107332a38c68a855219fde590dfae",
    "test.txt": "3b05a72e99c7e7abe1cd3343d2271235f610e5c1a6574c3373bf80085992fa72",
    "entity2label.txt": "8dfdd6c93bc2f696410a6ddc771278e859b4134ccb9a8d92ebf18086f65d2d28",
}
_ORIGIN = github("THU-KEG/PKGC", "717d09bc1dd00ca0f38419bc82887fa67bc85ea6", "dataset/Wiki27K")
# Wikidata's content (CC0), as chosen by Lv et al., Findings of ACL 2022. The labels come last.
WIKI27K = tuple(Download(f"kg/{name}", f"{_ORIGIN}/{name}", it) for name, it in _SHA256.items())


@dataclass(frozen=True)
class Graph:
    """By name, and in either direction. A name is a phrase, joined by spaces."""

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
