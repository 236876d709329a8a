"""Where the driver and the generate stages meet.

Ray Data keeps its actors to itself, so the driver posts each model's replicas here, and each
stage posts its progress.
"""

import math
from dataclasses import dataclass, field
from typing import Any

from ray_eval.core.generation import Runtime


@dataclass(frozen=True)
class Server:
    """A replica that is ready."""

    name: str
    # The replica itself, or on Ray its actor.
    replica: Any
    ticket: str
    slots: int
    runtime: Runtime = field(default_factory=Runtime)


@dataclass(frozen=True)
class Roster:
    servers: tuple[Server, ...] = ()
    # Why there will be no more replicas, once that is so.
    given_up: str = ""
    # The most samples that one replica may hold, so that some are left for those yet to come.
    share: float = math.inf


@dataclass
class Tally:
    generated: int = 0
    failed: int = 0
    tokens: int = 0
    first_error: str = ""
    # Replicas that the stage has stopped using, though the driver may still reach them.
    unreachable: set[str] = field(default_factory=set)
    # Whether no sample is waiting, so that another replica would get none.
    all_started: bool = False
    # Replicas that the stage has no more work for.
    dry: set[str] = field(default_factory=set)


class Board:
    def __init__(self) -> None:
        self._rosters: dict[str, Roster] = {}
        self._tallies: dict[str, Tally] = {}

    def post_rosters(self, rosters: dict[str, Roster]) -> dict[str, Tally]:
        self._rosters = rosters
        return self._tallies

    def post_tally(self, model: str, tally: Tally) -> Roster:
        self._tallies[model] = tally
        return self._rosters.get(model, Roster())
