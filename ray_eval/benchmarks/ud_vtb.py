"""UD Vietnamese-VTB (Nguyễn Thị et al.; CC BY-SA 4.0): an open stand-in for NIIVTB."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from ray_eval.benchmarks.common import pinned
from ray_eval.core.benchmark import Benchmark
from ray_eval.core.errors import InputError
from ray_eval.core.sample import Problem, Sample
from ray_eval.data.nested import Sentence, read_conllu
from ray_eval.scorers.tags import PartsOfSpeech, numbered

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
_INSTRUCTION = """\
Bạn sẽ nhận một câu tiếng Việt đã được tách từ, mỗi dòng là một từ có đánh số. \
Một từ có thể gồm nhiều tiếng. Các nhãn từ loại là:
{tags}
Hãy gán đúng một nhãn cho từng từ, kể cả dấu câu. Không gộp, tách hay bỏ sót từ nào."""
_ANSWER_FORMAT = (
    "danh sách tất cả các từ, bắt đầu từ dòng tiếp theo; mỗi dòng ghi số thứ tự, từ và nhãn, "
    'ví dụ "1. học sinh {noun}"'
)


def load(path: Path, subset: str) -> list[Sample]:
    named = (replace(it, id=it.id or str(number)) for number, it in enumerate(read_conllu(path)))
    return tagged_samples(path, named, _TAGS)


def tagged_samples(path: Path, sentences: Iterable[Sentence], tags: dict[str, str]) -> list[Sample]:
    """Ask for each word's tag. `tags` gives their meanings, that of a common noun first."""
    listed = "\n".join(f"- {tag}: {meaning}" for tag, meaning in tags.items())
    instruction = _INSTRUCTION.format(tags=listed)
    answer_format = _ANSWER_FORMAT.format(noun=next(iter(tags)))
    samples = []
    for sentence in sentences:
        for word, tag in sentence.leaves:
            if not word or tag not in tags:
                raise InputError(
                    f"{sentence.where}: the word {word!r} has the tag {tag!r}. Give every word "
                    f"one of {', '.join(tags)}."
                )
        lines = numbered(word for word, _ in sentence.leaves)
        problem = Problem(lines, instruction, answer_format, asked_in="vi", heading="Các từ")
        samples.append(Sample(sentence.id, problem, [tag for _, tag in sentence.leaves]))
    if not samples:
        raise InputError(f"{path} has no tagged sentence. Check that it is the right file.")
    return samples


UD_VTB_POS = Benchmark(
    name="ud_vtb_pos",
    summary="Vietnamese universal part-of-speech tags; an open stand-in, not VLUE",
    splits=pinned("ud_vtb_pos"),
    load=load,
    scorer=PartsOfSpeech(labels=tuple(_TAGS)),
    id_columns=("sent_id",),
    greedy=True,
)
