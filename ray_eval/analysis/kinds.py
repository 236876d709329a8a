"""What a cell's answers and calls are, going by its run's record alone."""

from ray_eval.core.cell import CellName
from ray_eval.store.runs import Record

# Only an own benchmark has a scorer in the record.
_BUILT_IN = {
    "vinli": "labels",
    "vihos": "spans",
    "niivtb_pos": "tags",
    "ud_vtb_pos": "tags",
    "vsmec": "label_set",
}


def answer_kind(record: Record, cell: CellName) -> str | None:
    """The name of its scorer, or of the one that it is like; `label_set` for several labels."""
    if not (scorer := record["data"].get(cell.benchmark, {}).get("scorer")):
        return _BUILT_IN.get(cell.benchmark_name)
    name: str = scorer["name"]
    return "label_set" if name == "labels" and scorer.get("several") else name


def is_weighed(record: Record, cell: CellName) -> bool:
    """Whether its calls give the log-probabilities of a choice's tokens, and no text."""
    sampling = record["cells"].get(str(cell), {}).get("sampling") or {}
    return sampling.get("max_tokens") == 0
