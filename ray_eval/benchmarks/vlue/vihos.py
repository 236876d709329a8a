"""ViHOS (Hoang et al., arXiv 2301.10186; MIT licence): the hateful or offensive parts of a comment.

Offsets count the code points of a comment as it is stored, so it is never trimmed or normalised.
"""

from pathlib import Path

from ray_eval.benchmarks.answers import spans
from ray_eval.benchmarks.fields import own_id, with_unique_ids
from ray_eval.benchmarks.vlue import LANGUAGE, MAX_TOKENS
from ray_eval.core.benchmark import Benchmark, Download, Split
from ray_eval.core.metric import Scores, mean
from ray_eval.core.rows import Row, map_rows
from ray_eval.core.sample import Answer, Problem, Sample
from ray_eval.data.files import read_rows
from ray_eval.data.sources import github
from ray_eval.scoring.spans import character_macro_f1, span_f1

_INSTRUCTION = """\
Đây là công việc gán nhãn để kiểm duyệt nội dung. Bạn sẽ nhận một bình luận trên mạng xã hội. \
Một từ hay cụm từ là thù ghét nếu nó công kích, miệt thị hoặc đe dọa một người hay một nhóm người. \
Nó là xúc phạm nếu nó thô tục hoặc chửi bới, kể cả khi được viết tắt, viết chệch hay không nhắm \
vào ai. Hãy tìm tất cả các từ và cụm từ thù ghét hoặc xúc phạm trong bình luận."""
_ANSWER_FORMAT = (
    'một danh sách JSON như ["...", "..."] gồm các từ và cụm từ đó, chép nguyên văn theo thứ tự '
    "trong bình luận, xuất hiện bao nhiêu lần thì ghi bấy nhiêu lần; nếu không có thì ghi []"
)
# The second names are those of SemEval-2021 Task 5, which has the same format.
_TEXT = ("content", "text")
_GOLD = ("index_spans", "spans")


def load(path: Path, subset: str) -> list[Sample]:
    return with_unique_ids(map_rows(_sample, read_rows(path, _TEXT, keep_spaces=True)))


def _sample(row: Row) -> Sample:
    text_column, column = row.column(*_TEXT), row.column(*_GOLD)
    if not (text := row.text(text_column)).strip():
        raise row.error(f"{text_column!r} is empty. Fill it in, or remove the row.")
    if not isinstance(row.cells.get(column), list) and not row.text(column).strip():
        raise row.error(f"{column!r} is empty. Write [] for a comment that is clean.")
    try:
        gold = spans.checked(row.items(column), text)
    except ValueError as error:
        raise row.error(f"{column!r} is {str(row.cells[column])[:60]!r}: {error}") from None
    problem = Problem(text, _INSTRUCTION, _ANSWER_FORMAT, asked_in=LANGUAGE, heading="Bình luận")
    return Sample(own_id(row, "id"), problem, gold, "offensive" if gold else "clean")


def _score(prediction: Answer, sample: Sample) -> Scores:
    gold, length = spans.marked(sample.gold), len(sample.problem.question)

    def scores(marked: set[int]) -> dict[str, float]:
        return {"f1": span_f1(marked, gold), "macro_f1": character_macro_f1(marked, gold, length)}

    floors = scores(set())
    own = dict.fromkeys(floors, 0) if prediction is None else scores(spans.marked(prediction))
    return {**own, **{f"floor_{name}": floor for name, floor in floors.items()}}


def _split(path: str, sha256: str, rows: int, fingerprint: str) -> Split:
    url = github("phusroyal/ViHOS", "fe31c4b304650d62bb0cb668e2fb2060fc6f98fd", f"data/{path}")
    return Split((Download(f"vihos/{Path(path).name}", url, sha256),), rows, fingerprint)


VIHOS = Benchmark(
    name="vihos",
    version=2,
    summary="The hateful or offensive spans of a Vietnamese comment",
    splits={
        "test": _split(
            "Test_data/test.csv",
            "0c8d09f1e9d649ac206619a717610e805001c4e74d13325f16b931ddd43c3cd8",
            rows=1106,
            fingerprint="360a0ddc99110c15b68c04952ef9ffdc",
        ),
        "dev": _split(
            "Span_Extraction_based_version/dev.csv",
            "cbc682a6fd6750de2fc79e211b07a4be63ac355110a35bd2f1a8922239534712",
            rows=1106,
            fingerprint="a88d2aa737dc28bf250a4c75a3486ed6",
        ),
        "train": _split(
            "Span_Extraction_based_version/train.csv",
            "b225cf257b5ce7c77e275ba900ffc6fee490ae0a1936afc98e250040e418adac",
            rows=8844,
            fingerprint="bcc9dd6e17f38dbee4aae04ef2eb3010",
        ),
    },
    load=load,
    parse=spans.parse,
    score=_score,
    metrics=(
        mean("f1", "fraction", primary=True),
        mean("macro_f1", "fraction"),
        # What calling every comment clean would score.
        mean("floor_f1", "fraction"),
        mean("floor_macro_f1", "fraction"),
    ),
    max_tokens=MAX_TOKENS,
    default_method="direct",
    accept=spans.accept,
    greedy=True,
    spell=spans.spell,
)
