"""What the layout, `direct` and `cot` say, for benchmarks that are not asked in English."""

from ray_eval.core.sample import Problem

_PHRASES = {
    "vi": {
        "Document": "Đoạn văn",
        "Question": "Câu hỏi",
        "Answer": "Đáp án",
        "Final Answer": "Đáp án",
        '"Final Answer: <answer>", where <answer> is {}.': (
            '"Đáp án: <nội dung>", trong đó <nội dung> là {}.'
        ),
        "Do not explain or show any working. Reply with the single line": (
            "Không giải thích gì thêm. Chỉ trả lời theo mẫu"
        ),
        "Reason step by step, then end with the line": (
            "Hãy suy luận từng bước, rồi kết thúc theo mẫu"
        ),
    }
}


def translated(english: str, problem: Problem) -> str:
    return _PHRASES.get(problem.asked_in, {}).get(english, english)
