"""The commands that set results against each other, and look into them."""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from typing import Annotated

import typer
from typer import Argument, Option

import ray_eval
from ray_eval.cli.common import (
    GATE_EXITS,
    Json,
    RunAddress,
    StoreAddress,
    names_in,
    print_as,
    reported,
)
from ray_eval.core.errors import Exit, InputError, unknown

app = typer.Typer()

Benchmark = Annotated[str | None, Option(metavar="B", help="Only this benchmark.")]
Method = Annotated[str | None, Option(metavar="M", help="Only this method.")]
Context = Annotated[str | None, Option(metavar="C", help="Only this context, or none.")]
BaseMethod = Annotated[
    str | None, Option(metavar="M", help="The base's method. Default: the same.")
]
BaseContext = Annotated[
    str | None, Option(metavar="C", help="The base's context, or none. Default: the same.")
]

_SAMPLES_SHOWN = 20


@app.command()
def compare(
    base: RunAddress,
    candidate: Annotated[str | None, Argument(help="Default: the same as the base.")] = None,
    method: Method = None,
    context: Context = None,
    base_method: BaseMethod = None,
    base_context: BaseContext = None,
    subsets: Annotated[bool, Option("--subsets", help="Also compare each subset.")] = False,
    level: Annotated[float, Option(metavar="P", help="The significance level.")] = 0.05,
    correction: Annotated[
        str, Option(metavar="NAME", help="holm, or bh for Benjamini-Hochberg.")
    ] = "holm",
    as_json: Json = False,
) -> None:
    """Compare two models, or two methods or contexts, sample by sample."""
    from ray_eval.report.differences import print_comparisons

    with reported():
        found = ray_eval.compare(
            base,
            candidate,
            method=method,
            context=context,
            base_method=base_method,
            base_context=base_context,
            subsets=subsets,
            level=level,
            correction=correction,
        )
    print_as(as_json, found, print_comparisons)
    sys.exit(Exit.DONE if found.complete else Exit.INCOMPLETE)


@app.command()
def gate(
    base: RunAddress,
    candidate: RunAddress,
    policy: Annotated[str | None, Option(metavar="FILE", help="A YAML file of rules.")] = None,
    markdown: Annotated[
        str | None, Option(metavar="FILE", help="Write a comment for a pull request.")
    ] = None,
    junit: Annotated[str | None, Option(metavar="FILE", help="Write JUnit XML.")] = None,
    as_json: Json = False,
) -> None:
    """Exit 1 on a significant drop, 3 if there is no telling, and else 0."""
    from ray_eval.report.differences import print_gate

    with reported():
        found = ray_eval.gate(base, candidate, policy=policy, markdown=markdown, junit=junit)
    print_as(as_json, found, print_gate)
    sys.exit(GATE_EXITS[found.verdict])


@app.command()
def accept(run: RunAddress) -> None:
    """Let a run that did not pass its gate be taken as the `latest` baseline."""
    with reported():
        address = ray_eval.accept(run)
    print(f"{address} is accepted as a baseline")


@app.command()
def samples(
    run: RunAddress,
    benchmark: Benchmark = None,
    method: Method = None,
    context: Context = None,
    subset: Annotated[str | None, Option(metavar="S", help="Only this subset.")] = None,
    status: Annotated[str, Option(metavar="A,B", help="Such as unparsed,truncated.")] = "",
    ids: Annotated[
        list[str] | None, Option("--id", metavar="ID", help="One sample. May be repeated.")
    ] = None,
    against: Annotated[str | None, Option(metavar="RUN", help="A base to show beside it.")] = None,
    base_method: BaseMethod = None,
    base_context: BaseContext = None,
    flip: Annotated[str | None, Option(metavar="F", help="gained, lost or any.")] = None,
    metric: Annotated[
        str | None, Option(metavar="NAME", help="Of the flips. Default: the primary one.")
    ] = None,
    limit: Annotated[
        int | None, Option(metavar="N", min=1, help=f"Default: {_SAMPLES_SHOWN} as text, else all.")
    ] = None,
    form: Annotated[str | None, Option("--format", metavar="F", help="text, jsonl or csv.")] = None,
    output: Annotated[
        str | None, Option(metavar="FILE", help="Write to this .jsonl or .csv file.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Show or export samples, by cell, status and flip."""
    from ray_eval.report.samples import FORMATS
    from ray_eval.report.tables import inert
    from ray_eval.store import put_file

    stdout = sys.stdout.fileno()
    with reported():
        form = "json" if as_json else form or (output or ".text").rpartition(".")[2].lower()
        if form not in FORMATS:
            raise InputError(f"{unknown('format', form, FORMATS)} Name one in --format.")
        rows = ray_eval.samples(
            run,
            benchmark=benchmark,
            method=method,
            context=context,
            subset=subset,
            status=names_in(status),
            ids=ids or (),
            against=against,
            base_method=base_method,
            base_context=base_context,
            flip=flip,
            metric=metric,
        )
        is_glimpse = form == "text" and not (limit or output)
        pieces = FORMATS[form](islice(rows, _SAMPLES_SHOWN if is_glimpse else limit))
        if output:
            size = put_file(output, map(str.encode, pieces))
        elif form == "csv":
            # The other formats spell out control characters themselves.
            pieces = map(inert, pieces)
        if not (size if output else _stream(pieces, stdout)):
            print("No sample matches.")
        elif is_glimpse and next(rows, None):
            print(f"These are the first {_SAMPLES_SHOWN}. For more, add --limit or --output.")


@app.command()
def history(
    store: StoreAddress,
    model: Annotated[str | None, Option(metavar="M", help="A name, or such as step-*.")] = None,
    benchmark: Benchmark = None,
    method: Method = None,
    context: Context = None,
    metric: Annotated[str | None, Option(metavar="NAME", help="Only this metric.")] = None,
    subset: Annotated[str, Option(metavar="S", help="A subset, or * for each.")] = "all",
    as_json: Json = False,
) -> None:
    """Show each metric over a store's runs and checkpoints."""
    from ray_eval.report.terminal import print_history

    cell = {"benchmark": benchmark, "method": method, "context": context}
    with reported():
        found = ray_eval.history(store, model=model, metric=metric, subset=subset, **cell)
    print_as(as_json, found, print_history)


@app.command()
def report(
    run: RunAddress,
    baseline: Annotated[
        str | None, Option(metavar="M", help="A model of the run, or RUN@name.")
    ] = None,
    output: Annotated[
        str | None, Option(metavar="FILE", help="Default: report.html, in the run's folder.")
    ] = None,
    confidential: Annotated[
        bool, Option("--confidential", help="With the samples of benchmarks such as GPQA.")
    ] = False,
) -> None:
    """Write a run's report as one HTML file, and print its address."""
    with reported():
        address = ray_eval.write_report(
            run, baseline=baseline, output=output, confidential=confidential
        )
    print(address)


def _stream(pieces: Iterable[str], descriptor: int) -> int:
    """Write UTF-8 whatever the locale, and return the number of bytes."""
    written = 0
    # A pipe that closes early, as after `| head`, is no failure.
    with suppress(BrokenPipeError), os.fdopen(descriptor, "wb", closefd=False) as file:
        for piece in pieces:
            written += file.write(piece.encode())
    return written
