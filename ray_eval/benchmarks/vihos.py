"""ViHOS (Hoang et al., arXiv 2301.10186; MIT licence): the hateful or offensive parts of a comment.

Offsets count the code points of a comment as it is stored, so it is never trimmed or normalised.
"""

from pathlib import Path

from ray_eval.benchmarks.common import own_id, pinned, with_unique_ids
from ray_eval.core.benchmark import Benchmark
from ray_eval.core.row_errors import map_rows
from ray_eval.core.rows import Row
from ray_eval.core.sample import Problem, Sample
from ray_eval.data.files import read_rows
from ray_eval.scorers.spans import SpansAndFloors, checked_offsets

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
        gold = checked_offsets(row.items(column), text)
    except ValueError as error:
        raise row.error(f"{column!r} is {str(row.cells[column])[:60]!r}: {error}") from None
    problem = Problem(text, _INSTRUCTION, _ANSWER_FORMAT, asked_in="vi", heading="Bình luận")
    return Sample(own_id(row, "id"), problem, gold, "offensive" if gold else "clean")


VIHOS = Benchmark(
    name="vihos",
    summary="The hateful or offensive spans of a Vietnamese comment",
    splits=pinned("vihos"),
    load=load,
    scorer=SpansAndFloors(),
    greedy=True,
)
