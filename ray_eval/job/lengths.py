"""How long each sample's replies were in earlier runs of the same cell."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from statistics import fmean

from ray_eval.core.cell import Cell, CellName
from ray_eval.core.errors import RayEvalError
from ray_eval.job.backlog import Backlog
from ray_eval.store.base import Store, in_parallel
from ray_eval.store.runs import Record, Run, newest_first
from ray_eval.store.samples import samples_key
from ray_eval.store.tables import get_table

# Tokens by the sample's id.
Lengths = Mapping[str, float]
Source = tuple[Run, CellName]

_RUNS = 50
# A second evens out the replies that ran on by chance. Each is a whole file to fetch.
_SOURCES = 2
_FILES_AT_ONCE = 4


def known_lengths(store: Store, backlogs: Sequence[Backlog]) -> dict[CellName, Lengths]:
    """For the cells that have something to generate."""
    asked = {
        name: backlog.cells[name]
        for backlog in backlogs
        for name in {item.cell for item in backlog.to_generate}
    }
    runs = newest_first(store, readable_only=True) if asked else []
    ended = [(run, record) for run, record in runs if record["finished_at"]][:_RUNS]
    sources = {name: _sources(cell, ended) for name, cell in asked.items()}
    files = list({source for found in sources.values() for source in found})
    read = dict(zip(files, in_parallel(_read, files, _FILES_AT_ONCE), strict=True))
    means = {found: _mean([read[it] for it in found]) for found in set(sources.values())}
    return {name: means[found] for name, found in sources.items()}


def _sources(cell: Cell, runs: Sequence[tuple[Run, Record]]) -> tuple[Source, ...]:
    """A model of the same name comes first, and then the newest."""
    found = [
        (run, name)
        for run, record in runs
        for model, known in reversed(record["models"].items())
        if (known["engine"] == "simulated") == ("simulated" in cell.marks)
        and record["cells"].get(str(name := replace(cell.name, model=model)), {}).get("method")
        == cell.key
    ]
    return tuple(sorted(found, key=lambda source: source[1] != cell.name)[:_SOURCES])


def _read(source: Source) -> Lengths:
    run, cell = source
    # The order is only a matter of speed, so a damaged run is passed over.
    with suppress(RayEvalError):
        table = get_table(run.store, samples_key(run, cell), ["id", "completion_tokens"])
        return dict(zip(*table.drop_null().to_pydict().values(), strict=True))
    return {}


def _mean(sources: Sequence[Lengths]) -> Lengths:
    lengths = defaultdict(list)
    for source in sources:
        for id_, tokens in source.items():
            lengths[id_].append(tokens)
    return {id_: fmean(tokens) for id_, tokens in lengths.items()}
