"""ViNLI (Huynh et al., COLING 2022; by agreement): how a hypothesis stands to a premise."""

from functools import partial
from pathlib import Path

import numpy as np

from ray_eval.benchmarks.common import own_id, pinned, with_unique_ids
from ray_eval.core.benchmark import Benchmark
from ray_eval.core.errors import InputError
from ray_eval.core.keys import digest
from ray_eval.core.row_errors import map_rows
from ray_eval.core.rows import Row
from ray_eval.core.sample import Problem, Sample
from ray_eval.core.scorer import Metric, label_f1
from ray_eval.data.files import read_rows
from ray_eval.scorers.extract.markup import narrow
from ray_eval.scorers.labels import NamedLabels

# Replies give the letter, since the words turn up in any prose about the pair.
_NAMES = {
    "entailment": ("A", "kéo theo"),
    "contradiction": ("B", "mâu thuẫn"),
    "neutral": ("C", "trung lập", "trung tính"),
    "other": ("D", "không liên quan", "khác"),
}
_INSTRUCTION = """\
Bạn sẽ nhận một cặp câu gồm tiền đề và giả thuyết. Quan hệ giữa hai câu là một trong bốn loại:
- A: kéo theo. Nếu tiền đề đúng thì giả thuyết chắc chắn đúng.
- B: mâu thuẫn. Nếu tiền đề đúng thì giả thuyết chắc chắn sai.
- C: trung lập. Hai câu nói về cùng sự việc hoặc đối tượng, nhưng tiền đề không đủ để kết luận \
giả thuyết đúng hay sai.
- D: không liên quan. Giả thuyết nói về sự việc và đối tượng khác hẳn với tiền đề.
Hãy xác định quan hệ đó."""
_ANSWER_FORMAT = "một chữ cái: A, B, C hoặc D"
_ENOUGH_TO_TELL = 100


def load(path: Path, subset: str) -> list[Sample]:
    samples = with_unique_ids(map_rows(_sample, read_rows(path, ["sentence1", "premise"])))
    kept = [sample.gold for sample in samples if not sample.excluded]
    if not kept or (len(kept) >= _ENOUGH_TO_TELL and "other" not in kept):
        raise InputError(
            f"{path} has no row labelled {'other' if kept else ', '.join(_NAMES)}. "
            "Use the release with four labels, written as words."
        )
    return samples


def _sample(row: Row) -> Sample:
    label = narrow(row.text(row.column("gold_label", "label"))).strip().rstrip(".").lower()
    premise = row.filled(row.column("sentence1", "premise"))
    hypothesis = row.filled(row.column("sentence2", "hypothesis"))
    pair = f"Tiền đề: {premise}\nGiả thuyết: {hypothesis}"
    return Sample(
        own_id(row, "pairid", "id"),
        Problem(pair, _INSTRUCTION, _ANSWER_FORMAT, asked_in="vi", heading="Cặp câu"),
        label,
        cluster=digest(premise)[:12],
        # The annotators did not agree.
        excluded=label not in _NAMES,
    )


class _Relation(NamedLabels):
    names = _NAMES
    metrics = (
        Metric("accuracy", unit="fraction", right_or_wrong=True),
        Metric("macro_f1", partial(label_f1, _NAMES, np.ones_like), "fraction"),
    )

    def format_gold(self, sample: Sample) -> str:
        return _NAMES[str(sample.gold)][0]


VINLI = Benchmark(
    name="vinli",
    summary="Vietnamese natural language inference, with four labels",
    splits=pinned("vinli"),
    load=load,
    scorer=_Relation(),
    id_columns=("pairid",),
    greedy=True,
    labels=tuple(letter for letter, *_ in _NAMES.values()),
    access="Ask its authors at the UIT NLP Group; see https://github.com/kietnv/VietnameseDatasets."
    " To use a third party's copy, name "
    "hf://datasets/presencesw/vinli_4_label@a885fd1bdeb00099f2215b601ddb0df255503cf1 as the path.",
)
