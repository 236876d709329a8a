"""Plug-ins are found, checked, keyed by their code, and carried to other processes."""

import asyncio
import pickle
import subprocess
import sys

import cloudpickle
import pytest

import ray_eval
from ray_eval import InfrastructureError, InputError, Reply, Sampling
from ray_eval.config import registry
from ray_eval.config.reading import read_job
from ray_eval.core import plugins
from ray_eval.core.keys import scorer_version
from ray_eval.engines import start_engine
from ray_eval.methods.running import run_method
from ray_eval.plan.models import Capacity, place_model, resolve_model
from ray_eval.plan.tasks import load_tasks, plan_model
from ray_eval.scorers.grading import grade
from tests.support.plugins import SOURCE, plugged
from tests.support.vlue import write


def planned(spec, *overrides):
    job = read_job(spec, overrides)
    model = place_model(resolve_model(job.models[0]), Capacity((8,)), None)
    [(cell, items)] = plan_model(job, model, load_tasks(job, None, None)).cells
    return model, cell, items


def play(spec, *overrides):
    model, cell, items = planned(spec, *overrides)
    sample, engine = items[-1].sample, start_engine(model.config)
    calls, finals = asyncio.run(
        run_method(cell.method, sample.problem, Sampling(9), engine.generate)
    )
    return calls, grade(cell.benchmark, sample, [calls[at].reply for at in finals], cell.method)


def changed(old, new):
    assert old in SOURCE
    return SOURCE.replace(old, new)


def test_each_kind_takes_its_options(tmp_path):
    overrides = [
        "models.0.engine_args.plus=1",
        "tasks.0={benchmarks: [{name: doubles, count: 6}], methods: [{name: again, times: 3}]}",
    ]
    spec = read_job(plugged(tmp_path), overrides).to_dict()
    model, cell, _ = planned(spec)
    assert (str(cell.name), model.config.gpus) == ("m/doubles(count=6)/again(times=3)", 0)
    calls, found = play(spec)
    assert [call.reply.reasoning for call in calls] == ["Hm."] * 4
    assert (found.prediction, found.scores) == ("9", {"near": 1, "closeness": 0.5})


def test_an_engine_is_trusted_across_runs_only_with_a_revision(tmp_path):
    assert planned(plugged(tmp_path))[0].is_pinned
    assert not planned(plugged(tmp_path), "models.0.revision=null")[0].is_pinned


def test_an_edit_changes_every_key_and_a_comment_none(tmp_path):
    def keys(source):
        model, cell, _ = planned(plugged(tmp_path, source))
        return model.key, cell.key, scorer_version(cell.benchmark)

    assert keys(f"# A comment.\n{SOURCE}") == keys(SOURCE)
    assert set(keys(changed("miss <=", "miss <"))).isdisjoint(keys(SOURCE))


def test_a_file_travels_with_the_files_that_it_imports(tmp_path):
    source = changed("1 / (1 + miss)", "BEST") + "\nfrom scale_of_mine import BEST\n"
    (tmp_path / "scale_of_mine.py").write_text("BEST = 0.75")
    first = planned(plugged(tmp_path, source))[1]
    (tmp_path / "scale_of_mine.py").write_text("BEST = 0.25")
    _, cell, items = planned(plugged(tmp_path, source))
    assert scorer_version(cell.benchmark) != scorer_version(first.benchmark)
    for file in tmp_path.glob("*.py"):
        file.unlink()
    program = (
        "import pickle, sys; cell, sample = pickle.load(sys.stdin.buffer); "
        "print(cell.method.label, cell.benchmark.scorer.score('0', sample))"
    )
    sent = cloudpickle.dumps((cell, items[0].sample))
    printed = subprocess.check_output([sys.executable, "-c", program], input=sent)
    assert printed == b"again {'near': True, 'closeness': 0.25}\n"


@pytest.mark.parametrize("file", ["job/lib/__init__.py", "job/lib/h.py", "lib/h.py", "lib.py"])
def test_code_that_could_change_unseen_is_refused(tmp_path, monkeypatch, file):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "job").mkdir()
    write(tmp_path / file, "")
    with pytest.raises(InputError, match=r"imports \S+lib(\.py)?, which cannot travel"):
        planned(plugged(tmp_path / "job", f"{SOURCE}\nimport lib"))


def test_a_folder_does_not_hide_an_installed_package(tmp_path):
    write(tmp_path / "numpy/notes.py", "")
    assert play(plugged(tmp_path, f"{SOURCE}\nimport numpy"))[1].prediction == "3"


def test_rows_may_hold_any_collection(tmp_path):
    source = changed("2 * n}", "(n, {'b', 'a'}, numpy.float32([0, 0.1]))}") + "\nimport numpy"
    assert planned(plugged(tmp_path, source))[2][0].sample.gold == ["0", ["a", "b"], ["0.0", "0.1"]]


def test_an_engine_is_not_asked_for_log_probabilities(tmp_path):
    spec = plugged(tmp_path, tasks=[{"benchmarks": ["demo"], "methods": ["loglikelihood"]}])
    with pytest.raises(InputError, match="which the plug-in engine of m cannot give"):
        planned(spec)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def f(:", r"mine\.py cannot load: SyntaxError.*line 1"),
        ("\nimport not_installed", r"mine\.py cannot load: ModuleNotFoundError.*\(line 2\)"),
        ("raise SystemExit(1)", r"mine\.py cannot load: SystemExit"),
        ("x = 1", r"mine\.py defines nothing"),
        (changed('"again"', '"cot"'), "has a method named 'cot', and so has ray_eval"),
        (
            changed("def score", "def scores"),
            r"Near of the plug-in \S+mine\.py must define `score`",
        ),
        (changed("async def generate", "def generate"), "Echo .* with `async def`"),
        (changed('{"near": bool, "closeness": float}', '["near"]'), "Near .* needs `metrics`"),
        (changed('"closeness": float', '"n": float'), "cannot have a metric named 'n'"),
        (changed('name = "near"', 'name: str = "near"'), "Near .* must set `name` with no type"),
        (changed("metrics =", "metrics: dict ="), "Near .* must set `metrics` with no type"),
        (changed("by: int = 0", "by: set[str] | None = None"), "Near .* has a set in `by`"),
        (changed("by: int = 0", "def __init__(self): ..."), "Near .* cannot have an `__init__`"),
        (changed('"prompt"', '"promt"'), r"mine\.py: unknown key 'promt'"),
        (changed("2 * n", "2 / n"), r"Doubles .*mine\.py failed: ZeroDivisionError.*\(line 11\)"),
        (changed("self.chat", "self.chats"), r"Again .*mine\.py failed: AttributeError"),
        (changed("model, plus=0", "model, plus"), "engine_args do not suit Echo.*'plus'"),
        (changed("self.plus = plus", "1 / 0"), r"Echo .*mine\.py failed: ZeroDivisionError"),
    ],
)
def test_a_broken_one_is_named_before_any_work(tmp_path, source, message):
    with pytest.raises(InputError, match=message):
        start_engine(planned(plugged(tmp_path, source))[0].config)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "return [reply]",
            "return [reply.text]",
            "again must return a list of the model's replies",
        ),
        ('[Message("user", f"Repeat: {reply.text}")]', '"Again?"', "Again .* a prompt must be"),
        ('Reply(f"<think>Hm.</think>Final Answer: {number}", "stop")', "number", "Echo .* Reply"),
    ],
)
def test_a_wrong_value_fails_its_sample(tmp_path, old, new, message):
    with pytest.raises((InfrastructureError, TypeError), match=message):
        play(plugged(tmp_path, changed(old, new)))


def test_a_method_cannot_hide_a_failed_call(tmp_path):
    source = changed(
        'reply = await model([Message("user", f"Repeat: {reply.text}")])',
        'try: await model([Message("user", "No number")])\n            except Exception: pass',
    )
    with pytest.raises(InfrastructureError, match=r"Echo .* ValueError"):
        play(plugged(tmp_path, source))


@pytest.mark.parametrize("value", ["100", "-1", "float('nan')", "None", "'1'"])
def test_a_score_out_of_range_is_an_error_and_no_number(tmp_path, value):
    _, found = play(plugged(tmp_path, changed("1 / (1 + miss)", value)))
    assert (found.status, found.scores) == ("error", {})
    assert "Near of the plug-in" in found.error


def test_no_answer_scores_nothing(tmp_path):
    _, cell, items = planned(plugged(tmp_path))
    found = grade(cell.benchmark, items[0].sample, [Reply("Let me", "length")])
    assert (found.status, found.scores) == ("truncated", {"near": 0, "closeness": 0})


@pytest.fixture
def package(tmp_path, monkeypatch):
    """Installed, with a plug-in of each kind and one that is broken."""
    (info := tmp_path / "lab_evals-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: lab-evals\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[ray_eval.benchmarks]\ndoubles = lab_evals:Doubles\n"
        "[ray_eval.methods]\nagain = lab_evals:Again\nbroken = lab_evals.gone:Gone\n"
        "[ray_eval.scorers]\nnear = lab_evals:Near\n[ray_eval.engines]\necho = lab_evals:Echo\n"
    )
    (tmp_path / "lab_evals").mkdir()
    (tmp_path / "lab_evals/__init__.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    registry.installed.cache_clear()
    yield tmp_path / "lab_evals"
    registry.installed.cache_clear()
    plugins._package_key.cache_clear()
    sys.modules.pop("lab_evals", None)


def test_entry_points(package, tmp_path):
    spec = plugged(tmp_path, plugins=[])
    assert play(spec)[1].scores == {"near": 0, "closeness": 0.25}
    assert {("method", "again"), ("scorer", "near")} < {
        (it.kind, it.name) for it in ray_eval.catalog()
    }
    with pytest.raises(InputError, match=r"the plug-in lab_evals\.gone cannot load"):
        planned(spec, "tasks.0.methods=[broken]")


def test_a_worker_with_another_version_of_the_package_refuses(package, tmp_path):
    spec = plugged(tmp_path, plugins=[])
    cell = planned(spec)[1]
    sent = pickle.dumps(cell.method)
    assert pickle.loads(sent) == cell.method
    (package / "helpers.py").write_text("x = 1")
    plugins._package_key.cache_clear()
    with pytest.raises(InputError, match="lab_evals cannot load: its code differs"):
        pickle.loads(sent)
    assert planned(spec)[1].key != cell.key


@pytest.mark.parametrize(
    ("brief", "text"),
    [('Reply("Hm.</think>OK", "stop")', ""), ('Reply("OK", "stop")', "12?"), ("1 / 0", "12?")],
)
def test_an_engines_first_reply_may_be_a_thought_with_no_tag(tmp_path, brief, text):
    first = "number = int(prompt[-1].content.split()[-1]) + self.plus"
    source = changed(first, f'return {brief} if prompt else Reply("12?", "length")')
    engine = start_engine(planned(plugged(tmp_path, source))[0].config)
    reply = asyncio.run(engine.generate((), Sampling(9)))
    assert (reply.text, reply.finish) == (text, "length")


def test_a_dry_run_tries_the_scorer_on_one_gold(tmp_path):
    preview = ray_eval.dry_run(plugged(tmp_path), store=tmp_path, local=True)
    assert preview.notes[0].endswith("finds an answer and gives it near 1, closeness 1.")
    # It takes the reply for a text, as a first plug-in often does.
    parse = "    def parse(self, reply):\n        return reply.strip()\n\n    def score("
    spec = plugged(tmp_path, SOURCE.replace("    def score(", parse))
    with pytest.raises(ray_eval.InputError, match="'Reply' object has no attribute 'strip'"):
        ray_eval.dry_run(spec, store=tmp_path, local=True)
