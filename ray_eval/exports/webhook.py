"""A webhook gets one JSON post: a `text` for Slack, and the verdict in fields for programs."""

import html
import time
from collections.abc import Mapping, Sequence
from typing import Any

import requests
from urllib3.exceptions import MaxRetryError

from ray_eval.core.errors import InfrastructureError, explain, run_of
from ray_eval.report.summary import move_in_words, summary_for
from ray_eval.report.tables import first_lines, one_line
from ray_eval.store.finished import ScoredRun
from ray_eval.store.runs import report_address

_SECONDS = 10
# It is tried again only where it cannot have been taken, so that it is never shown twice.
_PAUSES = (2, 10)
_NOT_TAKEN = (429, 503)
# Slack splits a message of over 4,000 characters.
_DROPS, _DOUBTS, _LINE_CHARACTERS, _ERROR_CHARACTERS = 5, 4, 250, 1500


def send(url: str, run: ScoredRun, failed_exports: Sequence[str]) -> str:
    summary, state = summary_for(run), run.manifest.state
    worse = [it for it in summary.moves if it.verdict != "improvement"]
    drops, named = [move_in_words(it, summary) for it in worse], {it.cell for it in worse}
    drops += [it.text for it in summary.falls if it.cell not in named]
    doubts = [it.text for it in summary.doubts]
    marks = sorted({mark for it in run.results.results for mark in it.marks})
    report = report_address(run.run)
    verdict, complete = summary.gate or state, run.results.complete
    caveat = ", and incomplete" * bool(summary.gate and not complete)
    lines = [
        f"{run.manifest.name}: {verdict}{caveat}. {summary.title}",
        *(f"▼ {it}" for it in first_lines(drops, _DROPS, _LINE_CHARACTERS)),
        *(f"! {it}" for it in first_lines(doubts, _DOUBTS, _LINE_CHARACTERS)),
        *(f"! {it}" for it in first_lines(failed_exports, 2, _LINE_CHARACTERS)),
        *[f"Marks: {', '.join(marks)}"] * bool(marks),
        f"Report: {report}" if report else f"Run: {run.run.uri}",
    ]
    fields = {"verdict": verdict, "run": run.run.uri, "report": report, "drops": drops[:_DROPS]}
    return _post(url, lines, {"job": run.manifest.name, "complete": complete, **fields})


def send_failure(url: str, name: str, error: BaseException) -> str:
    is_stopped = not isinstance(error, Exception)
    verdict, run = "interrupted" if is_stopped else "failed", run_of(error)
    lines = [
        f"{name}: {verdict}. There is no verdict.",
        *([] if is_stopped else first_lines([explain(error)], 1, _ERROR_CHARACTERS)),
        f"Run: {run}" if run else "No run was started.",
    ]
    fields: dict[str, Any] = {"verdict": verdict, "run": run, "report": None, "drops": []}
    return _post(url, lines, {"job": name, "complete": False, **fields})


def _post(url: str, lines: Sequence[str], fields: Mapping[str, Any]) -> str:
    """No error quotes the library or the server, since either may quote the URL."""
    # Escaped like this and with no markup, a name such as <!channel> stays a name.
    text = "\n".join(html.escape(one_line(it), quote=False) for it in lines)
    body = {"text": text, "mrkdwn": False, **fields}
    for pause in (*_PAUSES, 0):
        try:
            # Slack redirects a URL that it does not know to a page that answers 200.
            answer = requests.post(url, json=body, timeout=_SECONDS, allow_redirects=False)
        except requests.RequestException as error:
            why = f"it could not be reached ({type(error).__name__})"
            # This is its cause only if no connection was made.
            is_untaken = any(isinstance(it, MaxRetryError) for it in error.args)
        else:
            if answer.status_code // 100 == 2:
                return "posted"
            why, is_untaken = f"it answered {answer.status_code}", answer.status_code in _NOT_TAKEN
        if not is_untaken:
            break
        time.sleep(pause)
    raise InfrastructureError(f"{why}. Check the URL.")
