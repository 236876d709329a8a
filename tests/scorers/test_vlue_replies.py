"""How VLUE's replies are read and scored."""

import json
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, f1_score
from sklearn.preprocessing import MultiLabelBinarizer

from ray_eval.benchmarks import BENCHMARKS
from ray_eval.core.generation import Reply
from ray_eval.core.sample import Problem, Sample
from ray_eval.scorers.grading import grade, graded
from ray_eval.scorers.spans import character_macro_f1, locate, quoted
from tests.support.vlue import EMOTIONS, RELATIONS

PASSAGE = 'Làng ở Nghệ An, xa Đà Nẵng, bên "sông Lam", có bàn đá.'
WORDS = "1. An\n2. mua\n3. 2\n4. con mèo\n5. ."
TAGS = ["Nr", "Vv", "Num", "Nn", "PU"]
HEADINGS = {"vinli": "Cặp câu", "vsmec": "Bình luận", "vihos": "Bình luận", "niivtb_pos": "Các từ"}


def nfd(text):
    return unicodedata.normalize("NFD", text)


def read(name, text, gold, question="Gì?", finish="stop"):
    shown = {"heading": HEADINGS[name]} if name in HEADINGS else {"documents": (PASSAGE,)}
    sample = Sample("0", Problem(question, "", "", asked_in="vi", **shown), gold)
    result = grade(BENCHMARKS[name], sample, [Reply(text, finish)])
    assert not result.error
    return result


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Đáp án: Nghệ An", "Nghệ An"),
        ("**ĐÁP ÁN CUỐI CÙNG:**\n\nNghệ An.", "Nghệ An"),
        ("Câu trả lời là “Nghệ An”.", "Nghệ An"),
        ('Đáp án: "sông Lam"', '"sông Lam"'),
        (nfd("Đáp án: Đà Nẵng"), "Đà Nẵng"),
        ("Đáp án: Nghệ An\n\nĐoạn văn 1:\nKhác.\n\nCâu hỏi: Đâu?\nĐáp án: Huế", "Nghệ An"),
        ("Câu hỏi: Ở đâu?\nTa đọc.\nĐáp án: Nghệ An\nCâu hỏi: Ai?\nĐáp án: Huế", "Nghệ An"),
        ("Đáp án: Không có câu trả lời", ""),
        ('"không có câu trả lời."', ""),
        ("Đáp án: Không có câu trả lời trong đoạn văn.", ""),
        ("Đoạn văn không nói.\n\nKhông có câu trả lời", ""),
        ("Không có câu trả lời rõ, có lẽ là Huế", "Không có câu trả lời rõ, có lẽ là Huế"),
        ("Ta xét.\n\nCâu hỏi: Ở đâu?\n\n**Câu trả lời:** Nghệ An", "Nghệ An"),
        (f"Ta đọc.\nĐoạn văn 1:\n{PASSAGE}\nĐáp án đúng: <nội dung>Nghệ An</nội dung>", "Nghệ An"),
        ("Nghệ An\n\nĐoạn văn 1:\nKhác.\n\nCâu hỏi: Đâu?\nĐáp án: Huế", "Nghệ An"),
        ("Đáp án: Không có", "Không có"),
        ("Tôi không thể trả lời", "Tôi không thể trả lời"),
        *((text, None) for text in ("", " \n", "Đáp án:", "Đáp án: ...", 'Đáp án: ""', "-")),
    ],
)
def test_a_span_or_the_phrase_for_none(text, expected):
    result = read("viquad", text, [""])
    assert result.prediction == expected
    assert set(result.scores.values()) == {expected == ""}
    assert result.status == ("unparsed" if expected is None else "ok")


@pytest.mark.parametrize(
    ("answer", "golds", "scores"),
    [
        ("Nghệ", ["Nghệ An"], (2 / 3, 0, 2 / 3, 0)),
        ("bán", ["bàn"], (0, 0, 0, 0)),
        ("nghệ an!", ["Nghệ An"], (0, 0, 1, 1)),
        ("xa xa xa", ["xa"], (1, 0, 0.5, 0)),
        ("Đà Nẵng", ["xa Đà Nẵng", "Đà Nẵng"], (1, 1, 1, 1)),
        ("1-2", ["12", "1 – 2"], (0, 0, 1, 1)),
        ("Không có câu trả lời", ["Nghệ An"], (0, 0, 0, 0)),
    ],
)
def test_both_recipes_for_a_span(answer, golds, scores):
    found = read("viquad", f"Đáp án: {answer}", golds).scores
    assert tuple(found[it] for it in ("f1", "em", "official_f1", "official_em")) == scores


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *((text, "contradiction") for text in ("B", "b", "Đáp án: **(B)**", "B. Mâu thuẫn.")),
        ("Không phải kéo theo, cũng không trung lập.\nĐáp án: B mâu thuẫn", "contradiction"),
        ("Đáp án: B. A woman cannot be both.", "contradiction"),
        ("Đáp án: C\n\nA: sai. B: sai.", "neutral"),
        ("Hai câu khác nhau, nên quan hệ là NEUTRAL.", "neutral"),
        ("Đáp án là D vì hai câu không mâu thuẫn.", "other"),
        ('{"label": "entailment"}', "entailment"),
        ("Xét khả năng A: kéo theo. Không đúng.\nVậy quan hệ là B nhé", "contradiction"),
        ('B\n\nCặp câu:\n"""\nTiền đề: x\n"""\nĐáp án: A', "contradiction"),
        ('Đáp án: A\n\nCặp câu:\n"""\nTiền đề: x\n"""\nĐáp án: B', "entailment"),
        ("A: sai.\nB: sai.\nC: có thể.\nVậy tôi chọn C.", "neutral"),
        *((text, None) for text in ("Đáp án: A hoặc C", "Đáp án: A, B, C hoặc D", "A/B", "E")),
        *((text, None) for text in ("Đáp án: A (mâu thuẫn)", "Đây không phải là mâu thuẫn.")),
        *((text, None) for text in ("A man walks.", "A: kéo theo.\nB: mâu thuẫn.", "")),
    ],
)
def test_one_relation(text, expected):
    assert read("vinli", text, "other").prediction == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Đáp án: `anger`.", ["Anger"]),
        ('Đáp án: Anger\n\nBình luận: "ôi"\nĐáp án: Fear', ["Anger"]),
        ("Đáp án: DİSGUST", ["Disgust"]),
        ("Đáp án: Anger. Buồn vì bị lừa.", ["Anger"]),
        ("Người viết thể hiện sự tức giận (Anger).", ["Anger"]),
        ("Đây không phải là Anger mà là Disgust.", ["Disgust"]),
        ('Bình luận: "buồn"\nNgười viết đùa.\nCảm xúc là Enjoyment', ["Enjoyment"]),
        ("Đáp án: Enjoyment (vui vẻ)", ["Enjoyment"]),
        (nfd("Cảm xúc của người viết là buồn bã."), ["Sadness"]),
        ("Đáp án: Sadness. Other people may feel Fear.", ["Sadness"]),
        ("Đáp án: Surprise và Fear", ["Fear", "Surprise"]),
        ('Đáp án: ["Fear", "Anger", "Fear"]', ["Anger", "Fear"]),
        ("Đáp án:\n- Fear: vì lo lắng\n- Anger", ["Anger", "Fear"]),
        *((text, None) for text in ("Đáp án: Fearless", "Đáp án: Anger, or Fear", "not Anger")),
        ("Tôi không thể giúp, hãy hỏi việc khác.", None),
    ],
)
def test_a_set_of_emotions(text, expected):
    assert read("vsmec", text, ["Other"]).prediction == expected


def metrics(name, samples, predictions):
    benchmark = BENCHMARKS[name]
    scores = [graded(benchmark, *pair).scores for pair in zip(samples, predictions, strict=True)]
    sums = {
        name: np.array([sum(it.get(name, 0) for it in scores)]) for name in set().union(*scores)
    }
    sums["n"] = np.array([len(scores)])
    return {metric.name: metric.of_sums(sums)[0] for metric in benchmark.metrics}


def samples_of(golds):
    return [Sample("", Problem("", "", ""), gold) for gold in golds]


def decisions(labels):
    return st.lists(st.tuples(labels, labels | st.none()), min_size=1, max_size=20)


@given(decisions(st.sampled_from(RELATIONS)))
def test_single_labels_score_as_in_scikit_learn(rows):
    golds, predictions = zip(*rows, strict=True)
    theirs = [it or "invalid" for it in predictions]
    macro = f1_score(golds, theirs, labels=RELATIONS, average="macro", zero_division=0)
    expected = {"accuracy": accuracy_score(golds, theirs), "macro_f1": macro}
    assert metrics("vinli", samples_of(golds), predictions) == pytest.approx(expected)


@given(decisions(st.sets(st.sampled_from(EMOTIONS), min_size=1, max_size=3).map(sorted)))
def test_label_sets_score_as_in_scikit_learn(rows):
    golds, predictions = zip(*rows, strict=True)
    binary = MultiLabelBinarizer(classes=EMOTIONS).fit_transform
    theirs = binary(golds), binary([it or [] for it in predictions])
    expected = {
        f"{average}_f1": f1_score(*theirs, average=average, zero_division=0)
        for average in ("macro", "weighted")
    } | {"accuracy": accuracy_score(*theirs)}
    assert metrics("vsmec", samples_of(golds), predictions) == pytest.approx(expected)


@given(st.lists(decisions(st.sampled_from(TAGS)), min_size=1, max_size=3))
def test_tags_score_as_in_scikit_learn(sentences):
    golds, predictions = ([[pair[i] for pair in it] for it in sentences] for i in (0, 1))
    right, given = ([tag or "none" for tags in it for tag in tags] for it in (golds, predictions))
    macro = f1_score(right, given, labels=sorted(set(right)), average="macro", zero_division=0)
    expected = {"macro_f1": macro, "accuracy": accuracy_score(right, given)}
    assert metrics("niivtb_pos", samples_of(golds), predictions) == pytest.approx(expected)


@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1, max_size=12))
def test_characters_score_as_in_scikit_learn(characters):
    gold, predicted = ({i for i, pair in enumerate(characters) if pair[side]} for side in (0, 1))
    expected = f1_score(*zip(*characters, strict=True), average="macro")
    assert character_macro_f1(predicted, gold, len(characters)) == pytest.approx(expected)


FORMS = st.sampled_from(["NFC", "NFD"])
VOCABULARY = [
    "ba",
    "bá",
    "bàn",
    "Bàn",
    "dở",
    "dở ẹc",
    "tệ",
    "😡",
    "😡😡",
    "❤️",
    "👍🏽",
    "t**",
    '"xì"',
]


@given(
    st.lists(st.tuples(st.sampled_from(VOCABULARY), FORMS, st.booleans()), max_size=12),
    st.sampled_from([" ", "  ", ", ", "\n"]),
    FORMS,
)
def test_quotations_find_their_stored_offsets(words, gap, form):
    """Words that are not marked differ from the marked ones, which may repeat in any form."""
    text, gold = "😀 ", []
    for word, stored_form, is_marked in words:
        stored = unicodedata.normalize(stored_form, word if is_marked else "bánh bản 🙂")
        gold += range(len(text), len(text) + len(stored)) if is_marked else []
        text += stored + gap
    reply = unicodedata.normalize(form, json.dumps(quoted(gold, text), ensure_ascii=False))
    result = read("vihos", f"Đáp án: {reply}", gold, text)
    assert (result.prediction, result.scores["f1"], result.scores["macro_f1"]) == (gold, 1, 1)


@pytest.mark.parametrize(
    ("text", "quotations", "found"),
    [
        ("tệ, dở, tệ, tệ", ["dở", "tệ"], "--- dở- tệ- --"),
        ("tệ, dở, tệ", ["dở", "tệ", "tệ", "tệ"], "tệ- dở- tệ"),
        ("ngu ngơ nguội, ngu", ["ngơ", "ngu"], "--- ngơ ------ ngu"),
        ("nguội", ["ngu"], "ngu--"),
        ("DỞ  ẹc ❤️", ["dở ẹc", "❤"], "DỞ  ẹc ❤️"),
        ("Dở và dở", ["dở"], "-- -- dở"),
        ("İ ß dở", ["DỞ"], "- - dở"),
        (nfd("bá"), ["ba"], "---"),
    ],
)
def test_which_occurrence_a_quotation_takes(text, quotations, found):
    offsets, _ = locate(quotations, text)
    shown = (it if i in offsets or it == " " else "-" for i, it in enumerate(text))
    assert "".join(shown) == found


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *((text, []) for text in ("Đáp án: []", "[]", "```json\n[ ]\n```", "Sạch.\n\n**[]**")),
        *((text, [3, 4]) for text in ("Đáp án: ['dở']", "Đáp án: [“dở”]", '{"spans": ["dở"]}')),
        ('Xét ["ôi"] trước.\nĐáp án:\n```json\n[\n  "dở",\n]\n```\nHết.', [3, 4]),
        ('Đáp án: ["t**"]', [6, 7, 8]),
        ('Đáp án: ["đáp án: x"]', [*range(10, 19)]),
        ('Đáp án: ["dở"]\n\nBình luận:\n"""\nkhác\n"""\nĐáp án: []', [3, 4]),
        *((text, None) for text in ("", "Đáp án: không có", "Đáp án: [3, 4]", 'Đáp án: ["dở", "')),
        ("Tôi không thể giúp, kể cả ghi [] ở đây.", None),
        ('Đáp án: [], ["dở"]', [3, 4]),
        ('Thù ghét: ["dở"]\nXúc phạm: []', [3, 4]),
        ('Đáp án: {"thù ghét": [], "xúc phạm": ["dở"]}', [3, 4]),
        *((text, [3, 4]) for text in ('Đáp án: <["dở"]>', 'Các từ xúc phạm là ["dở"].')),
        ('["dở"]\n\nNếu không có thì là: []', None),
        ("Đáp án:\nThù ghét: []\nXúc phạm: [dở]", None),
        *((text, None) for text in ('Đáp án: [" "]', "Xin lỗi, tôi không thể giúp.\n[]")),
    ],
)
def test_a_list_of_quotations(text, expected):
    result = read("vihos", text, [], "ôi dở t** đáp án: x")
    assert result.prediction == expected
    assert result.scores["f1"] == (expected == [])
    assert result.scores["floor_macro_f1"] == 1
    assert expected is not None or result.scores["macro_f1"] == 0


def test_what_is_not_in_the_comment_is_counted_and_never_calls_it_clean():
    some, none = (read("vihos", text, [], "ôi dở") for text in ('["dở", "tệ"]', '["tệ"]'))
    assert (some.prediction, some.scores["misquoted"]) == ([3, 4], 1)
    assert (none.status, none.scores["f1"], none.scores["misquoted"]) == ("unparsed", 0, 1)


@pytest.mark.parametrize(
    "line",
    [
        *("{n}. {word} {tag}", "{n}\t{word}\t{tag}", "| {n} | {word} | {tag} |", "{n}) {tag}"),
        *("**{n}.** {word}: **{tag}**", "{n}. {word} ({tag})", "{n}. {word} - {tag} (như M)"),
        *("{n}, {word}, {tag}", "{n}. {word}: {tag} - loại x", "{n}. {word}\n  - Nhãn: {tag}"),
        *("{word} {tag}", "{tag}", "- {word}/{tag}", "{n}. {word}: từ loại {tag}"),
    ],
)
def test_layouts_of_a_tagged_list(line):
    words = [it.partition(" ")[2] for it in WORDS.split("\n")]
    rows = enumerate(zip(words, TAGS, strict=True), 1)
    lines = "\n".join(line.format(n=n, word=word, tag=tag) for n, (word, tag) in rows)
    for text in (f"Đáp án:\n{lines}", f"Kết quả:\n```\n{nfd(lines).lower()}\n```"):
        result = read("niivtb_pos", text, TAGS, WORDS)
        assert (result.prediction, "wrong_length" in result.scores) == (TAGS, False)


@pytest.mark.parametrize(
    ("text", "expected", "wrong_length"),
    [
        ("An/Nr mua/Vv 2/Num con mèo/Nn ./PU", TAGS, False),
        ('Đáp án: ["Nr", "Vv", "Num", "Nn", "PU"]', TAGS, False),
        ("1. An Nr 2. mua Vv 3. 2 Num 4. con mèo Nn 5. . PU", TAGS, False),
        ("1. An Nr\n2. mua Vv\n4. con mèo Nn", ["Nr", "Vv", None, "Nn", None], True),
        ("4. con mèo Nn\n5. . PU", [None, None, None, "Nn", "PU"], True),
        (
            "1. An\n2. mua Vv\n2. mua Nn\n3. 2 XYZ\n4. Nn\n5. PU",
            [None, "Vv", None, *TAGS[3:]],
            False,
        ),
        (
            "Đây là kết quả.\n\n| Từ | Nhãn |\n|--|--|\n|An|Nr|\n|mua|Vv|\n|2|Num|",
            [*TAGS[:3], None, None],
            True,
        ),
        ("An Nr, mua Vv, 2 Num, con mèo Nn, . PU\n\nHy vọng giúp ích.", TAGS, False),
        (
            "1. Đọc câu.\n2. Gán nhãn.\n1. Nr An\n2. Vv mua\n3. Num 2\n4. Nn con mèo\n5. PU .",
            TAGS,
            False,
        ),
        ("0. An Nr\n1. mua Vv\n2. 2 Num\n3. con meo Nn\n4. . PU", TAGS, False),
        ("1. An Nr\n2. 2 Num\n3. con mèo Nn\n4. . PU", ["Nr", None, *TAGS[2:]], True),
        ("1. An Nr\n2. mua Vv\n3. 2 Num\n4. con Nn\n5. mèo Nc\n6. . PU", TAGS, True),
        ("\n".join(f"Đáp án: {n}. {tag}" for n, tag in enumerate(TAGS, 1)), TAGS, False),
        ("\n".join(f"{n % 5 + 1}. {tag}" for n, tag in enumerate(TAGS + ["X"] * 5)), TAGS, False),
        ("Nr Vv Num Nn PU PU PU", TAGS, True),
        ("Nr Vv XYZ Nn", ["Nr", "Vv", None, "Nn", None], True),
        *((text, None, False) for text in ("", "Tôi không an tâm.", WORDS)),
    ],
)
def test_tags_are_aligned_and_every_word_counts(text, expected, wrong_length):
    result = read("niivtb_pos", text, TAGS, WORDS)
    assert (result.prediction, "wrong_length" in result.scores) == (expected, wrong_length)
    assert (result.scores["words"], result.scores["right"]) == (
        5,
        len([*filter(None, expected or [])]),
    )


@pytest.mark.parametrize(
    ("name", "gold", "text", "status"),
    [
        ("viquad", [""], "Đáp án: Không có câu trả lời", "truncated"),
        ("vinli", "other", "Đáp án: D", "truncated"),
        ("vihos", [], "Có thể là:\n[]\nNhưng", "truncated"),
        ("vihos", [], "Đáp án: [] vì", "ok"),
        ("niivtb_pos", TAGS, "1. Nr\n2. Vv\n3. Nu", "truncated"),
        ("niivtb_pos", TAGS, "Đáp án:\n1. An Nr\n5. .\nĐáp án:\n1. An Nr\n2. m", "ok"),
        ("niivtb_pos", TAGS, "1. Nr\n2. Vv\n3. Num\n4. Nn\n5. PU\nGiải", "ok"),
    ],
)
def test_a_reply_that_is_cut_off_counts_only_if_its_answer_is_whole(name, gold, text, status):
    assert read(name, text, gold, WORDS, finish="length").status == status


PIECES = ["Đáp án:", "\n", '"', "[", "]", "1. ", "2", " là ", "An", "Nn", "A", "İ", "ſadness", "/"]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=30).map("".join))
def test_any_reply_is_graded(text):
    golds = {"viquad": [""], "vinli": "other", "vsmec": ["Fear"], "vihos": [0], "niivtb_pos": TAGS}
    for name, gold in golds.items():
        assert read(name, text, gold, WORDS).status in ("ok", "unparsed")


@pytest.mark.parametrize("restated", ["", "Xem:\nĐoạn văn 1:\nỞ thành phố **Hà Nội** có hồ.\n"])
def test_highlighting_the_passage_changes_no_replys_score(restated):
    marked = Problem("Đâu?", "", "", documents=("Ở thành phố **Hà Nội** có hồ.",), highlighted=True)
    reply = Reply(f"{restated}Đáp án: thành phố Hà Nội.", "stop")
    assert (
        grade(BENCHMARKS["viquad"], Sample("0", marked, ["thành phố Hà Nội"]), [reply]).scores["em"]
        == 1
    )
