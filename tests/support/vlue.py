"""Model-written rows in the layouts of the VLUE files that cannot be shared."""

import json

import openpyxl

from tests.support.jobs import write_json_lines

EMOTIONS = ["Anger", "Disgust", "Enjoyment", "Fear", "Sadness", "Surprise", "Other"]
RELATIONS = ["entailment", "contradiction", "neutral", "other"]
TREE = (
    "((S (NP-SBJ (Nn_swsp (Nc-H Con) (Nn mèo_{name}))) (VP (Vv-H-2 ngủ)"
    " (SBAR (Cs *0*) (NONE *T*-1))) (LBRK LBRK) (Num LBRK08RBRK{number}) (RBRK RBRK) (PU .)))"
)


def squad(name="dev", passages=3):
    def questions(number):
        answers = [{"answer_start": 0, "text": text} for text in ("Nghệ An", "ở Nghệ An") * 2]
        asked = {"question": f"Làng {name} {number} ở đâu?", "answers": answers}
        other = {"question": f"Ai lập làng {name} {number}?", "answers": []}
        return [
            {"id": f"uit_{2 * number:06}", **asked, "is_impossible": False},
            {"id": f"uit_{2 * number + 1:06}", **other, "is_impossible": True}
            | {"plausible_answers": answers[:1]},
        ]

    paragraphs = [
        {
            "context": f'Làng {name} {number} nằm ở Nghệ An, gần "sông Lam".',
            "qas": questions(number),
        }
        for number in range(passages)
    ]
    return {"version": "viquad2", "data": [{"title": "Làng", "paragraphs": paragraphs}]}


def pairs(name="test", count=8):
    return [
        {
            "pairID": f"{name}_{number}",
            "gold_label": RELATIONS[number % 4],
            "sentence1": f"Chợ {name} {number // 4} họp từ sáng.",
            "sentence2": f"Chợ có {number} quầy.",
            "annotator_labels": [RELATIONS[number % 4]],
        }
        for number in range(count)
    ]


def comments(name="test", count=14):
    return [
        {"Emotion": EMOTIONS[number % 7], "Sentence": f"per ơi , {name} {number} nè 😂"}
        for number in range(count)
    ]


def write_workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, newline="")
    return path


def mirror(folder):
    """The scored and the training split of the four tasks, under their authors' file names."""
    for name in ("dev", "train"):
        write(folder / f"viquad/{name}.json", json.dumps(squad(name), ensure_ascii=False))
    for name in ("test", "train"):
        write_json_lines(write(folder / f"vinli/UIT_ViNLI_1.0_{name}.jsonl", ""), pairs(name))
        rows = [[None, "Emotion", "Sentence"], *([7, *row.values()] for row in comments(name))]
        write_workbook(write(folder / f"vsmec/{name}_nor_811.xlsx", ""), Sheet1=rows)
        trees = "".join(TREE.format(name=name, number=number) + "\r\n" for number in range(6))
        place = f"niivtb/NIIVTB-1-Finished/{name.title()}/Topic/{name.title()}_1.prd"
        write(folder / place, f"\ufeff{trees}")
    return folder
