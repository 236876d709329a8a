"""AQuA-RAT (Ling et al., arXiv 1705.04146; Apache-2.0): algebra word problems with five options."""

import re
from itertools import count
from pathlib import Path

from ray_eval.benchmarks.answers import choices
from ray_eval.benchmarks.comat import protocol
from ray_eval.benchmarks.fields import sample_id, solution
from ray_eval.core.benchmark import Download, Split
from ray_eval.core.rows import Row, map_rows
from ray_eval.core.sample import Sample
from ray_eval.data.files import read_rows
from ray_eval.data.sources import github


def load(path: Path, subset: str) -> list[Sample]:
    return map_rows(_sample, read_rows(path, ["question"]), count())


def _sample(row: Row, number: int) -> Sample:
    options = [_without_label(*pair) for pair in enumerate(row.lines("options"))]
    return Sample(
        sample_id(row, number),
        protocol.choice_problem(row, row.filled("question"), options),
        choices.gold(row, "correct", options),
        solution=solution(row, "rationale"),
    )


def _without_label(index: int, option: str) -> str:
    # Some rows have it twice, and the second would mislead once options are swapped.
    return re.sub(rf"^(?:\(?{chr(ord('A') + index)}(?:\)|[.:] )\s*)+", "", option)


def _file(name: str, sha256: str) -> tuple[Download]:
    url = github("google-deepmind/AQuA", "26b64ed1f22208c6742f47df547dfd65088ec30d", name)
    return (Download(f"aqua/{name}", url, sha256),)


AQUA = protocol.multiple_choice(
    "aqua",
    "Algebra word problems with five options",
    load,
    {
        "test": Split(
            _file("test.json", "de41581881ef95c5588c44ddc701c77fd480839241dd422a0d181262af24520c"),
            rows=254,
            fingerprint="891b638a79dafab51dce50ce6c4fd8b3",
        ),
        "dev": Split(
            _file("dev.json", "4a52301d8a49ae0b286f8e697f9c5da1b109b247b825b47b4c6de34312dceec5"),
            rows=254,
            fingerprint="8ffb2c8f3534b73d25a3c4c6a9468b13",
        ),
    },
)
