"""MultiArith (Roy and Roth, EMNLP 2015; no licence stated): word problems of several steps.

These are all 600, as Kojima et al. redistribute them. CoMAT's paper uses a third party's 180.
"""

from itertools import count
from pathlib import Path

from ray_eval.benchmarks.answers import numbers
from ray_eval.benchmarks.comat import protocol
from ray_eval.benchmarks.fields import sample_id
from ray_eval.core.benchmark import Download, Split
from ray_eval.core.rows import Row, map_rows
from ray_eval.core.sample import Sample
from ray_eval.data.files import read_rows
from ray_eval.data.sources import github


def load(path: Path, subset: str) -> list[Sample]:
    # The other names are those of the hub's copies.
    return map_rows(_sample, read_rows(path, ["squestion", "question"]), count())


def _sample(row: Row, number: int) -> Sample:
    return Sample(
        sample_id(row, number, column=row.column("iindex", "id")),
        protocol.word_problem(row.filled(row.column("squestion", "question"))),
        numbers.whole_gold(row, row.column("lsolutions", "final_ans", "answer")),
    )


_FILE = Download(
    "multiarith/MultiArith.json",
    github(
        "kojima-takeshi188/zero_shot_cot",
        "5ef330fcdeec0cd26aee27943504f91f8ec1c33c",
        "dataset/MultiArith/MultiArith.json",
    ),
    "dc9db1b6cc68b1ecc2dec830d15aaf8c9a0932aa31d5ffce88ef3628179d36f4",
)
MULTIARITH = protocol.word_problems(
    "multiarith",
    "Arithmetic word problems of several steps; all 600",
    load,
    {"test": Split((_FILE,), rows=600, fingerprint="992e08ddfdc8d2345aeff30f1ab102a7")},
)
