"""NIIVTB (Nguyen et al., 2018; CC BY-NC-SA): part-of-speech tags. The words are under copyright."""

import re
from collections.abc import Iterator
from pathlib import Path

from ray_eval.benchmarks.common import pinned
from ray_eval.benchmarks.ud_vtb import tagged_samples
from ray_eval.core.benchmark import Benchmark
from ray_eval.core.errors import MissingDataError
from ray_eval.data.nested import Sentence, read_trees
from ray_eval.scorers.tags import PartsOfSpeech

_TAGS = {
    "Nn": "danh từ chung (nhà, học sinh)",
    "Nr": "danh từ riêng (Hà Nội)",
    "Nt": "danh từ chỉ thời gian (hôm nay)",
    "Nc": "danh từ chỉ loại (con, chiếc)",
    "Ncs": "danh từ chỉ loại đặc biệt (sự, việc)",
    "Nu": "danh từ đơn vị (mét, đồng)",
    "Nun": "danh từ đơn vị đặc biệt, như đơn vị hành chính (tỉnh, xã)",
    "Num": "số từ (hai, 15)",
    "Nw": "lượng từ chỉ toàn thể (tất cả)",
    "Nq": "lượng từ khác (những, các)",
    "Ve": "động từ tồn tại (có)",
    "Vc": "hệ từ (là)",
    "Vcp": "động từ so sánh (bằng)",
    "D": "động từ chỉ hướng (ra, lên)",
    "Vv": "động từ khác (ăn, làm việc)",
    "An": "từ chỉ thứ tự (nhất, nhì)",
    "Aa": "tính từ khác (đẹp)",
    "Pd": "đại từ chỉ định (này, đó)",
    "Pp": "đại từ khác (tôi, ai)",
    "VA": "từ vừa là động từ vừa là tính từ",
    "VN": "từ vừa là động từ vừa là danh từ",
    "NA": "từ vừa là danh từ vừa là tính từ",
    "R": "phó từ (đã, không, rất)",
    "Cs": "giới từ hoặc liên từ phụ thuộc (của, trong, vì)",
    "Cp": "liên từ khác (và, nhưng)",
    "M": "trợ từ, tình thái từ (nhé, chính)",
    "E": "thán từ (ôi)",
    "ON": "từ tượng thanh",
    "ID": "thành ngữ",
    "Sv": "yếu tố Hán Việt không đứng một mình (phó, viên)",
    "FW": "từ nước ngoài",
    "X": "từ không xác định được loại",
    "PU": "dấu câu, trừ dấu ngoặc đơn",
    # The treebank's own list leaves these two out.
    "LBRK": "dấu mở ngoặc",
    "RBRK": "dấu đóng ngoặc",
}
_ACCESS = (
    "The authors publish the trees without their words. Get the VLSP treebank's .raw files, and "
    "run scripts/merge.py of https://github.com/mynlp/niivtb, which writes NIIVTB-1-Finished. "
    "ud_vtb_pos is an open stand-in."
)
_WITHHELD = re.compile(r"\d+_SYLLABLE_WORD")
_BRACKET = re.compile(r"([LR])B(?:RK|KT)")


def _sentences(path: Path) -> Iterator[Sentence]:
    for number, tree in enumerate(read_trees(path)):
        if any(_WITHHELD.fullmatch(word) for word, _ in tree.leaves):
            raise MissingDataError(
                f"niivtb_pos: {path} has no words, only their lengths. {_ACCESS}"
            )
        # After a tag come its functions and indices, as in Nn-H-2.
        leaves = [(word, tag.partition("-")[0]) for word, tag in tree.leaves]
        if spoken := [(_spoken(word), tag) for word, tag in leaves if not _is_empty(word, tag)]:
            yield Sentence(tree.where, spoken, f"{path.name.partition('.')[0]}/{number}")


def _is_empty(word: str, tag: str) -> bool:
    """An empty element often has a real tag, as in (Cs *0*)."""
    return tag == "NONE" or (word.startswith("*") and tag != "PU")


def _spoken(word: str) -> str:
    """A bracket is spelled as its tag, and would give that away."""
    word = _BRACKET.sub(lambda side: "(" if side[1] == "L" else ")", word)
    return " ".join(word.replace("_", " ").split()) or word


NIIVTB_POS = Benchmark(
    name="niivtb_pos",
    summary="Vietnamese part-of-speech tagging, with NIIVTB's 35 tags",
    splits=pinned("niivtb_pos"),
    load=lambda path, subset: tagged_samples(path, _sentences(path), _TAGS),
    scorer=PartsOfSpeech(labels=tuple(_TAGS)),
    id_columns=("sent_id",),
    greedy=True,
    access=_ACCESS,
)
