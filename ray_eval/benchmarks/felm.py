"""FELM (Chen et al., arXiv 2310.00741; CC BY-NC-SA 4.0): which segments of a response are wrong."""

from ray_eval.benchmarks.common import each_row, pinned, sample_id
from ray_eval.core.benchmark import Benchmark
from ray_eval.core.errors import unknown
from ray_eval.core.rows import Row
from ray_eval.core.sample import Answer, Example, Problem, Sample
from ray_eval.scorers.segments import Segments, by_labels

_SUBSETS = {"wk": "wk", "science": "sci_tech", "writing_rec": "wri_rec"}
_LEFT_OUT = ("math", "reasoning")
_INSTRUCTION = (
    "You are given a question and a response to it, cut into numbered segments. "
    "Find the segments that hold a factual error."
)
# This example is from no data set.
_EXAMPLE = Example(
    question="Tell me about the planet Mars.",
    segments=(
        "Mars is the fourth planet from the Sun.",
        "It has five moons.",
        "Iron oxide makes its surface look red.",
        "It is larger than the Earth.",
    ),
    reasoning="Segment 1 is right.\nSegment 2 is wrong: Mars has two moons.\nSegment 3 is right.\n"
    "Segment 4 is wrong: Mars is about half as wide as the Earth.",
    answer="2, 4",
)


def _sample(row: Row, number: int) -> Sample:
    domain = row.filled("domain", "").lower()
    if domain not in (known := {*_SUBSETS, *_SUBSETS.values(), *_LEFT_OUT, ""}):
        raise row.error(unknown("domain", domain, filter(None, known)))
    segments = row.lines("segmented_response")
    evidence = row.lines("ref_contents") if "ref_contents" in row.cells else []
    problem = Problem(
        row.filled("prompt"),
        _INSTRUCTION,
        Segments.answer_format,
        (_EXAMPLE,),
        segments=tuple(segments),
        evidence=tuple(dict.fromkeys(filter(None, evidence))),
    )
    return Sample(
        sample_id(row, number, column=row.column("index", "id")),
        problem,
        _gold(row, len(segments)),
        subset=_SUBSETS.get(domain, domain),
        excluded=domain in _LEFT_OUT,
    )


def _gold(row: Row, segments: int) -> Answer:
    labels = [label.lower() for label in row.lines("labels")]
    if not labels or (wrong := by_labels(labels, segments)) is None:
        raise row.error(
            f"'labels' is {', '.join(labels)[:60]!r}, for {segments} segment(s). "
            "Give one for each: true if it is factual, false if it is an error."
        )
    return [*wrong]


FELM = Benchmark(
    name="felm",
    summary="Finding the factual errors in a response, by domain",
    splits=pinned("felm"),
    load=each_row(_sample, "segmented_response"),
    scorer=Segments(),
    id_columns=("index",),
    greedy=True,
    by_subset=True,
)
