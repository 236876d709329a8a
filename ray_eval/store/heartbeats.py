"""`runs/<run-id>/drivers/`: what each driver last said, by which others know that it lives."""

import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

import psutil

from ray_eval.core.errors import DamagedError
from ray_eval.core.progress import Progress
from ray_eval.store.runs import Run, get_json, put_json

BEAT_SECONDS = 5.0
# A driver that has missed this many seconds of beats counts as dead.
SILENCE_SECONDS = 30.0

Ending = Literal["interrupted", "failed"]


@dataclass(frozen=True, kw_only=True)
class Heartbeat:
    # `<turn>-<random>`. A driver that takes a run over has a later turn.
    driver: str
    host: str
    pid: int
    # Where `pid` names this process, and no other. Empty if that cannot be told.
    machine: str
    # When it was written, in seconds since 1970.
    at: float
    # The driver has yet to see that it is alone, and withdraws if it is not.
    is_claim: bool = False
    models: tuple[Progress, ...] = ()
    events: tuple[str, ...] = ()
    ending: Ending | None = None
    error: str = ""

    @property
    def is_live(self) -> bool:
        if self.ending or time.time() - self.at > SILENCE_SECONDS:
            return False
        return not self.machine or self.machine != this_machine() or _runs(self.pid)


def this_machine() -> str:
    """Two containers may share a host name and a kernel, and still number processes apart."""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{socket.gethostname()}/{boot}/{Path('/proc/self/ns/pid').stat().st_ino}"
    return ""


def turn(driver: str) -> int:
    return int(driver.partition("-")[0])


def drivers(run: Run) -> list[str]:
    """List the drivers that have a heartbeat, the latest last."""
    names = (entry.key.rpartition("/")[2] for entry in run.store.files(run.key("drivers")))
    ours = (name.removesuffix(".json") for name in names if name.partition("-")[0].isdecimal())
    return sorted(ours, key=turn)


def read(run: Run, drivers: Sequence[str]) -> list[Heartbeat]:
    """A heartbeat that is damaged is no sign of life."""
    beats = []
    for driver in drivers:
        with suppress(DamagedError):
            beats.append(get_json(run, _name(driver), Heartbeat))
    return [beat for beat in beats if beat]


def read_all(run: Run) -> list[Heartbeat]:
    return read(run, drivers(run))


def write(run: Run, beat: Heartbeat) -> None:
    put_json(run, _name(beat.driver), asdict(beat))


def delete(run: Run, driver: str) -> None:
    run.store.delete(run.key(_name(driver)))


def _name(driver: str) -> str:
    return f"drivers/{driver}.json"


def _runs(pid: int) -> bool:
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False
