"""FELM (Chen et al., arXiv 2310.00741; CC BY-NC-SA 4.0): which segments of a response are wrong."""

from collections import Counter
from itertools import count
from pathlib import Path

from pydantic import JsonValue

from ray_eval.benchmarks.coft import MAX_TOKENS
from ray_eval.benchmarks.fields import sample_id
from ray_eval.core.benchmark import Benchmark, Download, Split
from ray_eval.core.errors import unknown
from ray_eval.core.generation import Reply
from ray_eval.core.metric import Floats, Metric, Scores, Sums
from ray_eval.core.rows import Row, map_rows
from ray_eval.core.sample import Answer, Example, Problem, Sample, texts
from ray_eval.data.files import read_rows
from ray_eval.data.sources import github
from ray_eval.scoring.parsing.segments import by_labels, final_segments

_SUBSETS = {"wk": "wk", "science": "sci_tech", "writing_rec": "wri_rec"}
_LEFT_OUT = ("math", "reasoning")
_INSTRUCTION = (
    "You are given a question and a response to it, cut into numbered segments. "
    "Find the segments that hold a factual error."
)
_ANSWER_FORMAT = 'the numbers of those segments, separated by commas, or "none" if there is none'
# From no data set.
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
# By whether a segment is flagged, and whether it is an error. The positive class is the error.
_OUTCOMES = {(True, True): "tp", (True, False): "fp", (False, True): "fn", (False, False): "tn"}


def load(path: Path, subset: str) -> list[Sample]:
    return map_rows(_sample, read_rows(path, ["segmented_response"]), count())


def _sample(row: Row, number: int) -> Sample:
    domain = row.filled("domain", "").lower()
    if domain not in (known := {*_SUBSETS, *_SUBSETS.values(), *_LEFT_OUT, ""}):
        raise row.error(unknown("domain", domain, filter(None, known)))
    segments = row.lines("segmented_response")
    evidence = row.lines("ref_contents") if "ref_contents" in row.cells else []
    problem = Problem(
        row.filled("prompt"),
        _INSTRUCTION,
        _ANSWER_FORMAT,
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


def _parse(reply: Reply, problem: Problem) -> Answer:
    numbers = final_segments(reply, len(problem.segments))
    return None if numbers is None else [*numbers]


def _accept(items: list[JsonValue], problem: Problem) -> Answer:
    count = len(problem.segments)
    if (wrong := by_labels([*map(str, items)], count)) is not None:
        return [*wrong]
    if len(items) == 1 and isinstance(items[0], str) and not items[0].strip().isdigit():
        return _parse(Reply.announcing(items[0]), problem)
    # A 0 or a repeat gives away labels written as 0 and 1, and numbers that count from 0.
    named = {str(item).strip().removesuffix(".0") for item in items}
    numbers: list[JsonValue] = [number for number in range(1, count + 1) if str(number) in named]
    if len(numbers) != len(items):
        raise ValueError(
            f"give the wrong segments' numbers, from 1 to {count}, or {count} labels that are "
            "true for a factual segment and false for an error."
        )
    return numbers


def _score(prediction: Answer, sample: Sample) -> Scores:
    """As in FELM's own code, a reply that cannot be read flags nothing."""
    flagged, errors = prediction or [], sample.gold
    assert isinstance(flagged, list)
    assert isinstance(errors, list)
    numbers = range(1, len(sample.problem.segments) + 1)
    segments = Counter(_OUTCOMES[number in flagged, number in errors] for number in numbers)
    response = _OUTCOMES[bool(flagged), bool(errors)]
    return {
        **{outcome: segments[outcome] for outcome in _OUTCOMES.values()},
        **{f"response_{outcome}": outcome == response for outcome in _OUTCOMES.values()},
    }


def _f1(hits: str, prefix: str = "", *, name: str) -> Metric:
    def of_sums(sums: Sums) -> Floats:
        twice = 2 * sums[prefix + hits]
        return twice / (twice + sums[f"{prefix}fp"] + sums[f"{prefix}fn"])

    return Metric(name, of_sums, "fraction", primary=name == "f1")


def _share(sums: Sums, hits: str, misses: str) -> Floats:
    return sums[hits] / (sums[hits] + sums[misses])


def _balanced_accuracy(sums: Sums) -> Floats:
    return (_share(sums, "tp", "fn") + _share(sums, "tn", "fp")) / 2


_FILE = Download(
    "felm/all.jsonl",
    github("hkust-nlp/felm", "5d0791d41256d2c0531a2da2e6230fc3904e3f13", "eval/all.jsonl"),
    "0dec248e1960719aa7da76a58bbaf06e660290f61a2aafbfa927ad9135ccddaa",
)
FELM = Benchmark(
    name="felm",
    version=2,
    summary="Finding the factual errors in a response, by domain",
    splits={"test": Split((_FILE,), rows=445, fingerprint="874a6beac8d7e225ed99767a02d438ea")},
    load=load,
    parse=_parse,
    score=_score,
    metrics=(
        _f1("tp", name="f1"),
        Metric("precision", lambda sums: _share(sums, "tp", "fp"), "fraction"),
        Metric("recall", lambda sums: _share(sums, "tp", "fn"), "fraction"),
        _f1("tn", name="factual_f1"),
        Metric("balanced_accuracy", _balanced_accuracy, "fraction"),
        _f1("tp", "response_", name="response_f1"),
    ),
    max_tokens=MAX_TOKENS,
    default_method="direct",
    accept=_accept,
    id_columns=("index",),
    greedy=True,
    by_subset=True,
    spell=lambda sample: ", ".join(texts(sample.gold)) or "none",
)
