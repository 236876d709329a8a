"""`report.html`: Python works out the statistics, and the scripts in `page/` draw them."""

import hashlib
import os
from base64 import b64encode
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

from jinja2 import Environment
from markupsafe import Markup

from ray_eval.analysis.partial import open_so_far
from ray_eval.core.errors import InputError, explain
from ray_eval.core.processes import rarely_collected
from ray_eval.core.progress import ProgressReporter
from ray_eval.report.findings import findings_of
from ray_eval.report.html.contents import contents_of
from ray_eval.report.html.excerpts import encoded
from ray_eval.report.summary import store_summary, summary_of
from ray_eval.store import Address, put_file
from ray_eval.store.finished import parse_address
from ray_eval.store.runs import REPORT, Run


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
    whose questions must not be published. An unfinished run gives a partial report.
    """
    found = open_so_far(run)
    is_own = not (baseline or confidential or (parse_address(run)[2] and not found.is_whole))
    if not (output or is_own):
        raise InputError("this is not the run's own report, and must not replace it. Add --output.")
    findings = findings_of(found, baseline)
    summary = summary_of(findings)
    if not (output or found.is_partial):
        store_summary(found.run, summary)
    notes = [*findings.notes, *filter(None, [found.overtaken])]
    withheld = set() if confidential else findings.run.confidential
    if withheld:
        notes.append(
            f"The samples of {' and '.join(sorted(withheld))} are left out, since the questions "
            "must not be published. `ray-eval report --confidential --output FILE` has them."
        )
    # A partial report goes when the run's parts do, and so can never replace the final one.
    name = f"parts/{REPORT}" if found.is_partial else REPORT
    address = os.fspath(output) if output else f"{found.run.uri}/{name}"
    put_file(address, document_of(contents_of(findings, summary, notes, withheld)))
    return address


def report_run(run: Run, reporter: ProgressReporter) -> None:
    """A report that cannot be made takes nothing from the run, whose results are stored."""
    try:
        reporter.say(f"report: {write_report(run.uri)}")
    except Exception as error:
        reporter.say(f"warning: no report was written ({explain(error)}). Try `ray-eval report`.")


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
