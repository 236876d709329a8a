"""Few-shot examples, and the prompts that show them."""

import re

import pytest

from ray_eval import InputError
from ray_eval.benchmarks import BENCHMARKS
from ray_eval.config.reading import read_job
from ray_eval.core.generation import Reply
from ray_eval.data.load import load
from ray_eval.methods.running import first_prompts
from ray_eval.plan.tasks import load_tasks
from ray_eval.scorers.grading import grade
from tests.support import standard, vlue
from tests.support.jobs import sums, write_json_lines


@pytest.fixture
def mirror(tmp_path):
    (tmp_path / "gsm8k").mkdir()
    sums(tmp_path / "gsm8k/test.jsonl", 6)
    rows = [
        {
            "question": f"What is {n} PLUS  1?",
            "answer": f"{n} + 1 = <<{n}+1={n + 1}>>{n + 1}\n#### {n + 1}",
        }
        for n in range(8)
    ]
    write_json_lines(tmp_path / "gsm8k/train.jsonl", rows)
    standard.gpqa(tmp_path / "gpqa/gpqa_diamond.csv")
    return vlue.mirror(tmp_path)


def tasks(data, benchmark, shots, methods=("direct",), limit=None):
    task = {"benchmarks": [benchmark], "methods": list(methods), "shots": shots}
    return load_tasks(read_job({"models": "m", "tasks": [task]}), data and str(data), limit)


def examples(task):
    return {sample.id: sample.problem.examples for sample in task.view.samples}


def prompts(task):
    return first_prompts(task.method, [sample.problem for sample in task.view.samples])


def test_examples_are_seeded_nested_shared_and_never_the_scored_question(mirror):
    few, reseeded, more, _ = tasks(mirror, "gsm8k", {"count": [2, 7], "seed": [0, 1]})
    assert (few.view.name, reseeded.view.name) == ("gsm8k/shots=2", "gsm8k/shots=2, shots_seed=1")
    assert examples(few) != examples(reseeded)
    assert examples(few) == {name: shown[:2] for name, shown in examples(more).items()}
    assert len(set(examples(few).values())) <= 3
    for sample in more.view.samples:
        assert {it.answer for it in sample.problem.examples} == {*"12345678"} - {sample.gold}
    [limited] = tasks(mirror, "gsm8k", 2, limit=2)
    assert examples(limited).items() < examples(few).items()


def test_a_seed_draws_the_same_examples_in_every_release(real_data):
    [task] = tasks(real_data, "vihos", 3, limit=1)
    train = load(BENCHMARKS["vihos"], "train", str(real_data)).samples
    ids = {it.problem.question: it.id for it in train}
    assert [ids[it.question] for it in task.view.samples[0].problem.examples] == [
        "224",
        "1137",
        "3023",
    ]


def test_examples_as_turns_and_as_one_text(mirror):
    [chat], [plain] = (
        tasks(mirror, "gsm8k", {"count": 1, "format": it}, ["cot"]) for it in ("chat", "plain")
    )
    system, question, solution, asked = prompts(chat)[0]
    assert re.fullmatch(r"\d \+ 1 = (\d)\nFinal Answer: \1", solution.content)
    [text] = prompts(plain)[0]
    solved = f"{question.content}\n{solution.content}"
    assert (text.role, text.content) == ("user", f"{system.content}\n\n{solved}\n\n{asked.content}")
    assert (plain.view.name, chat.warnings) == ("gsm8k/shots=1, shots_format=plain", [])


def test_no_shots_takes_the_benchmarks_own_example_away(mirror):
    (mirror / "gsm8k/train.jsonl").unlink()
    [own], [none] = tasks(mirror, "gsm8k", None), tasks(mirror, "gsm8k", "0")
    assert [len(prompts(task)[0]) for task in (own, none)] == [4, 2]


@pytest.mark.parametrize("name", sorted(BENCHMARKS.keys() - {"olympiadbench_zh", "ifeval"}))
def test_every_benchmark_shows_examples_that_it_would_itself_call_right(real_data, mirror, name):
    benchmark = BENCHMARKS[name]
    shots = {"count": 2, "split": benchmark.default_split}
    [task] = tasks(mirror if benchmark.access else real_data, name, shots, limit=1)
    [sample], [prompt] = task.view.samples, prompts(task)
    assert "shots_from_scored" in task.view.marks
    for example, solution in zip(sample.problem.examples, prompt[2::2], strict=True):
        source = next(
            it
            for it in task.dataset.samples
            if (it.problem.question, it.problem.documents) == (example.question, example.documents)
        )
        assert (source.cluster or source.id) != (sample.cluster or sample.id)
        assert source.problem.language == sample.problem.language
        scores = grade(benchmark, source, [Reply(solution.content, "stop")]).scores
        assert not any(count for name, count in scores.items() if name[:2] in ("fp", "fn"))
        assert scores.get(benchmark.unjudged_metrics[0].name, 1) == 1


def test_examples_do_not_tell_whether_a_question_has_an_answer(mirror):
    [task] = tasks(mirror, "viquad", 3)
    assert len(set(examples(task).values())) == 1
    assert "shots_from_scored" not in task.view.marks


def test_the_training_file_is_found_beside_the_scored_one(mirror):
    [expected] = tasks(mirror, "vsmec", 2)
    file = mirror / "vsmec/test_nor_811.xlsx"
    beside = [*tasks(file, "vsmec", 2), *tasks(None, {"name": "vsmec", "path": str(file)}, 2)]
    assert [examples(task) for task in beside] == [examples(expected)] * 2
    assert all("train" in it.question for it in examples(expected)["0"])
    folder = mirror / "niivtb/NIIVTB-1-Finished/Test"
    [trees] = tasks(None, {"name": "niivtb_pos", "path": str(folder)}, 1)
    assert "mèo train" in examples(trees)["Test_1/0"][0].question


def test_scored_rows_are_known_in_another_file_and_missing_examples_are_listed(mirror):
    copy = write_json_lines(mirror / "other.jsonl", vlue.comments()[:5])
    [task] = tasks(mirror, "vsmec", {"count": 2, "path": str(copy)})
    assert "shots_from_scored" in task.view.marks
    with pytest.raises(InputError, match=r"vihos/test.csv.*\nFor `shots`: .*vihos/train.csv"):
        tasks(mirror, "vihos", 2)


@pytest.mark.parametrize("name", ["viquad", "vinli", "vsmec", "niivtb_pos"])
def test_vietnamese_prompts_have_no_english_around_them(mirror, name):
    direct, cot = tasks(mirror, name, 1, ["direct", "cot"])
    for prompt in (prompts(direct)[0], prompts(cot)[0]):
        text = " ".join(it.content for it in prompt)
        assert not re.search(r"\b(?:the|Answer|Question|Document)\b", text)
        assert prompt[2].content.startswith("Đáp án:")
    assert (direct.warnings, "have no reasoning" in cot.warnings[0]) == ([], True)


@pytest.mark.parametrize(
    ("benchmark", "shots", "method", "message"),
    [
        ("demo", 2, "cot", r"no training split.*path: train.jsonl.*split: test"),
        ("gsm8k", 8, "cot", r"has 7 example\(s\) that sample 0 may see, not 8"),
        ("gsm8k", 2, "comat", "`shots` cannot apply"),
        ("gsm8k", 2, {"name": "self_consistency", "method": "faithful_cot"}, "cannot apply"),
        ("gsm8k", -1, "cot", "greater than or equal to 0"),
        ("gsm8k", [], "cot", "at least 1"),
        ("gsm8k", {"count": 2, "format": "text"}, "cot", "unknown format 'text'"),
        ("vinli", {"count": 2, "split": "dev"}, "cot", "has no vinli/UIT_ViNLI_1.0_dev.jsonl"),
    ],
)
def test_shots_that_cannot_be_shown_are_refused(mirror, benchmark, shots, method, message):
    with pytest.raises(InputError, match=message):
        tasks(mirror, benchmark, shots, [method])


def test_one_name_never_stands_for_two_sets_of_examples(mirror):
    other = {"count": 2, "path": str(mirror / "gsm8k/test.jsonl")}
    job = {"models": "m", "tasks": [{"benchmarks": "gsm8k", "shots": it} for it in (2, other)]}
    with pytest.raises(InputError, match="twice, with different examples"):
        load_tasks(read_job(job), str(mirror), None)


def own_examples(own, tmp_path, questions, examples, count=1, **keys):
    """Each row is a question and its topic. Gives the questions of each sample's examples."""

    def rows(pairs):
        return [{"question": text, "answer": "x", "topic": topic} for text, topic in pairs]

    path = write_json_lines(tmp_path / "examples.jsonl", rows(examples))
    shots = {"count": count, "path": str(path), **keys}
    prompt = "Read this long question with care, and then give its answer in a word: {{ question }}"
    task = own(rows(questions), task={"shots": shots}, subset="topic", prompt=prompt)
    shown = (sample.problem.examples for sample in task.view.samples)
    return task, [[it.question.rpartition(": ")[2] for it in own] for own in shown]


@pytest.mark.parametrize(
    ("question", "copy"),
    [
        ("Who wrote Dune?", "who wrote 'Dune'"),
        (
            "A train covers 60 km in 45 minutes. What speed has it per hour?",
            "A train covers 60 km in 45 minutes. So what speed has it, per hour?",
        ),
        ("长江的源头在中国的哪一个省份？", "长江的源头是在中国的哪一个省份"),
    ],
)
def test_no_example_is_a_near_copy_of_the_question(own, tmp_path, question, copy):
    questions = [(question, "a"), ("Who painted Guernica?", "a")]
    for seed in range(4):
        examples = [(copy, "a"), ("Who wrote Emma?", "a")]
        _, shown = own_examples(own, tmp_path, questions, examples, seed=seed)
        assert shown[0] == ["Who wrote Emma?"]


def test_examples_from_the_same_subset(own, tmp_path):
    examples = [("Red?", "hue"), ("Blue?", "hue"), ("Two?", "sum"), ("Ten?", "sum")]
    questions = [("Green?", "hue"), ("Six?", "sum"), ("red", "hue")]
    task, shown = own_examples(own, tmp_path, questions, examples, 2, same_subset=True)
    assert task.column == "mine/direct/shots=2, shots_subset=same"
    assert [set(it) for it in shown[:2]] == [{"Red?", "Blue?"}, {"Two?", "Ten?"}]
    # Another subset's row stands in for the copy.
    assert shown[2] in (["Blue?", "Two?"], ["Blue?", "Ten?"])
    with pytest.raises(InputError, match=r"has 2 example\(s\) of the subset 'hue'"):
        own_examples(own, tmp_path, questions, examples, 3, same_subset=True)
