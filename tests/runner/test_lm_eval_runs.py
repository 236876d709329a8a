"""lm-eval's tasks in whole runs: the gate, the cache, workers, and what is refused."""

import json
import shutil
from concurrent.futures import Future

import pytest

import ray_eval
from ray_eval import InputError
from ray_eval.config.reading import read_job
from ray_eval.core.generation import Reply
from ray_eval.engines.simulated import Simulated
from ray_eval.runner import preflight
from ray_eval.store import open_store
from tests.support import lm_eval as support
from tests.support.jobs import ROOT, simulated, stored_json, stored_samples, write_json_lines
from tests.support.lm_eval import job_of, own_tasks

PAGES = """
output_type: loglikelihood_rolling
doc_to_text: ""
doc_to_target: text
metric_list: [{metric: word_perplexity, higher_is_better: true}, {metric: bits_per_byte}]
"""
EXACT = "doc_to_text: text\ndoc_to_target: word\nmetric_list: [{metric: exact_match}]\n"


@pytest.fixture
def tasks(tmp_path):
    return own_tasks(tmp_path / "tasks", pages=PAGES, exact=EXACT)


@pytest.fixture
def go(tmp_path, local):
    return lambda job, **options: ray_eval.run(
        job, store=tmp_path / "store", local=local, **options
    )


def entry(file, **options):
    return {"name": f"lm_eval:{file}", **options}


def by_metric(results, model="sim"):
    return {it.metric: it for it in results.results if it.subset == "all" and it.model == model}


def says(patch, reply):
    async def generate(engine, prompt, sampling):
        found = reply(engine._model, prompt[-1].content)
        return found if isinstance(found, Reply) else Reply(found, "stop")

    patch.setattr(Simulated, "generate", generate)


def test_a_perplexity_that_rises_is_a_regression_whatever_the_task_says(tasks, go, monkeypatch):
    async def likelihoods(engine, prompt):
        factor = {"base": 1, "worse": 1.01, "better": 0.99}[engine._model]
        return Reply.of_likelihoods([(-factor * (8 + len(prompt[0].content) % 3), False)], 1)

    monkeypatch.setattr(Simulated, "likelihoods", likelihoods)
    job = job_of(entry(tasks / "pages.yaml"), models=("base", "worse", "better"), gate="base")
    results = go(job)
    assert results.gate.verdicts == {"worse": "regression", "better": "pass"}
    [drop] = results.gate.regressions
    rise = 100 * (by_metric(results, "base")["word_perplexity"].value ** 0.01 - 1)
    assert f"word_perplexity is {rise:.2f}% above base's" in drop
    for it in (it for it in results.gate.comparisons if it.model == "worse"):
        assert (it.unit, it.lower_is_better) == ("number", True)
        assert 0 < it.ci_low < it.delta < it.ci_high < 2 * it.delta
        assert it.candidate == pytest.approx(by_metric(results, "worse")[it.metric].value)
    for it in by_metric(results, "base").values():
        assert 0.8 * it.value < it.ci_low < it.value < it.ci_high < 1.2 * it.value
    for points, verdict in ((2, "regression"), (3, "pass")):
        policy = {"tolerance": {"lm_eval:pages": points}}
        sides = f"{results.run}@base", f"{results.run}@worse"
        assert ray_eval.gate(*sides, policy=policy).verdict == verdict
    with pytest.raises(InputError, match="Did you mean 'lm_eval:pages'"):
        ray_eval.gate(*sides, policy={"tolerance": {"lm_eval:page": 3}})


def test_a_ratio_is_gated_and_another_aggregate_says_that_it_is_not(tasks, go, monkeypatch):
    says(monkeypatch, lambda model, text: text if model == "wordy" else text.split()[-1])
    both = entry(tasks / "echo.yaml"), entry(tasks / "retell.yaml"), entry(tasks / "pages.yaml")
    results = go(job_of(*both, models=("sim", "wordy"), gate="sim"))
    found = by_metric(results)
    assert {name for name, it in found.items() if "not_gated" in it.marks} == {
        *("longest", "bleu", "chrf")
    }
    assert (found["longest"].value, found["longest"].ci_low) == (7, None)
    assert found["error_rate"].ci_low < found["error_rate"].value < found["error_rate"].ci_high
    [drop] = results.gate.regressions
    assert "error_rate" in drop
    assert not results.gate.doubts
    assert "not gated" in results.gate.notes[0]
    assert "bleu of lm_eval:retell" in results.gate.notes[0]
    assert len(list(ray_eval.samples(f"{results.run}@wordy", against=f"{results.run}@sim"))) == 120
    assert open_store(results.run).get("report.html")


def test_a_gate_never_passes_on_metrics_that_it_cannot_test(tasks, go):
    gate = go(job_of(entry(tasks / "retell.yaml"), models=("a", "b"), gate="a")).gate
    assert gate.verdict == "inconclusive"
    assert "no metric that can be gated" in gate.doubts[0]


def test_a_drop_under_any_filter_fails_the_gate(real_data, go, monkeypatch):
    rows = support.rows_of(real_data / "gsm8k/test.jsonl", 30)
    golds = {row["question"]: row["answer"].split()[-1] for row in rows}

    def reply(model, text):
        gold = golds[text.removeprefix("Question: ").removesuffix("\nAnswer:")]
        return f"It is {gold if model == 'base' else 1234567}"

    says(monkeypatch, reply)
    job = job_of(entry("gsm8k", num_fewshot=0), models=("base", "new"), gate="base")
    results = go(job, data=real_data, limit=30)
    assert by_metric(results, "base")["exact_match,strict-match"].value == 0
    [drop] = results.gate.regressions
    assert "exact_match,flexible-extract is 100 points below" in drop


def test_a_later_night_reuses_replies_and_scores_both_sides_with_edited_code(
    tasks, go, monkeypatch, tmp_path
):
    asked = support.as_ours(monkeypatch)
    first = go(job_of(entry(tasks / "echo.yaml")))
    # Each job that Ray runs has its files in another folder.
    moved = shutil.copytree(tasks, tmp_path / "moved")
    again = go(job_of(entry(moved / "echo.yaml")))
    assert ray_eval.compare(first.run, again.run).complete
    (moved / "helper.py").write_text("def distance(a, b):\n    return 0\n")
    edited = go(job_of(entry(moved / "echo.yaml"), gate=first.run))
    assert len(asked) == len(support.MOODS)
    assert by_metric(first)["error_rate"].value > by_metric(edited)["error_rate"].value == 0
    assert (edited.gate.comparisons[0].base, edited.gate.regressions) == (0, ())
    assert "Rescore" in ray_eval.compare(first.run, edited.run).comparisons[0].notes[0]
    rescored = ray_eval.rescore(first.run, local=True)
    assert by_metric(rescored)["error_rate"].value == by_metric(first)["error_rate"].value


@pytest.mark.cluster(0)
def test_a_users_python_reaches_workers_that_cannot_see_it(tasks, go, monkeypatch):
    def load_and_remove(*arguments, load=preflight.load_tasks):
        loaded = load(*arguments)
        shutil.rmtree(tasks)
        return loaded

    monkeypatch.setattr(preflight, "load_tasks", load_and_remove)
    model = simulated(args={"reply": "calm"})
    results = go(job_of(entry(tasks / "echo.yaml"), models=[model]))
    assert results.complete
    assert by_metric(results)["near"].value == 0.5


def test_samples_that_were_cut_keep_lm_evals_score_and_are_counted(tasks, go, monkeypatch):
    replies = {
        "bright": Reply("bright", "stop", flags=("cut_prompt",)),
        "grim": Reply("", "length", reasoning="grim\n\nOr not"),
        "calm": Reply("ca", "length"),
        "dull": Reply("\n\ndull", "stop"),
    }
    says(monkeypatch, lambda _, text: replies[text.split()[-1][:-1]])
    for _ in ("generated", "cached"):
        [result] = go(job_of(entry(tasks / "exact.yaml"))).results
        assert result.value == 0.5
        assert result.flags == {"cut_prompt": 10, "cut_thought": 10, "cut_reply": 10}
        assert [result.counts[it] for it in ("ok", "truncated", "unparsed")] == [20, 10, 10]


def test_a_tag_is_a_cell_for_each_task_and_sampling_overrides_theirs(tasks, go):
    own_tasks(tasks, one=f"tag: pair\n{EXACT}", two=f"tag: pair\nnum_fewshot: 0\n{EXACT}")
    pair = {"name": "lm_eval:pair", "include_path": str(tasks), "num_fewshot": 1}
    job = job_of(pair, sampling={"max_tokens": 7, "temperature": 0.5})
    results = go(job)
    labels = [f"lm_eval:{name}(num_fewshot=1)" for name in ("one", "two")]
    assert [it.benchmark for it in results.results] == labels
    assert all("off_protocol" in it.marks for it in results.results)
    for cell in stored_json(results.run, "run.json")["cells"].values():
        assert (cell["sampling"]["max_tokens"], cell["sampling"]["stop"]) == (7, ["\n\n"])
    assert "does not apply to two" in ray_eval.dry_run(job, store=tasks, local=True).notes[0]


def test_tasks_of_a_group_keep_their_own_settings(tasks, go, monkeypatch):
    own_tasks(tasks, long=f"generation_kwargs: {{until: [x], max_gen_toks: 900}}\n{EXACT}")
    group = "group: both\ntask: [exact, long]\naggregate_metric_list: [{metric: exact_match}]"
    (tasks / "both.yaml").write_text(group)
    asked, both = support.as_ours(monkeypatch), entry("both", include_path=str(tasks))
    go(job_of(both))
    assert {it[1:3] for it in asked} == {(("\n\n",), 256), (("x",), 900)}
    with pytest.raises(InputError, match=r"differ in `max_tokens`.*`gen_kwargs`"):
        go(job_of(both, sampling={"max_tokens": 256}))


OWN = """
import json
from pathlib import Path

from lm_eval.api.filter import Filter
from lm_eval.api.registry import register_aggregation, register_filter


@register_filter("our_upper")
class Upper(Filter):
    def apply(self, resps, docs):
        return [own[0].upper() for own in resps]


@register_aggregation("our_percent")
def percent(items):
    return 100 * sum(items) / len(items)


def same(rows):
    return rows


def results(doc, replies):
    gold = Path(__file__).with_name("golds") / f"{doc['word']}.txt"
    right = gold.exists() and gold.read_text() == replies[0]
    return {"tidy": 1, "spread": right, "right": right}


def spread(items):
    return {"least": min(items), "most": max(items)}
"""


def test_registered_names_later_files_and_the_listed_order_hold(tasks, go, monkeypatch):
    (tasks / "own.py").write_text(OWN)
    (tasks / "golds").mkdir()
    for word in ("bright", "grim", "calm", "dull"):
        (tasks / f"golds/{word}.txt").write_text(word.upper())
    common = "doc_to_text: text\ndoc_to_target: word\n"
    common += "filter_list: [{name: none, filter: [{function: our_upper}]}]\n"
    full = """process_results: !function own.results
metric_list:
  - {metric: right, aggregation: our_percent, higher_is_better: true}
  - {metric: tidy, aggregation: mean, higher_is_better: true}
  - {metric: spread, aggregation: !function own.spread, higher_is_better: true}
"""
    bare = (
        "process_docs: !function own.same\nmetric_list: [{metric: exact_match, ignore_case: true}]"
    )
    own_tasks(tasks, full=common + full, bare=common + bare)
    says(monkeypatch, lambda _, text: text.split()[-1][:-1])
    results = go(job_of(entry(tasks / "bare.yaml"), entry(tasks / "full.yaml")))
    assert [(it.metric, it.value, it.primary, it.marks[1:]) for it in results.results] == [
        ("exact_match", 1, True, ()),
        ("right", 100, True, ()),
        ("tidy", 1, False, ()),
        ("spread.least", 1, False, ("not_gated",)),
        ("spread.most", 1, False, ("not_gated",)),
    ]


def test_a_group_runs_from_a_folder_that_holds_the_cache(tasks, go, tmp_path, monkeypatch):
    own_tasks(tasks, again=support.TASK_FILES["echo"])
    group = "group: both\ntask: [echo, again]\naggregate_metric_list: [{metric: near}]"
    (tasks / "both.yaml").write_text(group)
    first = go(job_of(entry(tasks / "both.yaml")))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RAY_EVAL_CACHE", str(tmp_path / "cache"))
    second = go(job_of(entry(tasks / "both.yaml")))
    assert second.complete
    assert ray_eval.compare(first.run, second.run).complete


def test_a_file_that_is_too_large_to_send_is_an_error_and_no_wrong_answer(tasks, go):
    (tasks / "own.py").write_text(OWN)
    (tasks / "golds").mkdir()
    (tasks / "golds/grim.txt").write_text("x" * 2**23)
    keys = "doc_to_text: text\ndoc_to_target: word\nprocess_results: !function own.results\n"
    own_tasks(tasks, large=keys + "metric_list: [{metric: right, aggregation: mean}]")
    results = go(job_of(entry(tasks / "large.yaml")))
    assert (results.complete, results.results[0].unscored) == (False, 10)
    assert "golds/grim.txt is too large" in results.failures[0]


def test_a_filter_that_looks_at_other_documents_is_refused(tasks, go):
    (tasks / "last.py").write_text("def f(resps, docs):\n    return [docs[-1]['word']] * len(docs)")
    steps = "[{function: custom, filter_fn: !function last.f}]"
    own_tasks(tasks, last=f"{EXACT}filter_list: [{{name: last, filter: {steps}}}]")
    with pytest.raises(InputError, match="filter 'last' looks at other documents"):
        go(job_of(entry(tasks / "last.yaml")))


@pytest.mark.parametrize(
    ("averaged", "dropped"),
    [
        ("[{metric: acc}]", "lm_eval:exact"),
        ("[{metric: acc}, {metric: exact_match}]", "lm_eval:mix"),
    ],
)
def test_every_member_of_a_group_is_gated(averaged, dropped, tasks, go, monkeypatch):
    (tasks / "mix.yaml").write_text(
        f"group: mix\ntask: [mood, exact]\naggregate_metric_list: {averaged}"
    )
    support.as_ours(monkeypatch)
    says(monkeypatch, lambda model, text: text.split()[-1][:-1] if model == "base" else "no")
    gate = go(job_of(entry(tasks / "mix.yaml"), models=("base", "new"), gate="base")).gate
    assert f"new/{dropped}/lm_eval: exact_match is 100 points below" in gate.regressions[0]


def test_one_wild_document_does_not_change_what_a_point_is(tasks, go, monkeypatch):
    def reply(model, text):
        extra = 30 if model == "wild" and "Day 0 " in text else 1 + (model != "base")
        return text.split()[-1][:-1] + "!" * extra

    says(monkeypatch, reply)
    gate = {"baseline": "base", "tolerance": 12}
    results = go(job_of(entry(tasks / "echo.yaml"), models=("base", "wild"), gate=gate))
    assert {it.unit for it in results.results if it.metric == "error_rate"} == {"fraction"}
    assert results.gate.comparisons[0].verdict == "tolerated"


def test_a_primary_metric_that_the_candidate_loses_is_a_doubt(tasks, go, monkeypatch):
    code = "def f(doc, said):\n    return {'tidy': 1} | ({'acc': 1} if said[0] == 'a' else {})"
    (tasks / "odd.py").write_text(code)
    keys = "doc_to_text: text\ndoc_to_target: word\nprocess_results: !function odd.f\n"
    listed = "[{metric: acc}, {metric: tidy, aggregation: mean, higher_is_better: true}]"
    own_tasks(tasks, odd=f"{keys}metric_list: {listed}")
    says(monkeypatch, lambda model, _: model)
    gate = go(job_of(entry(tasks / "odd.yaml"), models=("a", "b"), gate="a")).gate
    assert gate.doubts == ("b/lm_eval:odd/lm_eval: it has no acc that can be gated",)


def test_a_value_of_nan_does_not_take_a_metric_out_of_the_gate(tasks, go):
    (tasks / "odd.py").write_text(
        "def f(doc, _):\n    return {'acc': doc['label'] or float('nan')}"
    )
    keys = "doc_to_text: text\ndoc_to_target: word\nprocess_results: !function odd.f\n"
    listed = "metric_list: [{metric: acc, aggregation: %s}]"
    own_tasks(tasks, lost=keys + listed % "mean", skipped=keys + listed % "nanmean")
    results = go(job_of(entry(tasks / "lost.yaml"), entry(tasks / "skipped.yaml")))
    assert [it.value for it in results.results] == [None, 1]
    [failure] = results.failures
    assert "NaN" in failure


def test_programs_run_in_the_sandbox_and_score_as_published(real_data, reference, go, monkeypatch):
    problems = support.rows_of(real_data / "humaneval/HumanEval.jsonl.gz", 12)
    published = support.rows_of(reference / "standard/humaneval/wizardcoder15b.jsonl.gz")
    by_id = {it["task_id"]: it for it in published}
    replies = {it["prompt"]: by_id[it["task_id"]]["completion"] for it in problems}
    expected = [by_id[it["task_id"]]["passed"] for it in problems]
    # The first is right but for its attempt to reach the network.
    replies[problems[0]["prompt"]] += "\nimport socket; socket.socket()"
    assert expected[0]
    says(monkeypatch, lambda _, text: replies[text])
    job = job_of(entry("humaneval", gen_kwargs={"until": []}))
    results = go(job, data=real_data, limit=12)
    scores = [dict(it)["pass@1,create_test"] for it in stored_samples(results.run).scores]
    assert scores == [False, *expected[1:]]
    [data] = stored_json(results.run, "run.json")["data"].values()
    assert "Landlock" in data["sandbox"]["isolation"]


def test_the_base_models_job_runs_from_a_mirror_on_s3(real_data, bucket, tmp_path):
    mirror = open_store(bucket)
    for name in ("mmlu", "hellaswag", "wikitext"):
        for file in (real_data / name).iterdir():
            mirror.put(f"{name}/{file.name}", file.read_bytes())
    copies = support.hub_copies(real_data, tmp_path / "copies")
    for file in (it for it in (copies / "allenai/ai2_arc").rglob("*") if it.is_file()):
        mirror.put(str(file.relative_to(copies)), file.read_bytes())
    overrides = [f"models=[{json.dumps(simulated())}]"]
    options = {"store": tmp_path / "store", "data": bucket, "limit": 2, "local": True}
    results = ray_eval.run(ROOT / "jobs/base-models.yaml", overrides, **options)
    assert [(it.n, it.metric, it.marks[1:]) for it in results.results if it.primary][-4:] == [
        (2, "acc", ("limited",)),
        (2, "acc", ("custom_data", "limited")),
        (2, "acc", ("limited",)),
        (2, "word_perplexity", ("limited",)),
    ]
    rows = [it["rows"] for it in stored_json(results.run, "run.json")["data"].values()]
    assert rows == [14_042, 1000, 30, 62]


def test_a_report_does_not_publish_gpqa(tmp_path, go):
    wrong = {f"Incorrect Answer {n}": f"w{n}" for n in (1, 2, 3)}
    (copy := tmp_path / "mirror/Idavidrein/gpqa").mkdir(parents=True)
    write_json_lines(copy / "a.jsonl", [{"Question": "Secret?", "Correct Answer": "r", **wrong}])
    configs = "configs: [{config_name: gpqa_diamond, data_files: a.jsonl}]"
    (copy / "README.md").write_text(f"---\n{configs}\n---\n")
    run = go(job_of("lm_eval:gpqa_diamond_zeroshot"), data=tmp_path / "mirror").run
    assert "Secret?" in stored_samples(run).question[0]
    assert b"Secret?" not in open_store(run).get("report.html")


def test_a_dry_run_shows_the_request_and_counts_what_would_be_cut(tasks, tmp_path):
    job = job_of(entry(tasks / "mood.yaml"), entry(tasks / "pages.yaml"))
    job["models"] = [simulated(args={"max_model_len": 4})]
    choices, pages = ray_eval.dry_run(job, store=tmp_path, local=True).cells
    assert choices.prompt == "Day 0 was bright. Mood:\n[choice] ' low'\n[choice] ' high spirits'"
    assert (choices.over_window, pages.over_window) == (40, 0)


def test_a_gold_that_is_no_option_is_flagged(tasks, go):
    choice = "output_type: multiple_choice\ndoc_to_text: text\ndoc_to_choice: [calm, grim]\n"
    own_tasks(tasks, odd=f"{choice}doc_to_target: word\n")
    results = go(job_of(entry(tasks / "odd.yaml")))
    assert results.results[0].flags == {"bad_gold": 20}
    [call] = stored_samples(results.run).calls[0]
    assert [it["role"] for it in call["prompt"]] == ["text", "choice", "choice"]


ENDPOINT = {"model": "m", "engine": "openai", "base_url": "http://127.0.0.1:9/v1"}
REFUSED = {
    "images": (job_of("lm_eval:mmmu_val"), r"mmmu_val_art.* for needing images"),
    "audio": (job_of("lm_eval:common_voice_en"), "common_voice_en .* audio"),
    "its own runner": (job_of("lm_eval:cruxeval_output"), "cruxeval_output .* not our sandbox"),
    "eval": (job_of("lm_eval:runs.yaml"), r"runs\.py, line 2, calls `eval`"),
    "a misspelt name": (job_of("lm_eval:helaswag"), "Did you mean 'hellaswag'"),
    "no file": (job_of("lm_eval:gone.yaml"), "there is no task file .*gone.yaml"),
    "a broken file": (job_of("lm_eval:broken.yaml"), "broken.yaml cannot be read"),
    "a lost member": (job_of("lm_eval:lost.yaml"), "has 'moody', .* `include_path`"),
    "a library": (job_of("lm_eval:needy.yaml"), "No module named 'absent'.* every node"),
    "beams": (job_of(entry("exact.yaml", gen_kwargs="num_beams=4")), "num_beams=4, which"),
    "a temperature": (job_of(entry("gsm8k", gen_kwargs="temperature=1")), "add `do_sample: true`"),
    "a limit": (job_of(entry("echo.yaml", gen_kwargs="max_new_tokens=5")), "Write `max_gen_toks`"),
    "no examples": (job_of(entry("hellaswag", num_fewshot=2)), "hellaswag has no train split"),
    "an endpoint": (job_of("lm_eval:mood.yaml", models=[ENDPOINT]), "needs log-likelihoods"),
    "plain text": (job_of("lm_eval:exact.yaml", models=[ENDPOINT]), "`apply_chat_template: true`"),
    "a tolerance": (
        job_of("lm_eval:exact.yaml", gate={"baseline": "sim", "tolerance": {"lm_eval:exat": 1}}),
        "Did you mean 'lm_eval:exact'",
    ),
    "a split": (job_of(entry("mmlu", split="dev")), "`split` does not apply"),
    "an option": (job_of(entry("mmlu", num_fewshots=5)), "Did you mean 'num_fewshot'"),
    "shots": (
        {"models": ["m"], "tasks": [{"benchmarks": ["lm_eval:mmlu"], "shots": 5}]},
        "Its entry takes `num_fewshot`",
    ),
}


@pytest.mark.parametrize(("job", "why"), REFUSED.values(), ids=REFUSED)
def test_what_cannot_be_run_faithfully_is_refused(job, why, tasks, real_data, go, monkeypatch):
    (tasks / "runs.py").write_text("def f(doc, replies):\n    return {'acc': eval(replies[0])}")
    (tasks / "needy.py").write_text("def f(doc, replies):\n    import absent")
    keys = "doc_to_text: text\ndoc_to_target: word\nprocess_results: !function %s.f\n"
    own_tasks(tasks, runs=keys % "runs", needy=keys % "needy", broken="a: [")
    (tasks / "lost.yaml").write_text("group: lost\ntask: [mood, moody]")
    monkeypatch.chdir(tasks)
    with pytest.raises(InputError, match=why):
        go(job, data=real_data)


def test_images_are_refused_before_engines_start_however_slowly_data_loads(tmp_path, monkeypatch):
    never = Future()
    monkeypatch.setattr("ray_eval.runner.preflight.in_background", lambda _: never)
    monkeypatch.setattr("ray_eval.runner.preflight._PATIENCE_SECONDS", 0)
    with pytest.raises(InputError, match="for needing images"):
        preflight.preflight(
            read_job(job_of("lm_eval:mmmu_val_art"), (), tmp_path), None, None, None
        )


def test_without_lm_eval_the_extra_is_named(go, monkeypatch):
    monkeypatch.setattr("ray_eval.benchmarks.lm_eval.installed_release", lambda: "")
    with pytest.raises(InputError, match=r"none is installed.*'\.\[lm-eval\]'"):
        go(job_of("lm_eval:mmlu"))
