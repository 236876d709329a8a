"""GAOKAO-Bench (Zhang et al., arXiv 2305.12474; no licence stated): the 2023 maths questions."""

import re
from itertools import count
from pathlib import Path

from ray_eval.benchmarks.answers import choices
from ray_eval.benchmarks.comat import protocol
from ray_eval.benchmarks.fields import sample_id
from ray_eval.core.benchmark import Download, Split
from ray_eval.core.rows import Row, map_rows
from ray_eval.core.sample import Sample
from ray_eval.data.files import read_rows
from ray_eval.data.sources import github

# The options are the question's last four lines. One label in the data lacks its full stop.
_OPTIONS = re.compile(r"(.+)" + "".join(rf"\n *{letter}[.． ](.+)" for letter in "ABCD"), re.DOTALL)
_EXAM_NUMBER = re.compile(r"^\d+[.．]\s+")
# Left by the transcription. No model should have to copy it to give an option's full text.
_STRAY_ARROW = re.compile(r"(?:\s*\\quad)?\s*\\rightarrow(?=\$$)")


def load(path: Path, subset: str) -> list[Sample]:
    return map_rows(_sample, read_rows(path, ["question"], under="example"), count())


def _sample(row: Row, number: int) -> Sample:
    match = _OPTIONS.fullmatch(row.filled("question"))
    if not match:
        raise row.error("the question has no options. End it with lines 'A. ...' to 'D. ...'.")
    stem, *options = (part.strip() for part in match.groups())
    options = [_STRAY_ARROW.sub("", option) for option in options]
    return Sample(
        sample_id(row, number, column=row.column("index", "id")),
        protocol.choice_problem(row, _EXAM_NUMBER.sub("", stem), options),
        choices.gold(row, "answer", options),
    )


_FILE = Download(
    "gaokao/2023_Math_MCQs.json",
    github(
        "OpenLMLab/GAOKAO-Bench-Updates",
        "a606c88ab6039f9282d5135c767e13bc0ec99079",
        "Data/GAOKAO-Bench-2023/2023_Math_MCQs.json",
    ),
    "77cf1b75e88d16537091e68cdb56e88eb4534dc72c45f01b7a314ca24bd674bf",
)
GAOKAO = protocol.multiple_choice(
    "gaokao",
    "Multiple-choice maths from China's 2023 entrance examination",
    load,
    {"test": Split((_FILE,), rows=49, fingerprint="ed4faf4b8e45310340d1647b87c13bc8")},
)
