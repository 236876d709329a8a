"""UIT-VSMEC (Ho et al., PACLING 2019; by agreement): the emotion of a social-media comment.

The release has one label a comment. Golds and predictions are sets, so files with more work too.
"""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ray_eval.benchmarks.common import own_id, pinned, with_unique_ids
from ray_eval.core.benchmark import Benchmark
from ray_eval.core.row_errors import map_rows
from ray_eval.core.rows import Row
from ray_eval.core.sample import Problem, Sample
from ray_eval.core.scorer import Metric, label_f1
from ray_eval.data.files import read_rows
from ray_eval.scorers.labels import NamedLabels

_NAMES = {
    "Anger": ("tức giận", "giận dữ"),
    "Disgust": ("chán ghét", "ghê tởm"),
    "Enjoyment": ("vui thích", "vui vẻ", "thích thú"),
    "Fear": ("sợ hãi", "lo sợ"),
    "Sadness": ("buồn bã", "buồn"),
    "Surprise": ("ngạc nhiên", "bất ngờ"),
    "Other": ("khác",),
}
_INSTRUCTION = """\
Bạn sẽ nhận một bình luận trên mạng xã hội. Các nhãn cảm xúc là:
- Anger: tức giận. Bực tức, phẫn nộ, muốn chửi mắng hay trừng phạt.
- Disgust: chán ghét. Khinh bỉ, ghê tởm, chê bai.
- Enjoyment: vui thích. Vui vẻ, thích thú, yêu mến, hài lòng.
- Fear: sợ hãi. Lo lắng, bất an, hoảng sợ.
- Sadness: buồn bã. Đau lòng, thất vọng, tiếc nuối.
- Surprise: ngạc nhiên. Bất ngờ, khó tin.
- Other: khác. Không có cảm xúc, hoặc không thuộc sáu loại trên.
Hãy xác định cảm xúc của người viết."""
_ONE = "tên tiếng Anh của đúng một nhãn"
_SEVERAL = "tên tiếng Anh của tất cả các nhãn phù hợp, cách nhau bằng dấu phẩy"
_TEXT = ("sentence", "text", "comment")
_GOLD = ("emotion", "emotions", "label", "labels")


def load(path: Path, subset: str) -> list[Sample]:
    rows = map_rows(lambda row: (row, _gold(row)), read_rows(path, _TEXT))
    # This holds for the whole file, since a row's own wording would tell how many labels it has.
    answer_format = _SEVERAL if any(gold[1:] for _, gold in rows) else _ONE
    asked = Problem("", _INSTRUCTION, answer_format, asked_in="vi", heading="Bình luận")
    return with_unique_ids(
        Sample(own_id(row, "id"), replace(asked, question=row.filled(row.column(*_TEXT))), [*gold])
        for row, gold in rows
    )


def _gold(row: Row) -> list[str]:
    column = row.column(*_GOLD)
    given = ", ".join(replace(row, typed=False).texts(column))
    names = re.split(r"[,;|/+]", given.strip("[],;."))
    labels = {_SCORER.reader.named(name.strip()) for name in names}
    if None in labels:
        raise row.error(f"{column!r} is {given[:60]!r}. Give one or more of {', '.join(_NAMES)}.")
    return sorted(filter(None, labels))


class _Emotions(NamedLabels):
    names = _NAMES
    metrics = (
        Metric("macro_f1", partial(label_f1, _NAMES, np.ones_like), "fraction"),
        Metric("accuracy", unit="fraction", right_or_wrong=True),
        Metric("weighted_f1", partial(label_f1, _NAMES, np.array), "fraction"),
    )


_SCORER = _Emotions(several=True)
VSMEC = Benchmark(
    name="vsmec",
    summary="The emotion of a Vietnamese comment, of seven",
    splits=pinned("vsmec"),
    load=load,
    scorer=_SCORER,
    greedy=True,
    labels=tuple(_NAMES),
    access="The UIT NLP Group gives it out under a user agreement; see "
    "https://github.com/kietnv/VietnameseDatasets. To use a third party's copy, name "
    "hf://datasets/tridm/UIT-VSMEC@6feda28cba29ea564c76a75b2c77f9af1fbc56e6 as the path.",
)
