"""`runs/<run-id>/gate.json`: what the job's gate made of the run."""

from dataclasses import MISSING, fields

from ray_eval.core.comparison import Comparison, Gate, Policy
from ray_eval.store.runs import Run, built, get_json, put_json

_KEYS = ("comparisons", "overall", *(it.name for it in fields(Gate) if it.default is MISSING))


def write_gate(run: Run, gate: Gate, markdown: str, junit: str) -> None:
    run.store.put(run.key("gate.md"), markdown.encode())
    run.store.put(run.key("gate.xml"), junit.encode())
    put_json(run, "gate.json", gate.to_dict())


def delete_gate(run: Run) -> None:
    for name in ("gate.json", "gate.md", "gate.xml"):
        run.store.delete(run.key(name))


def write_acceptance(run: Run, when: str) -> None:
    put_json(run, "accepted.json", {"accepted_at": when})


def is_accepted(run: Run) -> bool:
    return get_json(run, "accepted.json") is not None


def read_gate(run: Run) -> Gate | None:
    stored = get_json(run, "gate.json", needs=_KEYS)
    if stored is None:
        return None
    return built(
        Gate,
        stored,
        comparisons=[built(Comparison, row) for row in stored["comparisons"]],
        overall=[built(Comparison, row) for row in stored["overall"]],
        policy=built(Policy, stored["policy"]),
    )
