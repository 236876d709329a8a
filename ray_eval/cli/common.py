"""What the commands share: their options, their output and their exit codes."""

import json
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

from typer import Argument, Option

from ray_eval.core.errors import Exit, RayEvalError, explain, run_of
from ray_eval.core.processes import STDERR, STDOUT, redirected
from ray_eval.core.secrets import redact

Json = Annotated[bool, Option("--json", help="Write only JSON to standard output.")]
RunAddress = Annotated[
    str, Argument(help="<store>/runs/<run-id> or <store>/latest, and perhaps @model.")
]
StoreAddress = Annotated[str, Argument(help="A folder or s3://bucket/prefix.")]


def names_in(*lists: str) -> list[str]:
    return [name.strip() for names in lists for name in names.split(",") if name.strip()]


if TYPE_CHECKING:
    from ray_eval import Results
    from ray_eval.store.finished import ScoredRun

GATE_EXITS = {"pass": Exit.DONE, "regression": Exit.REGRESSION, "inconclusive": Exit.INCOMPLETE}

_RUN_AGAIN = "run the same job again to finish it"


@contextmanager
def reported(*, is_run: bool = False, advice: str = _RUN_AGAIN) -> Iterator[None]:
    """End the command with one message if the block fails. Libraries' prints go to stderr."""
    # A local run's engines and their child processes write straight to the descriptor.
    engines_output = redirected(STDOUT, to=STDERR) if is_run else nullcontext()
    try:
        with engines_output, redirect_stdout(sys.stderr):
            yield
        return
    except RayEvalError as error:
        print(f"error: {explain(error)}", file=sys.stderr)
        ending, code, run = "failed", error.exit_code, run_of(error)
    except (KeyboardInterrupt, SystemExit) as error:
        # Ray turns SIGTERM into SystemExit.
        ending, code, run = "interrupted", Exit.INCOMPLETE, run_of(error)
    except Exception as error:
        print(redact(traceback.format_exc()), file=sys.stderr)
        ending, code, run = "failed", Exit.FAILED, run_of(error)
    if is_run:
        print(_last_line(run, ending if run else "not started", code, advice), file=sys.stderr)
    sys.exit(code)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def end_with(
    results: "Results",
    *,
    as_json: bool,
    advice: str = _RUN_AGAIN,
    obeys_gate: bool = True,
    opened: "ScoredRun | None" = None,
    in_full: bool = False,
) -> NoReturn:
    """Print the results and exit. `opened` is their run, if the caller has it at hand."""
    if as_json:
        print_json(results.to_dict())
    elif in_full or not (results.run and _print_screen(results.run, opened)):
        _print_in_full(results)
    ending, code = ("complete", Exit.DONE) if results.complete else ("incomplete", Exit.INCOMPLETE)
    if opened and opened.is_partial:
        ending, advice = "partial", "`ray-eval status` tells how it goes on"
    if results.gate:
        ending += f", gate: {results.gate.verdict}"
        code = GATE_EXITS[results.gate.verdict] if obeys_gate else code
    if results.run:
        stream = sys.stderr if as_json else sys.stdout
        print(
            _last_line(results.run, ending, code, "" if results.complete else advice), file=stream
        )
    sys.exit(code)


def _print_screen(address: str, opened: "ScoredRun | None") -> bool:
    """Tell whether it could be printed. If it cannot, the run's exit code must stay as it is."""
    from ray_eval.report.screen import screen_of
    from ray_eval.report.summary import summary_for
    from ray_eval.store.finished import open_finished

    try:
        run = opened or open_finished(address)
        lines = screen_of(run, summary_for(run))
    except Exception as error:
        print(f"warning: there is no summary: {explain(error)}", file=sys.stderr)
        return False
    print(*lines, sep="\n")
    return True


def _print_in_full(results: "Results") -> None:
    from ray_eval.report.differences import print_gate
    from ray_eval.report.tables import print_results
    from ray_eval.report.terminal import print_timings

    print_results(results)
    print_timings(results.timings)
    if results.gate:
        print()
        print_gate(results.gate)


def print_as(as_json: bool, value: Any, printer: Callable[[Any], object]) -> None:
    """Print a record, or a list of them, as JSON or else for a terminal."""
    if not as_json:
        printer(value)
    elif isinstance(value, list):
        print_json([*map(asdict, value)])
    else:
        print_json(value.to_dict() if hasattr(value, "to_dict") else asdict(value))


def _last_line(run: str | None, ending: str, code: Exit, advice: str) -> str:
    """Spell out the exit code, since `ray job submit` passes on only 0 or 1. `submit` reads it."""
    advice = f"; {advice}" if run and advice and code == Exit.INCOMPLETE else ""
    return f"ray-eval: run {f'{run} ' if run else ''}{ending} (exit {code.value}){advice}"
