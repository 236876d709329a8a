"""Conversations, templated instructions, distractors and shuffling. The rows are model-written."""

import json
from collections import Counter

import pandas as pd
import pytest

import ray_eval
from ray_eval import InputError
from ray_eval.methods.running import first_prompts
from tests.support.jobs import job, simulated, stored_samples, write_json_lines
from tests.support.own import definition, golds, graded, prompts, values

TURNS = [
    ("system", "You plan trips."),
    ("user", "I am in Lima."),
    ("assistant", "Noted."),
    ("user", "Which country is that?"),
]
CHAT = [{"role": role, "content": text} for role, text in TURNS]
SHAREGPT = {"system": "system", "user": "human", "assistant": "gpt"}
KEYS = {"prompt": None, "messages": "chat"}


def turns(task):
    [prompt] = first_prompts(task.method, [task.view.samples[0].problem])
    return [(message.role, message.content) for message in prompt]


@pytest.mark.parametrize(
    "chat",
    [
        CHAT,
        json.dumps(CHAT),
        [{"from": SHAREGPT[role], "value": text} for role, text in TURNS],
        [{"role": role, "content": [{"type": "text", "text": text}]} for role, text in TURNS],
        [*CHAT, {"role": "assistant", "content": "It is Peru, of course."}],
    ],
)
def test_a_conversation_is_sent_as_it_stands_but_for_its_answer(own, chat):
    task = own([{"chat": chat, "answer": "Peru"}], **KEYS)
    assert (turns(task), golds(task)) == (TURNS, ["Peru"])


@pytest.mark.parametrize("save", ["to_csv", "to_parquet", "to_excel"])
def test_a_conversation_as_pandas_saves_it(own, tmp_path, save):
    file = tmp_path / ("chats.xlsx" if save == "to_excel" else "chats")
    getattr(pd.DataFrame([{"chat": CHAT, "answer": "Peru"}]), save)(file, index=False)
    assert turns(own(file, **KEYS)) == TURNS


def test_the_last_turn_is_the_gold_if_no_column_is(own):
    task = own(
        [{"chat": [*CHAT, {"role": "assistant", "content": "<think>Hm.</think>Peru"}]}],
        **KEYS,
        gold=None,
    )
    assert (turns(task), graded(task, "Peru").scores) == (TURNS, {"exact_match": 1})


def test_a_prompt_an_instruction_and_a_method_add_to_a_conversation(own):
    row = {"chat": CHAT[:3], "question": "Where?", "answer": "Peru"}
    system, *rest = turns(own([row], "direct", messages="chat", instruction="Be brief."))
    assert system[1].startswith("You plan trips.\n\nBe brief. Do not explain")
    assert rest == [*TURNS[1:3], ("user", "Question: Where?")]


@pytest.mark.parametrize(
    ("chat", "message"),
    [
        ("Hello", "'chat' is not valid JSON"),
        (["Hello"], "must be a list such as"),
        ([], "asks nothing"),
        (CHAT[:1], "asks nothing"),
        ([{"role": "usr", "content": "Hi"}], "turn 1 of 'chat' has the role 'usr'"),
        ([{"role": "user", "text": "Hi"}], "has no `content`"),
        ([{"role": "user", "content": [{"type": "image_url"}]}], "holds more than text"),
        ([*CHAT[:2], {"role": "tool", "content": "7"}, CHAT[3]], "an earlier tool call"),
        (CHAT, "does not end with the answer"),
    ],
)
def test_a_bad_conversation(own, chat, message):
    with pytest.raises(InputError, match=f"line 1: .*{message}"):
        own([{"chat": chat}], **KEYS, gold=None)


def test_conversations_are_not_shown_as_examples(own):
    shots = {"shots": {"count": 1, "split": "test"}}
    rows = [{"chat": CHAT, "answer": "a"}, {"chat": CHAT[:2], "answer": "b"}]
    with pytest.raises(InputError, match="which an example cannot show"):
        own(rows, task=shots, **KEYS)


def test_rows_that_differ_only_in_an_earlier_turn_are_asked_apart(tmp_path):
    other = [*CHAT[:1], {"role": "user", "content": "I am in Oslo."}, *CHAT[2:]]
    rows = [{"chat": chat, "answer": "Peru"} for chat in (CHAT, other)]
    spec = job(benchmarks=[definition(tmp_path, rows, **KEYS)], methods=[])
    run = ray_eval.run(spec, store=tmp_path, local=True).run
    samples = stored_samples(run)
    assert [calls[0]["prompt"][1]["content"][8:] for calls in samples.calls] == ["Lima.", "Oslo."]
    assert ray_eval.rescore(run, local=True).complete


@pytest.mark.parametrize(
    ("instruction", "systems"),
    [
        ("Answer in {{ language }}.", ["Answer in Thai.", "Answer in Urdu."]),
        ("{% if language == 'Thai' %}Be polite.{% endif %}", ["Be polite.", "Hi"]),
        (r'Use \boxed{{}}, {{x}} or {{"a": 1}}.', [r'Use \boxed{{}}, {{x}} or {{"a": 1}}.'] * 2),
    ],
)
def test_an_instruction_may_be_a_template(own, instruction, systems):
    rows = [{"question": "Hi", "language": it, "answer": "x"} for it in ("Thai", "Urdu")]
    assert [it[0] for it in prompts(own(rows, "verbatim", instruction=instruction))] == systems


@pytest.mark.parametrize("columns", ["wrong", ["w1", "w2", "w3", "w4"]])
def test_a_gold_with_distractors(own, columns):
    rows = [
        {"question": f"{n} + 0?", "answer": n, "wrong": [n + 1, n + 2, "None of the above"]}
        | {"w1": n + 1, "w2": n + 2, "w3": "None of the above", "w4": ""}
        for n in range(90)
    ]
    task = own(rows, scorer="choice", distractors=columns)
    letters = Counter(gold[1] for gold in golds(task))
    assert (sorted(letters), min(letters.values()) > 15, task.warnings) == ([*"ABC"], True, [])
    for n, sample in enumerate(task.view.samples):
        assert sample.problem.options["ABC".index(sample.gold[1])] == str(n)
        assert sample.problem.options[3:] == ("None of the above",)
    # A row's order does not depend on the rows before it.
    assert golds(own(rows[1:], scorer="choice", distractors=columns)) == golds(task)[1:]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"scorer": "exact"}, "are for `scorer: choice`"),
        ({"options": "wrong"}, "in place of `options`"),
        ({"distractors": ["wrong", "answer"]}, "the gold"),
        ({"prompt": "{{ question }} {{ wrong }}"}, "listed after the prompt"),
        ({}, r"line 1: 1 option\(s\) found"),
    ],
)
def test_bad_distractors(own, keys, message):
    with pytest.raises(InputError, match=message):
        own(
            [{"question": "?", "answer": "a", "wrong": []}],
            **{"scorer": "choice", "distractors": "wrong"} | keys,
        )


ALL_A = [{"question": f"{n}?", "options": [*"wxyz"], "answer": "A"} for n in range(40)]


def test_golds_of_one_letter_get_a_warning_and_can_be_shuffled(own, tmp_path):
    [warning] = own(ALL_A, scorer="choice").warnings
    assert warning.startswith("every gold of mine is (A)")
    shots = {"count": 8, "path": str(write_json_lines(tmp_path / "examples.jsonl", ALL_A))}
    first, again, other = (
        own(ALL_A, task={"shots": shots}, scorer="choice", shuffle=it) for it in (True, 0, 1)
    )
    assert (first.column, first.warnings) == ("mine(shuffle=0)/direct/shots=8", [])
    assert golds(first) == golds(again) != golds(other)
    assert {gold[4:] for gold in golds(first)} == {"w"}
    assert len({it.answer for it in first.view.samples[0].problem.examples}) > 1


def test_shuffling_shows_a_model_that_always_picks_a(tmp_path):
    benchmarks = [definition(tmp_path, ALL_A, scorer="choice", shuffle=True, confidential=True)]
    spec = job(simulated(args={"reply": "Final Answer: (A)"}), benchmarks=benchmarks)
    results = ray_eval.run(spec, store=tmp_path, local=True)
    assert 10 < values(results)["accuracy"] < 45
    assert (
        "The samples of mine are left out" in (tmp_path / results.run / "report.html").read_text()
    )
