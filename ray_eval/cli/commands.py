"""The commands. Each is a thin call of a public function."""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import ray_eval
from ray_eval.cli import comparing, sending
from ray_eval.cli.common import (
    Json,
    RunAddress,
    StoreAddress,
    end_with,
    names_in,
    print_as,
    print_json,
    reported,
)
from ray_eval.core import VERSION
from ray_eval.core.errors import Exit, InputError

_PLAIN: dict[str, Any] = {"rich_markup_mode": None, "no_args_is_help": True}
app = typer.Typer(
    help="Distributed batch evaluation of language models on Ray.",
    epilog="Exit codes: 0 done, 1 regression, 2 bad input, 3 incomplete or inconclusive, "
    "4 infrastructure or program failure.",
    context_settings={"help_option_names": ["-h", "--help"]},
    add_completion=False,
    pretty_exceptions_enable=False,
    **_PLAIN,
)
app.add_typer(comparing.app)
app.add_typer(sending.app)
data_app = typer.Typer(help="Download and check benchmark data.", **_PLAIN)
app.add_typer(data_app, name="data")
cache_app = typer.Typer(help="List and prune a store's cached replies.", **_PLAIN)
app.add_typer(cache_app, name="cache")

Data = Annotated[
    str | None,
    Option(metavar="URI", help="A data mirror, or one benchmark's file. Default: RAY_EVAL_DATA."),
]
Local = Annotated[bool, Option("--local", help="Run in this process, with no Ray.")]
Benchmarks = Annotated[
    list[str] | None, Argument(help="Or suites. Default: all.", show_default=False)
]


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"ray-eval {VERSION}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def run(
    words: Annotated[
        list[str] | None,
        Argument(metavar="[JOB.yaml] [KEY=VALUE]...", help="Such as sampling.max_tokens=512."),
    ] = None,
    model: Annotated[
        list[str] | None, Option(metavar="M", help="Without a file: a model. May be repeated.")
    ] = None,
    benchmarks: Annotated[
        str | None, Option(metavar="A,B", help="Without a file: the benchmarks.")
    ] = None,
    methods: Annotated[
        str | None, Option(metavar="X,Y", help="Without a file: the methods.")
    ] = None,
    engine: Annotated[str | None, Option(metavar="E", help="Without a file: the engine.")] = None,
    store: Annotated[
        str | None, Option(metavar="URI", help="A folder or s3://bucket/prefix.")
    ] = None,
    data: Data = None,
    run_id: Annotated[str | None, Option(metavar="ID", help="Name or resume a run.")] = None,
    limit: Annotated[int | None, Option(metavar="N", help="Samples per benchmark.")] = None,
    no_cache: Annotated[bool, Option("--no-cache", help="Ignore other runs' replies.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Check and count; load no model.")] = False,
    local: Local = False,
    as_json: Json = False,
) -> None:
    """Evaluate models on benchmarks, or finish an unfinished run."""
    options: dict[str, Any] = {"store": store, "data": data, "run_id": run_id, "limit": limit}
    with reported(is_run=not dry_run):
        job, overrides = _job(words or [], model, benchmarks, methods, engine)
        call = ray_eval.dry_run if dry_run else ray_eval.run
        outcome = call(job, overrides, cache=not no_cache, local=local, **options)
    if isinstance(outcome, ray_eval.Preview):
        from ray_eval.report.terminal import print_preview

        print_as(as_json, outcome, print_preview)
    else:
        end_with(outcome, as_json=as_json)


@app.command()
def rescore(
    run: Annotated[str, Argument(help="<store>/runs/<run-id> or <store>/latest.")],
    overrides: Annotated[
        list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Such as judge=gpt-4o.")
    ] = None,
    data: Annotated[
        str | None, Option(metavar="URI", help="Where the data is now. Default: as in the run.")
    ] = None,
    local: Local = False,
    as_json: Json = False,
) -> None:
    """Score a run's replies afresh, as a new run, and generate nothing."""
    advice = "mend the cause, and rescore the original run again"
    with reported(is_run=True, advice=advice):
        results = ray_eval.rescore(run, overrides or [], data=data, local=local)
    end_with(results, as_json=as_json, advice=advice)


@app.command()
def status(run: RunAddress, as_json: Json = False) -> None:
    """Say how a run is going, and whether its driver lives. Exits 0 once it is complete."""
    with reported():
        found = ray_eval.status(run)
    from ray_eval.report.terminal import print_status

    print_as(as_json, found, print_status)
    sys.exit(Exit.DONE if found.state == "complete" else Exit.INCOMPLETE)


@app.command()
def show(
    run: RunAddress,
    in_full: Annotated[
        bool, Option("--all", help="Every metric and subset, the times and the whole gate.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Show a run on one screen, or what an unfinished one has scored so far."""
    from ray_eval.analysis.partial import open_so_far
    from ray_eval.api.runs import results_of

    with reported():
        opened = open_so_far(run)
        results = results_of(opened)
    end_with(results, as_json=as_json, obeys_gate=False, opened=opened, in_full=in_full)


@app.command()
def score(
    benchmark: Annotated[str, Argument(help="A name, or the file that defines one.")],
    predictions: Annotated[str, Argument(help="A JSON Lines, CSV, Parquet or Excel file.")],
    data: Data = None,
    split: Annotated[str | None, Option(metavar="NAME", help="Default: as in a job.")] = None,
    column: Annotated[
        str | None, Option(metavar="NAME", help="Such as output or resps[0][0].")
    ] = None,
    subsets: Annotated[
        str, Option(metavar="A,B", help="The subsets that the file covers. Default: all.")
    ] = "",
    repeats: Annotated[int, Option(metavar="K", help="Replies to each question.")] = 1,
    samples: Annotated[
        str | None, Option(metavar="FILE", help="Write each row's result to a .jsonl or .csv file.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Score outputs that were made elsewhere."""
    with reported():
        results = ray_eval.score(
            benchmark,
            predictions,
            data=data,
            split=split,
            column=column,
            subsets=names_in(subsets),
            repeats=repeats,
            samples=samples,
        )
    end_with(results, as_json=as_json)


@app.command()
def highlight(
    query: str,
    file: Annotated[str, Argument(help="A UTF-8 text. Default: standard input.")] = "-",
    granularity: Annotated[
        str, Option(metavar="G", help="word, sentence, paragraph or joint.")
    ] = "word",
    threshold: Annotated[
        float | None, Option(metavar="SHARE", help="Of the candidates, to mark. Default: 0.5.")
    ] = None,
    scorer: Annotated[str | None, Option(metavar="M", help="A model. Default: GPT-2.")] = None,
    graph: Annotated[
        str | None, Option(metavar="FILE", help="Triples, or none. Default: Wiki27K.")
    ] = None,
    labels: Annotated[str | None, Option(metavar="FILE", help="Names for the graph's ids.")] = None,
    nlp: Annotated[str | None, Option(metavar="NAME", help="A spaCy pipeline.")] = None,
    data: Data = None,
    as_json: Json = False,
) -> None:
    """Mark the parts of a text that matter for a query, as COFT does."""
    with reported():
        result = ray_eval.highlight(
            query,
            _text(file),
            granularity=granularity,
            threshold=threshold,
            highlighter={"scorer": scorer, "graph": graph, "labels": labels, "nlp": nlp},
            data=data,
        )
    print_as(as_json, result, lambda it: sys.stdout.buffer.write(it.marked.encode()))


@app.command("list")
def list_(as_json: Json = False) -> None:
    """List the benchmarks, suites, methods, engines and scorers."""
    print_as(as_json, ray_eval.catalog(), _print_records)


@app.command()
def schema() -> None:
    """Print the job file's JSON Schema, for an editor."""
    from ray_eval.config.json_schema import job_schema

    print_json(job_schema())


@data_app.command()
def pull(
    benchmarks: Benchmarks = None,
    to: Annotated[str | None, Option(metavar="URI", help="Also fill this mirror.")] = None,
) -> None:
    """Download pinned data files and check their hashes."""
    with reported():
        addresses = ray_eval.pull_data(names_in(*benchmarks or []), to=to)
    for address in addresses:
        print(address)


@data_app.command()
def check(benchmarks: Benchmarks = None, data: Data = None, as_json: Json = False) -> None:
    """Load the data, and say whether it is the reference copy."""
    with reported():
        statuses = ray_eval.check_data(names_in(*benchmarks or []), data=data)
    print_as(as_json, statuses, _print_records)
    if any(status.state == "unusable" for status in statuses):
        sys.exit(Exit.BAD_INPUT)


@cache_app.command()
def ls(store: StoreAddress, as_json: Json = False) -> None:
    """List the models whose replies are cached."""
    with reported():
        entries = ray_eval.list_cache(store)
    from ray_eval.report.terminal import print_cache

    print_as(as_json, entries, partial(print_cache, fate="Cached", hint=""))


@cache_app.command()
def prune(
    store: StoreAddress,
    older_than: Annotated[float, Option(metavar="DAYS", help="Unused for this long.")] = 30,
    model: Annotated[
        list[str] | None, Option(metavar="M", help="Only this name or key. May be repeated.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would go.")] = False,
    as_json: Json = False,
) -> None:
    """Delete cached replies that no recent or unfinished run uses."""
    with reported():
        entries = ray_eval.prune_cache(
            store, older_than_days=older_than, models=model or [], dry_run=dry_run
        )
    hint = (
        f"What was used in the last {older_than:g} days stays (see --older-than), and so does "
        "what an unfinished run needs (see `cache ls`)."
    )
    fate = "Would be deleted" if dry_run else "Deleted"
    from ray_eval.report.terminal import print_cache

    print_as(as_json, entries, partial(print_cache, fate=fate, hint=hint))


def _job(
    words: list[str],
    models: list[str] | None,
    benchmarks: str | None,
    methods: str | None,
    engine: str | None,
) -> tuple[str | dict[str, Any], list[str]]:
    """The job and its overrides, from a file or from flags."""
    if words and not (models or benchmarks or methods or engine):
        return words[0], words[1:]
    if not (models and benchmarks) or not all("=" in word for word in words):
        raise InputError(
            "give either a job file, or --model and --benchmarks. "
            "To change a file's keys, add overrides such as models.0.engine=simulated."
        )
    task = {"benchmarks": names_in(benchmarks), "methods": names_in(methods or "")}
    return {
        "models": [{"model": name, "engine": engine} for name in models],
        "tasks": [task],
    }, words


def _text(file: str) -> str:
    from ray_eval.data.files import decoded, read_bytes

    if file == "-" and sys.stdin.isatty():
        raise InputError("there is no text. Name a file after the query, or pipe the text in.")
    return decoded(sys.stdin.buffer.read() if file == "-" else read_bytes(Path(file)), Path(file))


def _print_records(records: Sequence[object]) -> None:
    from ray_eval.report.tables import print_table

    def shown(value: object) -> str:
        return ", ".join(value) if isinstance(value, tuple) else str(value or "")

    print_table([{name: shown(value) for name, value in vars(it).items()} for it in records])
