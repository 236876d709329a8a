"""UD Vietnamese-VTB (Nguyễn Thị et al.; CC BY-SA 4.0): an open stand-in for NIIVTB."""

from dataclasses import replace
from pathlib import Path

from ray_eval.benchmarks.vlue.tagging import tagging
from ray_eval.core.benchmark import Download, Split
from ray_eval.data.sources import github
from ray_eval.data.treebanks import Sentence, read_conllu

_TAGS = {
    "NOUN": "danh từ chung (nhà, học sinh)",
    "PROPN": "danh từ riêng (Hà Nội)",
    "PRON": "đại từ (tôi, đó)",
    "NUM": "số từ (hai, 15)",
    "DET": "định từ, lượng từ (những, các)",
    "VERB": "động từ (ăn, làm việc)",
    "AUX": "trợ động từ hoặc hệ từ (là, bị, phải)",
    "ADJ": "tính từ (đẹp)",
    "ADV": "phó từ (đã, không, rất)",
    "ADP": "giới từ (của, trong)",
    "CCONJ": "liên từ đẳng lập (và, hoặc)",
    "SCONJ": "liên từ phụ thuộc (nếu, thì)",
    "PART": "trợ từ, tiểu từ (ngay, chính)",
    "INTJ": "thán từ (ôi)",
    "PUNCT": "dấu câu",
    "SYM": "ký hiệu (%)",
    "X": "từ không thuộc loại nào ở trên",
}


def _sentences(path: Path) -> list[Sentence]:
    return [replace(it, id=it.id or str(number)) for number, it in enumerate(read_conllu(path))]


def _split(name: str, sha256: str, rows: int, fingerprint: str) -> Split:
    file = f"vi_vtb-ud-{name}.conllu"
    commit = "e8fa54835582fb5d0c767f19f0992675726fa084"
    url = github("UniversalDependencies/UD_Vietnamese-VTB", commit, file)
    return Split((Download(f"ud_vtb/{file}", url, sha256),), rows, fingerprint)


UD_VTB_POS = tagging(
    "ud_vtb_pos",
    "Vietnamese universal part-of-speech tags; an open stand-in, not VLUE",
    _TAGS,
    _sentences,
    {
        "test": _split(
            "test",
            "abc1b0ea98661bbb494a8c0da123ba2fe1a3ef71322c380fe66468884d9b4285",
            rows=800,
            fingerprint="70749918c245d2736202696edb816325",
        ),
        "train": _split(
            "train",
            "1df180722db99b724f7368aca50597133bee28606de3394cd8d12a57da89978d",
            rows=1400,
            fingerprint="25401abd9e5575ca882f26db4253fad7",
        ),
    },
)
