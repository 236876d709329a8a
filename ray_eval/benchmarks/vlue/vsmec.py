"""UIT-VSMEC (Ho et al., PACLING 2019; by agreement): the emotion of a social-media comment.

The release has one label a comment. Golds and predictions are sets, so files with more work too.
"""

import re
from dataclasses import replace
from pathlib import Path

from pydantic import JsonValue

from ray_eval.benchmarks.fields import own_id, predicted_labels, with_unique_ids
from ray_eval.benchmarks.vlue import LANGUAGE, MAX_TOKENS, own_copy
from ray_eval.core.benchmark import Benchmark
from ray_eval.core.generation import Reply
from ray_eval.core.metric import Scores, accuracy
from ray_eval.core.rows import Row, map_rows
from ray_eval.core.sample import Answer, Problem, Sample, texts
from ray_eval.data.files import read_rows
from ray_eval.scoring.labels import label_counts, macro_f1, weighted_f1
from ray_eval.scoring.parsing.labels import Labels

_NAMES = {
    "Anger": ("tức giận", "giận dữ"),
    "Disgust": ("chán ghét", "ghê tởm"),
    "Enjoyment": ("vui thích", "vui vẻ", "thích thú"),
    "Fear": ("sợ hãi", "lo sợ"),
    "Sadness": ("buồn bã", "buồn"),
    "Surprise": ("ngạc nhiên", "bất ngờ"),
    "Other": ("khác",),
}
_LABELS = Labels(_NAMES)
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
    # For the whole file, since a row's own wording would tell how many labels it has.
    answer_format = _SEVERAL if any(gold[1:] for _, gold in rows) else _ONE
    asked = Problem("", _INSTRUCTION, answer_format, asked_in=LANGUAGE, heading="Bình luận")
    return with_unique_ids(
        Sample(own_id(row, "id"), replace(asked, question=row.filled(row.column(*_TEXT))), [*gold])
        for row, gold in rows
    )


def _gold(row: Row) -> list[str]:
    column = row.column(*_GOLD)
    given = ", ".join(replace(row, typed=False).texts(column))
    labels = {_LABELS.named(name.strip()) for name in re.split(r"[,;|/+]", given.strip("[],;."))}
    if None in labels:
        raise row.error(f"{column!r} is {given[:60]!r}. Give one or more of {', '.join(_NAMES)}.")
    return sorted(filter(None, labels))


def _parse(reply: Reply, problem: Problem) -> Answer:
    return [*labels] if (labels := _LABELS.final(reply)) else None


def _accept(items: list[JsonValue], problem: Problem) -> Answer:
    return [*labels] if (labels := predicted_labels(items, _LABELS)) else None


def _score(prediction: Answer, sample: Sample) -> Scores:
    counts = label_counts([(texts(prediction or []), texts(sample.gold))])
    return {"accuracy": prediction == sample.gold, **counts}


VSMEC = Benchmark(
    name="vsmec",
    version=2,
    summary="The emotion of a Vietnamese comment, of seven",
    splits={
        "test": own_copy(
            "vsmec/test_nor_811.xlsx",
            "test",
            rows=693,
            sha256="eacd711c583a4930e7f87774f5e520ed707dcdce9c15593e85ed96334730fa66",
            fingerprint="e882a2d59f7098355b8e854de016ec33",
        ),
        "dev": own_copy(
            "vsmec/valid_nor_811.xlsx",
            "valid",
            "validation",
            "dev",
            rows=686,
            sha256="9b77b226980d0441868906b984023715ae1f0eaae39693065703d2ee639aa932",
            fingerprint="2db53a131e8956f6346bc7c583711dbe",
        ),
        "train": own_copy(
            "vsmec/train_nor_811.xlsx",
            "train",
            rows=5548,
            sha256="007cc58aa8cf4c38f2327be9a0c7711f4557d3978e5c88b819cf3b60eb21e0e5",
            fingerprint="fb0f51151ac731e0d01d4dafacf1b27a",
        ),
    },
    load=load,
    parse=_parse,
    score=_score,
    metrics=(
        macro_f1(_NAMES, primary=True),
        accuracy("accuracy", "fraction"),
        weighted_f1(_NAMES),
    ),
    max_tokens=MAX_TOKENS,
    default_method="direct",
    accept=_accept,
    greedy=True,
    labels=tuple(_NAMES),
    spell=lambda sample: ", ".join(texts(sample.gold)),
    access="The UIT NLP Group gives it out under a user agreement; see "
    "https://github.com/kietnv/VietnameseDatasets. To use a third party's copy, name "
    "hf://datasets/tridm/UIT-VSMEC@6feda28cba29ea564c76a75b2c77f9af1fbc56e6 as the path.",
)
