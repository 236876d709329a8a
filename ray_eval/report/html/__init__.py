"""`report.html`: Python works out the statistics, and the scripts in `page/` draw them."""

import hashlib
import os
from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.resources import files
from typing import Any

from jinja2 import Environment
from markupsafe import Markup

from ray_eval.analysis.setups import points_of
from ray_eval.core.errors import InputError, RayEvalError, explain, unknown
from ray_eval.core.processes import rarely_collected
from ray_eval.core.progress import ProgressReporter
from ray_eval.core.results import Gate, HistoryPoint, Policy
from ray_eval.report.html.contents import against, contents_of, under_the_gate, within_run
from ray_eval.report.html.excerpts import encoded
from ray_eval.store import Address, in_parallel, put_file
from ray_eval.store.finished import FinishedRun, finished_or_why, is_address, open_finished
from ray_eval.store.run_index import newest_first
from ray_eval.store.runs import Run, read_gate

_RUNS_OF_HISTORY = 60


@rarely_collected()
def write_report(
    run: Address,
    *,
    baseline: Address | None = None,
    output: Address | None = None,
    confidential: bool = False,
) -> str:
    """Write the run's `report.html`, or else `output`, and give its address.

    `baseline` is a model of the run or a `RUN@name`. By default it is that of the job's gate, and
    otherwise the job's first model. With `confidential`, it also has the samples of benchmarks
    whose questions must not be published.
    """
    found = open_finished(run)
    is_whole = len(found.models) == len(found.manifest.models)
    if not output and (baseline or confidential or not is_whole):
        raise InputError("this is not the run's own report, and must not replace it. Add --output.")
    gate = read_gate(found.run)
    base, notes = (_named(found, os.fspath(baseline)), []) if baseline else _default(found, gate)
    if base and base.run.uri == found.run.uri:
        models = [it for it in found.manifest.models if it in (*found.models, *base.models)]
        found = replace(found, models=models)
        base = base if len(models) > 1 else None
    if gate and is_whole and not baseline:
        findings = under_the_gate(found, base, gate)
    elif base:
        findings = against(found, base, gate.policy if gate else Policy())
    else:
        findings = within_run(found)
    notes += filter(None, [found.overtaken])
    withheld = set() if confidential else _confidential(found)
    if withheld:
        found = _without_causes(found, withheld)
        notes.append(
            f"The samples of {' and '.join(sorted(withheld))} are left out, since the questions "
            "must not be published. `ray-eval report --confidential --output FILE` has them."
        )
    contents = contents_of(found, findings, _history(found), notes, withheld)
    address = os.fspath(output) if output else f"{found.run.uri}/report.html"
    put_file(address, document_of(contents))
    return address


def report_run(run: Run, reporter: ProgressReporter) -> None:
    """A report that cannot be made takes nothing from the run, whose results are stored."""
    try:
        reporter.say(f"report: {write_report(run.uri)}")
    except Exception as error:
        reporter.say(f"warning: no report was written ({explain(error)}). Try `ray-eval report`.")


def _named(run: FinishedRun, name: str) -> FinishedRun:
    if name in run.manifest.models:
        return replace(run, models=[name])
    if not is_address(name):
        raise InputError(f"{unknown('model', name, run.manifest.models)} Or write RUN@name.")
    base = open_finished(name)
    if base.run.uri == run.run.uri and len(base.models) > 1:
        raise InputError(f"the baseline is the run itself. Pick a model, as in {base.models[0]}.")
    return base


def _default(run: FinishedRun, gate: Gate | None) -> tuple[FinishedRun | None, list[str]]:
    # By name, since the store may have been moved, and a rescoring has no gate of its own.
    if (name := run.manifest.job.get("gate", {}).get("baseline")) in run.manifest.models:
        return replace(run, models=[name]), []
    if gate is None:
        return replace(run, models=[next(iter(run.manifest.models))]), []
    try:
        return open_finished(gate.rescored_base or gate.base), []
    except RayEvalError as error:
        return None, [f"The baseline's samples cannot be shown: {explain(error)}"]


def _confidential(run: FinishedRun) -> set[str]:
    return {it.benchmark_name for it in run.cells if run.manifest.data_of(it)[0].confidential}


def _without_causes(run: FinishedRun, benchmarks: set[str]) -> FinishedRun:
    """Say of those benchmarks' failures only how many there are. An error may quote its prompt."""
    cells = tuple(f"{cell}: " for cell in run.cells if cell.benchmark_name in benchmarks)
    failures = (
        it.partition(", first id")[0] if it.startswith(cells) else it for it in run.results.failures
    )
    return replace(run, results=replace(run.results, failures=tuple(failures)))


def _history(run: FinishedRun) -> Sequence[HistoryPoint]:
    """Return this job's results up to this run, if it has earlier runs or a series."""
    earlier = [
        entry.run
        for entry in newest_first(run.run.store, readable_only=True)
        if entry.facts.name == run.manifest.name and entry.facts.age < run.manifest.age
    ]
    read = in_parallel(finished_or_why, reversed(earlier[:_RUNS_OF_HISTORY]))
    runs = [it for it in read if isinstance(it, FinishedRun)]
    has_series = any(len(names) > 1 for names in run.manifest.series or ())
    return list(points_of([*runs, run])) if runs or has_series else []


_LIBRARIES = ("vendor/d3-7.9.2.min.js", "vendor/plot-0.6.19.min.js")
# Joined into one module, in this order.
_SCRIPTS = (
    *("elements", "contents", "tables", "charts", "verdict", "changes", "leaderboard"),
    *("statuses", "cost", "time", "history", "suites"),
    *("outcomes", "browser", "provenance", "main"),
)


def document_of(contents: Mapping[str, Any]) -> bytes:
    licences = f"/*\n{_read('vendor/LICENSES.txt')}*/"
    libraries = "\n".join([licences, *map(_read, _LIBRARIES)])
    script = "\n".join(_read(f"page/{name}.js") for name in _SCRIPTS)
    hashes = (
        b64encode(hashlib.sha256(it.encode()).digest()).decode() for it in (libraries, script)
    )
    template = Environment(autoescape=True).from_string(_read("page/index.html"))
    return template.render(
        run=contents["run"],
        verdict=contents["verdict"],
        scripts=" ".join(f"'sha256-{it}'" for it in hashes),
        style=Markup(_read("page/style.css")),
        contents=Markup(encoded(contents).decode()),
        libraries=Markup(libraries),
        script=Markup(script),
    ).encode(errors="replace")


def _read(path: str) -> str:
    return files(__package__).joinpath(path).read_text(encoding="utf-8")
