"""`score`: metrics for outputs that were made elsewhere."""

import logging
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from ray_eval.analysis.lm_eval import summarise_lm_eval
from ray_eval.analysis.summary import failures, summarise
from ray_eval.benchmarks import get_benchmark
from ray_eval.config.benchmarks import read_spec
from ray_eval.config.lm_eval import LmEvalSpec
from ray_eval.config.registry import BUILT_IN, Registry
from ray_eval.config.sections import BenchmarkSpec
from ray_eval.core import limits
from ray_eval.core.benchmark import Benchmark, Dataset
from ray_eval.core.cell import CellName, Grade, Status
from ray_eval.core.errors import InputError, first_few
from ray_eval.core.generation import Reply, split_reasoning
from ray_eval.core.processes import CORES
from ray_eval.core.results import Results
from ray_eval.core.sample import Sample, repeated
from ray_eval.data.load import data_address, load, with_subsets
from ray_eval.data.options import with_shuffled_options
from ray_eval.data.predictions import Accepted, read_outputs
from ray_eval.report.samples import FORMATS, Row
from ray_eval.scorers.grading import bad_golds_warning, grade, graded, with_bad_golds_marked
from ray_eval.scorers.lm_eval import LmEval
from ray_eval.scorers.votes import across_repeats
from ray_eval.store import Address, fetch_file, in_parallel, put_file


def score(
    benchmark: str,
    predictions: Address,
    *,
    data: Address | None = None,
    split: str | None = None,
    column: str | None = None,
    subsets: Sequence[str] = (),
    repeats: int = 1,
    samples: Address | None = None,
) -> Results:
    """Score a JSON Lines, CSV, Parquet or Excel file, or another tool's log, local or on S3.

    A row has an `output` or a `prediction`, or else the `column` named, and an `id`. Without ids,
    rows are in the data's order. Samples that have no row make the results incomplete.
    With `repeats`, a question has that many rows, or a list of that many replies. No judge is
    asked. `benchmark` may be the file that defines one. Each sample's prediction, status and
    scores are written to `samples`, a `.jsonl`, `.json` or `.csv` file.
    """
    if not 1 <= repeats <= limits.REPEATS:
        raise InputError(f"the repeats are {repeats}. Give 1 to {limits.REPEATS:,}.")
    spec, address = _named(os.fspath(benchmark), data)
    path = fetch_file(os.fspath(predictions))
    if path is None:
        raise InputError(f"there is no file {predictions}. Check the path.")
    if isinstance(spec, LmEvalSpec):
        dataset = _of_lm_eval(spec, address, split=split, subset=subsets, repeats=repeats > 1)
    else:
        dataset = load(replace(spec.benchmark, repeats=repeats), split, address)
    definition = dataset.benchmark
    threads = CORES if definition.scorer.probe_sandbox() else 1
    subsets = [subsets] if isinstance(subsets, str) else subsets
    dataset = with_subsets(dataset, subsets or spec.subsets)
    if spec.shuffle is not None:
        dataset = with_shuffled_options(dataset, spec.shuffle)
    inputs = [os.fspath(it) for it in (predictions, benchmark, dataset.origin)]
    write = _writer(os.fspath(samples), inputs) if samples else None
    outputs = read_outputs(path, dataset, column, repeats)
    checked = with_bad_golds_marked(definition, dataset.samples)
    if warning := bad_golds_warning(dataset.label, checked):
        logging.getLogger(__name__).warning("warning: %s", warning)
    asked = repeated(checked, repeats)
    grades = in_parallel(
        lambda it: (it, _grade(definition, it, outputs.get(it.id))), asked, threads
    )
    grades = across_repeats(definition, grades)
    if write:
        write(_row(*pair) for pair in grades)
    cell = CellName(column or path.name.removesuffix(".gz").rsplit(".", 1)[0], dataset.label, "")
    causes = tuple(failures(cell, grades))
    marks = dataset.marks + (("no_judge",) if definition.judged_metric else ())
    if isinstance(definition.scorer, LmEval):
        found = summarise_lm_eval(cell, definition.scorer, marks, grades)
        causes += tuple(found.failures)
        return Results(complete=not causes, results=tuple(found.results), failures=causes)
    excluded = [sample.subset for sample in dataset.excluded]
    summary = summarise(cell, definition.unjudged_metrics, marks, grades, excluded)
    return Results(complete=not causes, results=tuple(summary), failures=causes)


def _of_lm_eval(spec: LmEvalSpec, data: str | None, **options: object) -> Dataset:
    if given := [name for name, value in options.items() if value]:
        raise InputError(f"--{given[0]} does not apply to {spec.name}, which lm-eval builds.")
    # Examples are only for prompts.
    dataset, *others = spec.model_copy(update={"num_fewshot": 0}).datasets(data, None)
    if others:
        names = [it.benchmark.name for it in (dataset, *others)]
        raise InputError(f"{spec.name} is several benchmarks. Name one of: {first_few(names)}.")
    requests = dataset.samples[0].problem.requests
    if not all(it.scores for it in requests) and sum(it.repeats for it in requests) > 1:
        raise InputError(f"{spec.name} takes several replies to a question. Use `run`.")
    return replace(dataset, variant=())


def _writer(address: str, inputs: Sequence[str]) -> Callable[[Iterable[Row]], object]:
    """Return what writes the samples. A bad address is refused before anything is scored."""
    form = address.rpartition(".")[2].lower()
    if form not in ("jsonl", "json", "csv"):
        raise InputError(f"{address} has no known format. End it in .jsonl, .json or .csv.")
    if Path(address).expanduser().resolve() in [Path(it).expanduser().resolve() for it in inputs]:
        raise InputError(f"{address} is one of the files being read. Name another for the samples.")
    return lambda rows: put_file(
        address, (it.encode(errors="replace") for it in FORMATS[form](rows))
    )


def _row(sample: Sample, grade: Grade) -> Row:
    return {
        "id": sample.id,
        "subset": sample.subset,
        "status": grade.status.value,
        "question": sample.problem.question,
        "gold": sample.gold,
        "prediction": grade.prediction,
        "reply": grade.reply,
        "scores": dict(grade.scores),
        "error": grade.error,
    }


def _named(name: str, data: Address | None) -> tuple[BenchmarkSpec, str | None]:
    if name in BUILT_IN["benchmark"] and name not in Registry().own("benchmark"):
        return read_spec(get_benchmark(name).name, Registry()), data_address(data)
    try:
        spec = read_spec(name, Registry())
    except ValueError as error:
        raise InputError(str(error)) from None
    if not spec.benchmark.unjudged_metrics:
        raise InputError(f"only a judge can score {spec.name}, and `score` asks none. Use `run`.")
    return spec, data_address(data) if data or not spec.path else spec.path


def _grade(benchmark: Benchmark, sample: Sample, output: str | Accepted | None) -> Grade:
    if output is None:
        return Grade(Status.ERROR, error="the file has no row for it")
    if isinstance(output, Accepted):
        return graded(benchmark, sample, output.prediction)
    # Our own scorers set a thought apart themselves.
    text = split_reasoning(output).answer if benchmark.is_lm_evals else output
    return grade(benchmark, sample, [Reply(text, "stop")])
