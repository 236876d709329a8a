"""MMLU-Redux (Gema et al., arXiv 2406.04127; CC BY 4.0): four of MMLU's maths subjects.

Only the rows in which its annotators found no error are asked.
"""

from collections import Counter
from pathlib import Path

from ray_eval.benchmarks.answers import choices
from ray_eval.benchmarks.comat import protocol
from ray_eval.benchmarks.fields import sample_id
from ray_eval.core.benchmark import Download, Split
from ray_eval.core.rows import Row, map_rows
from ray_eval.core.sample import Sample
from ray_eval.data.files import read_rows
from ray_eval.data.sources import github
from ray_eval.scoring.parsing.markup import narrow

_SHA256 = {
    "abstract_algebra": "83b98626d7615b9594d86117ae6cb02cbbea8e3e5e285eb2ced1fb8caa245b99",
    "college_mathematics": "e3db7906b8aabef98c50eb25eae22a1aeb5c6711ad041e9c7509608992ee88c1",
    "elementary_mathematics": "358c0aa97224d280988eac7fa2d4a4c8bd8db7ab61fa1fc0554768a1473d2ce7",
    "high_school_mathematics": "bb1af2d2e0bd081453fce188892c49efae34697188c108c855b53b219c2e9c7f",
}


def load(path: Path, subset: str) -> list[Sample]:
    seen: Counter[str] = Counter()

    def sample(row: Row) -> Sample:
        subject = row.filled("subject", subset)
        seen[subject] += 1
        options = row.lines("choices")
        return Sample(
            sample_id(row, seen[subject] - 1, subject),
            protocol.choice_problem(row, row.filled("question"), options),
            choices.gold(row, "answer", options),
            subset=subject,
            excluded=_is_faulty(row),
        )

    return map_rows(sample, read_rows(path, ["question"]))


def _is_faulty(row: Row) -> bool:
    # The files spell it "ok", "Ok" and "OK".
    verdict = row.filled("error_type", "ok")
    return narrow(verdict).lower().rstrip(".") != "ok"


def _file(subject: str, sha256: str) -> Download:
    path = f"mmlu_redux/mmlu_{subject}.csv"
    url = github("aryopg/mmlu-redux", "4563cfa79b659d76716e5b6019f46bba85fa02db", path)
    return Download(path, url, sha256, subject)


_FILES = tuple(_file(*pair) for pair in _SHA256.items())
MMLU_REDUX = protocol.multiple_choice(
    "mmlu_redux",
    "MMLU's maths questions that were found free of errors, by subject",
    load,
    {"test": Split(_FILES, rows=385, fingerprint="b23598f29539146fd9ceb62b6439c32f")},
)
