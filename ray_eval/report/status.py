"""A run's status, for a terminal or a log."""

from datetime import UTC, datetime, timedelta

from ray_eval.core.progress import RunStatus, State
from ray_eval.report.tables import inert, print_table

_MEANINGS: dict[State, str] = {
    "dead": "Its driver stopped without a word.",
    "interrupted": "Its driver was told to stop.",
    "failed": "Mend the cause below.",
    "incomplete": "Some samples are unscored.",
}


def print_status(status: RunStatus) -> None:
    print(f"{status.run}: {status.state}.")
    if meaning := _MEANINGS.get(status.state):
        origin = status.rescored_from
        print(
            meaning,
            f"Rescore {origin} again." if origin else "Run the same job again to finish it.",
        )
    if status.rescored_from:
        print(f"a rescoring of {status.rescored_from}")
    print(f"started {_when(status.started_at)}")
    if status.finished_at:
        print(f"finished {_when(status.finished_at)}")
    if status.heard_at:
        print(inert(f"last heard from {_when(status.heard_at)}, by {status.driver}"))
        if status.state == "dead":
            print("The counts are as of then, and the store may hold more.")
    if status.models:
        rows = [
            {
                "model": model.model,
                "state": model.state,
                "answered": f"{model.answered:,}",
                "failed": f"{model.failed:,}",
                "total": f"{model.total:,}",
            }
            for model in status.models
        ]
        print()
        print_table(rows, right=("answered", "failed", "total"))
    for title, lines in (("Failures", status.failures), ("Latest events", status.events)):
        if lines:
            print("", title, *map(inert, lines), sep="\n")


def _when(iso: str) -> str:
    moment = datetime.fromisoformat(iso)
    ago = timedelta(seconds=max(round((datetime.now(UTC) - moment).total_seconds()), 0))
    return f"{moment:%Y-%m-%d %H:%M:%S} UTC ({ago} ago)"
