"""Whole runs of the shipped suites, with their judge and their highlighter."""

import json

import pytest
import yaml
from playwright.sync_api import expect

import ray_eval
from ray_eval import InfrastructureError, InputError
from tests.support import vlue
from tests.support.jobs import (
    ROOT,
    command,
    counts,
    job,
    simulated,
    stored_json,
    stored_samples,
    write_json_lines,
)
from tests.support.pages import chromium, opened
from tests.support.servers import completion, http_server, is_preflight


def in_full(done, folder):
    """What `show --all` prints of a run, which itself must have ended on one screen."""
    *screen, _ = done.stdout.splitlines()
    assert len(screen) < 60
    assert [it for it in screen if len(it) > 120 and str(folder) not in it] == []
    return command("show", "results/latest", "--all", cwd=folder).stdout


def test_the_comat_suite_at_full_size(real_data, tmp_path):
    sizes = {"aqua": 254, "multiarith": 600, "gsm8k": 1319, "mmlu_redux": 385, "gaokao": 49}
    sizes["olympiadbench_en"] = 675
    for name in sizes:
        (tmp_path / name).symlink_to(real_data / name)
    # The real Chinese file has not been seen, so model-written rows stand in for it.
    rows = [{"question": f"求 {n} 的平方。", "final_answer": [f"${n * n}$"]} for n in range(4)]
    (tmp_path / "olympiadbench_zh").mkdir()
    write_json_lines(tmp_path / "olympiadbench_zh/test.json", rows)
    sizes["olympiadbench_zh"] = len(rows)
    ablation = yaml.safe_load((ROOT / "jobs/comat-ablation.yaml").read_text())["tasks"][0]
    spec = yaml.safe_load((ROOT / "jobs/comat.yaml").read_text())
    spec["tasks"].append({**ablation, "benchmarks": [{"name": "gaokao", "swap_seed": 0}]})
    spec |= {"models": [simulated()], "judge": simulated("referee")}
    spec["sampling"] = {"max_tokens": 40}
    (tmp_path / "job.yaml").write_text(json.dumps(spec))
    done = command("run", "--local", "job.yaml", "--data", tmp_path, cwd=tmp_path)
    assert done.returncode == 0, done.stderr

    results = ray_eval.show(tmp_path / "results/latest")
    samples = stored_samples(results.run)
    primary = [it for it in results.results if it.primary and it.subset == "all"]
    assert [(it.benchmark, it.method, it.n) for it in primary[:21]] == [
        (name, method, n) for name, n in sizes.items() for method in ("direct", "cot", "comat")
    ]
    assert len(samples) == 3 * sum(sizes.values()) + 16 * 49
    for result in primary:
        cell = samples[(samples.benchmark == result.benchmark) & (samples.method == result.method)]
        right = [dict(scores)[result.metric] for scores in cell.scores]
        assert result.value == pytest.approx(100 * sum(right) / len(right))
        assert result.judge == ("referee" if result.metric == "judge_alignment" else "")
    table = (
        in_full(done, tmp_path)
        .partition("Primary metrics")[2]
        .replace("(doubtful_judge)", "")
        .splitlines()
    )
    assert table[5].split()[:9] == ["sim", "comat", *(f"{it.value:.1f}" for it in primary[2:21:3])]

    swapped = {it.method: it.value for it in primary[21:]}
    shares = [it.value for it in results.results if it.metric.startswith("shapley_s")]
    assert (len(shares), any(shares)) == (4, True)
    assert sum(shares) == pytest.approx(swapped["comat"] - swapped["comat(steps=[])"])


def test_a_judge_that_gives_no_verdict_fails_only_those_rows_and_is_asked_again(tmp_path):
    verdicts, asked = [*"111111", *"00", "hmm", "hmm"], []
    rows = [{"question": "?", "final_answer": [str(number)]} for number in range(10)]
    data = write_json_lines(tmp_path / "data.jsonl", rows)

    def respond(request):
        if is_preflight(request):
            return completion("OK")
        asked.append(int(json.loads(request.body)["messages"][-1]["content"].split()[3]))
        return completion(verdicts[asked[-1]])

    with http_server(respond) as url:
        spec = job(
            simulated(args={"reply": "Final Answer: 9"}),
            benchmarks=["olympiadbench_en"],
            judge={"model": "referee", "engine": "openai", "base_url": url, "revision": "1"},
        )
        first = ray_eval.run(spec, store=tmp_path, data=data, run_id="first", local=True)
        judged, symbolic = first.results
        assert (first.complete, judged.value, judged.n, judged.judge) == (False, 75, 8, "referee@1")
        assert counts(judged) == {"ok": 8, "judge_failed": 2}
        assert (judged.flags, judged.marks[-1]) == ({"disputed": 6}, "doubtful_judge")
        assert (symbolic.value, counts(symbolic), symbolic.judge) == (10, {"ok": 10}, "")
        assert "judge referee: no verdict in 3 tries; the last reply was 'hmm'" in first.failures[0]
        assert sorted(asked) == [*range(8), 8, 8, 8, 9, 9, 9]
        with pytest.raises(InputError, match="differs in its judge"):
            ray_eval.run(
                spec, ["judge=none"], store=tmp_path, data=data, run_id="first", local=True
            )

        verdicts[8:], asked[:] = "01", []
        second = ray_eval.run(spec, store=tmp_path, data=data, run_id="second", local=True)
    assert (second.complete, second.results[0].value, sorted(asked)) == (True, 70, [8, 9])
    assert list(stored_samples(second.run).verdict) == verdicts


def test_the_coft_suite(real_data, tmp_path, nlp):
    """Every cell of the job, on the first rows of each file."""
    for name in ("felm", "kg", "webq"):
        (tmp_path / name).symlink_to(real_data / name)
    # DPR's results have not been seen, so other passages stand in for them.
    (tmp_path / "nq").mkdir()
    (tmp_path / "nq/NQ-open.dev.jsonl").symlink_to(real_data / "nq/NQ-open.dev.jsonl")
    (tmp_path / "nq/nq-test.json.gz").symlink_to(real_data / "nq/personarag/data_nq_sampled.jsonl")
    for pattern in ("race/test/*/1?7*.txt", "triviaqa/topics*", "triviaqa/personarag/*"):
        for file in real_data.glob(pattern):
            copy = tmp_path / file.relative_to(real_data)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(b"\n".join(file.read_bytes().split(b"\n")[:60]))
    spec = yaml.safe_load((ROOT / "jobs/coft.yaml").read_text())
    spec |= {"models": [simulated()], "highlighter": {"scorer": simulated("scorer")}}
    # Two ratios will do, and each is a pass over the whole split.
    for task in spec["tasks"][-2:]:
        task["contexts"]["noise"] = [0, 0.2]
    (tmp_path / "job.yaml").write_text(json.dumps(spec))
    done = command("run", "--local", "job.yaml", "--data", tmp_path, "--limit", 6, cwd=tmp_path)
    assert done.returncode == 0, done.stderr

    results = ray_eval.show(tmp_path / "results/latest")
    primary = [it for it in results.results if it.primary and it.subset == "all"]
    assert (len(primary), {it.n for it in primary}) == (9 + 2 * 8 + 3 * 13, {6})
    assert {(it.context[:5], it.documents) for it in primary if it.benchmark[:2] == "nq"} == {
        ("", "closed-book"),
        ("noise", "nq-test.json.gz"),
    }
    gains = [it for it in results.results if it.metric.endswith("_gain") and it.subset == "all"]
    assert len(gains) == 3 * 4 + 3 * 4
    samples = stored_samples(results.run)
    marked = samples.calls.map(lambda calls: "Attend to them" in calls[0]["prompt"][-1]["content"])
    assert set(samples.context[marked]) == {it for it in samples.context if "highlight" in it}
    assert set(samples.calls[samples.method == "cove"].map(len)) == {4, 5, 6}
    assert "warning: 54 of the 500 questions of nq" in done.stderr
    assert "felm/wk" in in_full(done, tmp_path).partition("Gain from highlighting")[2]
    assert ray_eval.rescore(results.run, local=True).results == results.results

    calls = samples.calls[(samples.method == "cove") & (samples.benchmark == "felm")].iloc[0]
    with chromium() as browser, opened(browser, f"{results.run}/report.html") as page:
        page.locator("select[name=benchmark]").select_option("felm")
        page.locator("select[name=method]").select_option("cove")
        card = page.locator(".card", has_text=calls[-1]["reply"]["text"]).first
        card.get_by_text(f"All {len(calls)} calls").click()
        expect(card.locator(".call .passage:last-child")).to_have_text(
            [it["reply"]["text"] for it in calls]
        )
        page.locator("select[name=method]").select_option("ralm")
        page.locator("select[name=context]").select_option("highlight=word")
        page.locator(".card .reply:last-child summary").first.click()
        expect(page.locator(".call mark").first).to_be_visible()


def test_highlights_are_computed_once_and_depend_on_no_gold_or_limit(bucket, tmp_path, nlp, capsys):
    def prompts(*models, answer="x", limit=None, highlight="word", fail_on=None):
        rows = [
            {
                "question": "is the river near the city, the sea or the hill",
                "answers": [answer],
                "passages": [f"A river. A city. A sea. A hill. {'Far off. ' * 5 * n}"],
            }
            for n in range(8)
        ]
        spec = job(*models, benchmarks=["nq"])
        spec["tasks"][0]["contexts"] = {"highlight": highlight}
        scorer = simulated("scorer", args={"fail_on": fail_on})
        spec["highlighter"] = {"scorer": scorer, "graph": "none"}
        data = write_json_lines(tmp_path / "data.jsonl", rows)
        run = ray_eval.run(spec, store=bucket, data=data, limit=limit, local=True).run
        samples = stored_samples(run).query("context.str.endswith('word')")
        shown = samples.calls.map(lambda calls: calls[0]["prompt"][-1]["content"])
        return run, set(zip(samples.id, shown, strict=True))

    with pytest.raises(InfrastructureError, match=r"1 contexts of nq are not weighed: .*simulated"):
        prompts(fail_on="Far off. " * 34)
    _, few = prompts(limit=3)
    assert "8 contexts, 7 already scored" in capsys.readouterr().err
    run, all_ = prompts(simulated("a"), simulated("b"), answer="city", highlight=["word", "joint"])
    log = capsys.readouterr().err
    assert "8 contexts, 8 already scored" in log
    assert "scorer: replica" not in log
    assert few < all_
    marks = [text.partition("\n\n")[0].count("**") // 2 for _, text in sorted(all_)]
    assert (len(marks), marks[0], marks[-1]) == (8, 0, 4)
    record = stored_json(run, "run.json")["highlighter"]["contexts"]["nq/k=5, highlight=word"]
    assert (record["bounds"]["words"], record["marked"]) == ([8, 78], 7)


def test_the_vlue_suite(real_data, tmp_path):
    """ViHOS and the stand-ins are real; the other four are model-written rows."""
    vlue.mirror(tmp_path)
    for name in ("vihos", "xquad", "ud_vtb"):
        (tmp_path / name).symlink_to(real_data / name)
    spec = yaml.safe_load((ROOT / "jobs/vlue.yaml").read_text()) | {"models": [simulated()]}
    spec["tasks"][0]["shots"] = [0, 2]
    # Four of the five tasks, and both stand-ins, make no VLUE score.
    others = ["xquad_vi", "vinli", "vsmec", "vihos", "niivtb_pos", "ud_vtb_pos"]
    spec["tasks"].append({"benchmarks": others, "methods": ["cot"]})
    (tmp_path / "job.yaml").write_text(json.dumps(spec))
    done = command("run", "--local", "job.yaml", "--data", tmp_path, "--limit", 40, cwd=tmp_path)
    assert done.returncode == 0, done.stderr

    results = ray_eval.show(tmp_path / "results/latest")
    overall = [it for it in results.results if it.subset == "all"]
    assert all(it.counts["ok"] >= 0.8 * it.n for it in overall)
    scores = [it for it in overall if it.benchmark == "vlue"]
    assert [(it.method, it.context) for it in scores] == [("direct", f"shots={n}") for n in (0, 2)]
    table = in_full(done, tmp_path).partition("\nVLUE\n")[2].splitlines()
    for score, line in zip(scores, table[2:], strict=False):
        own = {(it.benchmark, it.metric): it.value for it in overall if it.context == score.context}
        columns = [
            own["viquad", "official_em"],
            own["viquad", "official_f1"],
            own["vinli", "accuracy"],
        ]
        columns += [own[name, "macro_f1"] for name in ("vinli", "vsmec", "vihos", "niivtb_pos")]
        assert score.ci_low < score.value == pytest.approx(sum(columns) / 7)
        assert score.value < score.ci_high
        assert (score.n, set(score.marks)) == (74, {"simulated", "custom_data", "limited"})
        assert line.split()[3:] == [f"{value:.3f}" for value in (*columns, score.value)]
    assert (table[4].split()[:4], table[4].split()[-1]) == (["sim", "cot", "-", "-"], "-")
    turns = stored_samples(results.run).groupby("context").calls.first()
    assert [len(calls[0]["prompt"]) for calls in turns] == [2, 2, 6]
    assert stored_json(results.run, "run.json")["shots"]["vihos/shots=2"]["rows"] == 8844
