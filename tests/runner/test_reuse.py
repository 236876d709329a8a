"""The cache, rescoring, dry runs and old stores."""

import json
import os
import shutil
import uuid
from collections import Counter
from pathlib import Path

import pytest

import ray_eval
from ray_eval import InputError
from ray_eval.benchmarks import BENCHMARKS
from ray_eval.store import open_store
from tests.support.checkpoints import tiny_checkpoint
from tests.support.jobs import (
    command,
    counts,
    gsm8k_with,
    job,
    simulated,
    stored_json,
    stored_samples,
    sums,
    write_json_lines,
)
from tests.support.served import Served, serving
from tests.support.servers import completion, http_server, is_preflight


@pytest.fixture
def endpoint():
    """A model that never says the same thing twice, and the list of what it was asked."""
    asked = []

    def respond(request):
        if is_preflight(request):
            return completion("OK")
        asked.append(json.loads(request.body)["messages"][-1]["content"])
        return completion(f"Final Answer: {uuid.uuid4().int}")

    with http_server(respond) as url:
        yield {"model": "m", "engine": "openai", "base_url": url}, asked


def test_an_endpoint(run, tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("GATEWAY", "planted-secret")
    asked = []

    def respond(request):
        if is_preflight(request):
            return completion("OK")
        asked.append(request.headers["Authorization"])
        number = int(json.loads(request.body)["messages"][-1]["content"].split()[3])
        return (400, {"error": asked[-1]}) if number == 3 else completion(f"It is {number + 1}")

    with http_server(respond) as url:
        model = {"model": "m", "engine": "openai", "api_key_env": "GATEWAY"}
        model["base_url"] = url + "/${GATEWAY}/v1"
        results = run(model)
        # With no `revision`, the same name may be another model by now.
        run(model, run_id="again")
    assert (results.results[0].value, counts(results.results[0])) == (100, {"ok": 19, "error": 1})
    assert asked == ["Bearer planted-secret"] * 40
    shown = [results, stored_json(results.run, "run.json"), *stored_samples(results.run).error]
    assert "planted-secret" not in str([shown, capfd.readouterr()])


def test_only_what_is_new_is_generated(endpoint, tmp_path):
    model, asked = endpoint
    gsm8k = {"name": "gsm8k", "path": str(sums(tmp_path / "sums.jsonl", 20))}

    def run(*benchmarks, revision="1", **options):
        asked.clear()
        spec = job(model | {"revision": revision}, benchmarks=[gsm8k, *benchmarks])
        samples = stored_samples(ray_eval.run(spec, store=tmp_path, local=True, **options).run)
        assert len(asked) == (~samples.cached).sum()
        return len(asked), set(samples.reply)

    (first, few), (more, many) = run(limit=5), run(limit=12)
    assert (first, more, few < many) == (5, 7, True)
    assert run("demo", limit=12)[0] == 6
    afresh, others = run(limit=12, cache=False)
    assert (afresh, others & many) == (12, set())
    assert run(limit=12) == (0, many)
    # With no `revision`, the same name may be another model by now.
    assert run(limit=2, revision=None)[0] == run(limit=2, revision=None)[0] == 2


def test_rows_that_ask_the_same_get_one_reply(endpoint, tmp_path):
    model, asked = endpoint
    rows = [{"question": f"What is {n % 3}?", "answer": "#### 1"} for n in range(30)]
    data = write_json_lines(tmp_path / "data.jsonl", rows)
    results = ray_eval.run(job(model, benchmarks=["gsm8k"]), store=tmp_path, data=data, local=True)
    assert (results.results[0].n, len(asked), stored_samples(results.run).reply.nunique()) == (
        30,
        3,
        3,
    )


def test_a_checkpoint_that_overwrites_another_never_gets_its_answers(run, tmp_path, hub_model):
    def replies(seed, **options):
        folder = tiny_checkpoint(tmp_path / "latest", hub_model, seed=seed, window=512)
        results = run(str(folder), rows=2, sampling={"max_tokens": 4}, **options)
        samples = stored_samples(results.run)
        return set(samples.reply), samples.cached.sum()

    (a, _), (b, cached) = replies(1, run_id="r"), replies(2)
    assert (a & b, cached) == (set(), 0)
    assert replies(1) == (a, 2)
    with pytest.raises(InputError, match=r'its model \(checkpoint was "\w+" and is "\w+"\)'):
        replies(2, run_id="r")


def test_names_stay_out_of_paths(tmp_path):
    spec = job(simulated("../../../model"), simulated() | {"name": "/a/../b"})
    results = ray_eval.run(spec | {"name": "../../job"}, store=tmp_path / "a/b/store", local=True)
    assert Path(results.run).parent == tmp_path / "a/b/store/runs"
    keys = [entry.key for entry in open_store(str(tmp_path)).files("")]
    assert all(key.startswith("a/b/store/") and "model" not in key for key in keys)
    assert [result.model for result in results.results] == ["model", "/a/../b"]


def test_rescoring(run, tmp_path, monkeypatch):
    model = simulated(args={"reply": "It is 1", "fail_on": "is 7 plus"})
    source = run(model, run_id="source")
    newer = run(model, rows=5, run_id="newer")
    data, before = sums(tmp_path / "sums.jsonl", 20), stored_samples(source.run)
    shutil.rmtree(tmp_path / "store/cache")

    # A gold is corrected, and the parser and the prompt change.
    data.write_text(data.read_text().replace('#### 3"', '#### 2"'))
    monkeypatch.setitem(BENCHMARKS, "gsm8k", gsm8k_with(parse=lambda *_: "2", version=99))
    monkeypatch.setattr("ray_eval.core.keys.RENDERING_VERSION", 99)
    monkeypatch.setattr("ray_eval.core.keys.request_key", lambda *both: str(both))
    rescored = ray_eval.rescore(source.run, local=True)
    [result], after = rescored.results, stored_samples(rescored.run)
    assert (result.value, counts(result)) == (pytest.approx(200 / 19), {"ok": 19, "error": 1})
    assert rescored.failures == source.failures
    assert after[["key", "reply", "generated_at"]].equals(before[["key", "reply", "generated_at"]])
    assert stored_json(rescored.run, "run.json")["rescored_from"]["id"] == "source"
    assert ray_eval.show(source.run) == source
    assert ray_eval.status(tmp_path / "store/latest").run == newer.run

    with pytest.raises(InputError, match="it is a rescoring of source"):
        run(model, run_id=Path(rescored.run).name)
    with pytest.raises(InputError, match=r"`sampling\.seed` cannot change"):
        ray_eval.rescore(source.run, ["sampling.seed=1"], local=True)
    with pytest.raises(InputError, match="sample 10 of sim/gsm8k/cot is in only the run"):
        ray_eval.rescore(source.run, data=sums(tmp_path / "few.jsonl", 10), local=True)
    data.rename(tmp_path / "moved.jsonl")
    with pytest.raises(InputError, match="which is gone"):
        ray_eval.rescore(source.run, local=True)
    (tmp_path / "moved.jsonl").rename(data)
    data.write_text(data.read_text().replace("What is 4 plus", "What is 4 times"))
    with pytest.raises(InputError, match="sample 4 of sim/gsm8k/cot asks something else"):
        ray_eval.rescore(source.run, local=True)


def test_rescoring_with_another_judge(tmp_path):
    rows = [{"question": f"{n}?", "final_answer": [str(n)]} for n in range(4)]
    data = write_json_lines(tmp_path / "data.jsonl", rows)
    spec = job(simulated(args={"reply": "Final Answer: 1"}), benchmarks=["olympiadbench_en"])
    ray_eval.run(spec, ["judge=none"], store=tmp_path, data=data, local=True)
    judge = json.dumps(simulated("lenient", args={"reply": "1"}))
    done = command("rescore", "--local", tmp_path / "latest", f"judge={judge}")
    assert done.returncode == 0, done.stderr
    judged, symbolic = ray_eval.show(tmp_path / "latest").results
    assert (judged.judge, judged.value, symbolic.value) == ("lenient", 100, 25)
    assert "no_judge" not in symbolic.marks


def test_a_dry_run_says_what_the_run_then_does(tmp_path, bucket):
    rows = [{"question": "word " * 10 * n + "?", "final_answer": ["1"]} for n in range(1, 21)]
    model = simulated(args={"max_model_len": 200, "fail_on": "word " * 20})
    spec = job(model, benchmarks=["olympiadbench_en"], judge=simulated("referee"))
    options = {"store": bucket, "data": write_json_lines(tmp_path / "data.jsonl", rows)}
    preview = ray_eval.dry_run(spec, local=True, **options)
    [cell] = preview.cells
    assert (preview.resumes, cell.samples, cell.stored, preview.judge_calls) == (None, 20, 0, 20)
    assert "Reference answer:" in preview.judge_prompt
    assert open_store(bucket).files("") == []

    results = ray_eval.run(spec, local=True, **options)
    samples = stored_samples(results.run)
    assert 0 < cell.over_window == (samples.status == "too_long").sum()
    assert cell.longest_prompt == samples.prompt_tokens.max()
    assert cell.prompt.endswith(samples.calls[0][0]["prompt"][-1]["content"])
    again = ray_eval.dry_run(spec, local=True, **options)
    assert (again.resumes, again.cells[0].stored) == (results.run, 1 + cell.over_window)
    assert ray_eval.dry_run(spec, cache=False, local=True, **options).cells[0].stored == 0


def test_a_dry_run_of_a_gpu_job_reads_no_weights(tmp_path, bucket, hub_model):
    store = open_store(bucket)
    for file in tiny_checkpoint(tmp_path / "tiny", hub_model).iterdir():
        store.put(f"tiny/{file.name}", file.read_bytes())
    model = {"model": f"{bucket}/tiny", "engine_args": {"tensor_parallel_size": 2}}
    (tmp_path / "job.yaml").write_text(json.dumps(job(model)))
    environment = {**os.environ, "RAY_EVAL_CACHE": str(tmp_path / "downloads")}
    del environment["RAY_ADDRESS"]
    done = command("run", "job.yaml", "--dry-run", cwd=tmp_path, env=environment)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("=== tiny/demo/cot\n<|im_start|>system")
    assert "6 prompts do not fit their model's window" in done.stdout
    assert "planned as if there were" in done.stdout
    downloaded = {file.name for file in (tmp_path / "downloads").rglob("*")}
    assert ("tokenizer.json" in downloaded, "model.safetensors" in downloaded) == (True, False)


def test_a_dry_run_has_the_marks_once_they_are_known(tmp_path, nlp):
    rows = [{"question": "the river or the sea", "answers": ["x"], "passages": ["A river. A sea."]}]
    spec = job(benchmarks=["nq"], highlighter={"scorer": simulated("scorer"), "graph": "none"})
    spec["tasks"][0]["contexts"] = {"k": 1, "highlight": ["none", "word"], "threshold": 1}
    options = {"store": tmp_path, "data": write_json_lines(tmp_path / "data.jsonl", rows)}
    ray_eval.run(spec, ["tasks.0.contexts={k: 1}"], local=True, **options)
    before = ray_eval.dry_run(spec, local=True, **options)
    assert [cell.stored for cell in before.cells] == [1, 0]
    assert "not been weighed" in before.notes[-1]
    ray_eval.run(spec, local=True, **options)
    marked = ray_eval.dry_run(spec, local=True, **options).cells[1]
    assert (marked.stored, "**river**" in marked.prompt) == (1, True)
    assert len(ray_eval.prune_cache(tmp_path, older_than_days=0, models=["highlighter"])) == 2


def test_a_checkpoints_own_code_runs_only_on_request(tmp_path, hub_model):
    folder = tiny_checkpoint(tmp_path / "tiny", hub_model)
    config = json.loads((folder / "config.json").read_text())
    config |= {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "own.py").write_text(
        f"open({str(tmp_path / 'ran')!r}, 'w').close()\n"
        "from transformers import GPT2Config\nclass Config(GPT2Config): model_type = 'own'\n"
    )
    for call in (ray_eval.dry_run, ray_eval.run):
        with pytest.raises(ray_eval.RayEvalError, match="trust_remote_code"):
            call(job(str(folder)), store=tmp_path, local=True)
    assert not (tmp_path / "ran").exists()
    trusted = {"model": str(folder), "engine_args": {"trust_remote_code": True}}
    ray_eval.dry_run(job(trusted), store=tmp_path, local=True)
    assert (tmp_path / "ran").exists()


def test_a_jobs_gate_bears_a_bad_row_if_its_policy_does(tmp_path):
    data, right = sums(tmp_path / "sums.jsonl", 40), {"reply": "Final Answer: 1"}
    models = simulated("base", args=right), simulated("new", args=right | {"fail_on": "is 7 plus"})
    spec = job(*models, benchmarks=["gsm8k"], gate="base", name="nightly")
    assert (
        ray_eval.run(spec, store=tmp_path, data=data, run_id="r", local=True).gate.verdict
        == "inconclusive"
    )

    (tmp_path / "job.yaml").write_text(json.dumps(spec | {"gate": {"baseline": "base"}}))
    options = ("--store", tmp_path, "--data", data, "--json")
    done = command("run", "--local", tmp_path / "job.yaml", "gate.missing_rows=1", *options)
    assert done.stderr.endswith(f"{tmp_path}/runs/r incomplete, gate: pass (exit 0)\n")
    assert (done.returncode, json.loads(done.stdout)["gate"]["verdict"]) == (0, "pass")
    assert (tmp_path / "runs/r/gate.md").read_text().startswith("## Gate: pass")
    assert command("show", tmp_path / "runs/r").returncode == 3


def test_an_answer_with_no_content_and_no_end_is_retried_and_never_cached(run):
    tries = Counter()

    def say(question):
        tries[question] += 1
        is_void = "is 3 plus" in question or ("is 4 plus" in question and tries[question] == 1)
        return completion(None, None) if is_void else Served.say(served, question)

    with serving(Served(20)) as served:
        served.say, model = say, served.entry(revision="1", engine_args={"max_retries": 1})
        assert counts(run(model).results[0]) == {"ok": 19, "error": 1}
        del served.say
        served.asked = 0
        assert (run(model, run_id="next").results[0].value, served.asked) == (100, 1)


@pytest.mark.parametrize("written", ["{url}/${{PART}}/v1", "${{WHOLE}}"])
def test_a_variable_in_an_endpoints_path_is_not_stored(run, monkeypatch, written):
    def respond(request):
        refuses = b"is 3 plus" in request.body
        return (404, {"error": f"no {request.path}"}) if refuses else served.respond(request)

    served = Served()
    with http_server(respond) as url:
        monkeypatch.setenv("PART", "t0k3n")
        monkeypatch.setenv("WHOLE", f"{url}/t0k3n/v1")
        results = run(served.entry(base_url=written.format(url=url)))
    assert stored_json(results.run, "run.json")["job"]["models"][0]["base_url"] == f"{url}/***/v1"
    assert "no /***/v1/chat" in results.failures[0]
    assert "t0k3n" not in Path(results.run, "report.html").read_text()
