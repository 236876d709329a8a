"""One pass over a run's samples, for all that a report shows and `metrics.json` lacks."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import pyarrow as pa

from ray_eval.analysis import cost
from ray_eval.analysis.confusion import confusion_of
from ray_eval.analysis.kinds import answer_kind, is_weighed
from ray_eval.analysis.measuring import Measured
from ray_eval.analysis.pairing import Side, pair_up, side_of
from ray_eval.analysis.ranking import Standing, duels
from ray_eval.core.cell import CellName
from ray_eval.report.html.excerpts import Excerpts, Member
from ray_eval.store.base import in_parallel
from ray_eval.store.finished import Finished

_CELLS_AT_ONCE = 4


@dataclass(frozen=True)
class Survey:
    # The run's own in their order, and then any of the baseline's run.
    cells: list[dict[str, Any]]
    duels: list[Measured]
    excerpts: Excerpts


def survey(
    run: Finished,
    base: Finished,
    bases: Mapping[CellName, CellName],
    standings: Sequence[Standing],
    budget: int,
) -> Survey:
    """`bases` has, for the run's cells, the cell of `base` that each is compared with."""
    sources = [(run, cell) for cell in run.cells]
    numbers = {(run.run.uri, cell): number for number, cell in enumerate(run.cells)}
    for cell in bases.values():
        if numbers.setdefault((base.run.uri, cell), len(sources)) == len(sources):
            sources.append((base, cell))
    partners = {numbers[run.run.uri, it]: numbers[base.run.uri, to] for it, to in bases.items()}
    groups = defaultdict(list)
    for number in range(len(sources)):
        # A method is set against another, which may be set against another context.
        root = number
        while root in partners:
            root = partners[root]
        groups[sources[root][1].column].append(number)

    def read(number: int) -> Side:
        return side_of(*sources[number], more=(*cost.COLUMNS, "prediction"))

    found = Survey([{} for _ in sources], [], Excerpts(budget))
    spent: dict[CellName, pa.Table] = {}
    for group in groups.values():
        sides = dict(zip(group, in_parallel(read, group, _CELLS_AT_ONCE), strict=True))
        members = []
        for number, side in sides.items():
            flips = {}
            if number in partners:
                pairs = pair_up(sides[partners[number]], side)
                flips = pairs.flips(pairs.metrics[0])
            members.append(Member(number, side, flips))
            found.cells[number] = _described(side, flips, run) | {"base": partners.get(number)}
        own = [side for side in sides.values() if side.run is run]
        spent |= {side.cell: side.table.select(cost.COLUMNS) for side in own}
        found.duels.extend(duels(own, standings))
        found.excerpts.add(members)
    for cell, taken in cost.costs_of(spent):
        found.cells[numbers[run.run.uri, cell]] |= asdict(taken)
    return found


def _described(side: Side, flips: Mapping[str, str], run: Finished) -> dict[str, Any]:
    ids, subsets, statuses = (side.table[it].to_pylist() for it in ("id", "subset", "status"))
    tally = Counter(zip(subsets, statuses, (flips.get(id_, "") for id_ in ids), strict=True))
    confusion = confusion_of(run.record, side.cell, side.table) if side.run is run else {}
    source = side.run.record["rescored_from"]["id"] if side.run.run.inner else side.run.run.id
    name = side.cell.model if side.run is run else f"{side.cell.model} in {source}"
    return {
        **asdict(replace(side.cell, model=name)),
        # In its own run, if that is the baseline's.
        "foreignName": None if side.run is run else side.cell.model,
        "answers": answer_kind(side.run.record, side.cell),
        "isWeighed": is_weighed(side.run.record, side.cell),
        "samples": len(ids),
        "tally": [[*kind, count] for kind, count in tally.items()],
        "confusion": [[*labels, count] for labels, count in confusion.items()],
    }
