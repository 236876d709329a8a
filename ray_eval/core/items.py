"""A unit of work, and the outcome of generating it."""

from dataclasses import dataclass

from ray_eval.core.cell import CellName
from ray_eval.core.generation import Generation
from ray_eval.core.keys import score_key
from ray_eval.core.sample import Sample, Slotted


@dataclass(frozen=True, slots=True)
class WorkItem(Slotted):
    """One sample in one cell."""

    cell: CellName
    sample: Sample
    key: str
    scorer_version: int

    @property
    def score_key(self) -> str:
        """This is worked out on each use, since a million of them would take 100 MB."""
        return score_key(self.key, self.scorer_version, self.sample)


@dataclass(frozen=True)
class GenerationResult:
    """An item's generation, or the reason why it has none."""

    item: WorkItem
    generation: Generation | None = None
    error: str = ""
    cached: bool = False
