"""`score`: metrics for outputs that were made elsewhere."""

import os
from collections.abc import Sequence

from ray_eval.analysis.summary import failures, summarise
from ray_eval.benchmarks import get_benchmark
from ray_eval.core.cell import CellName, Grade, Status
from ray_eval.core.errors import InputError
from ray_eval.core.results import Results
from ray_eval.datasets.load import data_address, load
from ray_eval.datasets.predictions import read_outputs
from ray_eval.datasets.variants import with_subsets
from ray_eval.engines.replies import make_reply
from ray_eval.scoring.grading import grade
from ray_eval.store import fetch_file

_NO_ROW = Grade(Status.ERROR, error="the file has no row for it")


def score(
    benchmark: str,
    predictions: str | os.PathLike[str],
    *,
    data: str | os.PathLike[str] | None = None,
    split: str | None = None,
    column: str | None = None,
    subsets: Sequence[str] = (),
) -> Results:
    """Score a JSON Lines, CSV or Parquet file, local or on S3.

    A row has an `output` or a `prediction`, or else the `column` named, and an `id`. Without ids,
    rows are in the data's order. Samples that have no row make the results incomplete.
    No judge is asked.
    """
    definition = get_benchmark(benchmark)
    path = fetch_file(os.fspath(predictions))
    if path is None:
        raise InputError(f"there is no file {predictions}. Check the path.")
    dataset = load(definition, split, data_address(data))
    dataset = with_subsets(dataset, [subsets] if isinstance(subsets, str) else subsets)
    replies = {
        name: make_reply(text, "stop", (), 0, 0)
        for name, text in read_outputs(path, dataset, column).items()
    }
    graded = [
        (
            sample,
            grade(definition, sample, [replies[sample.id]]) if sample.id in replies else _NO_ROW,
        )
        for sample in dataset.samples
    ]
    cell = CellName(column or path.name.removesuffix(".gz").rsplit(".", 1)[0], dataset.label, "")
    causes = tuple(failures(cell, graded))
    marks = dataset.marks + (("no_judge",) if definition.judged_metric else ())
    excluded = [sample.subset for sample in dataset.excluded]
    rows = tuple(summarise(cell, definition.unjudged_metrics, marks, graded, excluded))
    return Results(complete=not causes, results=rows, failures=causes)
