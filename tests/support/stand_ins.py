"""What the manual's reader has and a test lacks: large models, the internet and their own files."""

import os
import shutil
import socket
from importlib import import_module
from pathlib import Path

import ray_eval
from perf.stores import guesser, scripted_run
from ray_eval.engines.arguments import check_arguments
from ray_eval.plan.models import resolve_model
from ray_eval.store import hub, open_store
from tests.support import standard, vlue
from tests.support.jobs import simulated, write_json_lines
from tests.support.vlue import write

LIMIT = 4


def small_mirror(real_data, folder):
    """The real data, but for what is absent or is highlighted whole, whatever the limit."""
    for name in ("nq", "triviaqa", "webq"):
        _write_rows(folder / name / f"personarag/data_{name}_sampled.jsonl", _questions())
    _write_rows(folder / "nq/nq-test.json.gz", _questions())
    standard.gpqa(folder / "gpqa/gpqa_diamond.csv")
    squares = [{"question": f"求 {n} 的平方。", "final_answer": [f"${n * n}$"]} for n in range(4)]
    _write_rows(folder / "olympiadbench_zh/test.json", squares)
    felm = (real_data / "felm/all.jsonl").read_bytes().splitlines(keepends=True)
    write(folder / "felm/all.jsonl", "").write_bytes(b"".join(felm[::40]))
    race = [min(real_data.glob(f"race/test/{level}/*.txt")) for level in ("high", "middle")]
    rest = (it for part in real_data.iterdir() if part.name != "race" for it in part.rglob("*"))
    for file in (*race, *rest):
        if file.is_file() and not (link := folder / file.relative_to(real_data)).exists():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(file.absolute())
    return folder


def _write_rows(path, rows):
    write_json_lines(write(Path(path), ""), rows)


def _questions(noun="river"):
    """Each has the passages for any share of noise."""
    places = [f"{town} has {n + 2} mills" for town in ("Leeds", "York") for n in range(5)]
    passages = [f"{place}. A {noun} runs past them." for place in places]
    return [
        {"question": f"which town is on {noun} {n}", "answers": ["York"], "passages": passages}
        for n in range(8)
    ]


def simulate_models(patch):
    """Jobs are read as they are written. Only where a model is looked for does another answer."""

    def stand_in(spec, role="", **options):
        if spec.engine not in ("auto", "vllm", "transformers", "openai"):
            return resolve_model(spec, role, **options)
        check_arguments("vllm" if spec.engine == "auto" else spec.engine, spec.engine_args)
        keys = simulated(spec.adapter or spec.model) | {"name": spec.label}
        keys |= dict.fromkeys(("adapter", "gpus", "replicas"))
        return resolve_model(spec.model_copy(update=keys), role, **options)

    def limited(function):
        def call(*arguments, limit=None, **options):
            return function(*arguments, limit=LIMIT if limit is None else limit, **options)

        return call

    for module in ("preflight", "judge", "highlight"):
        patch.setattr(import_module(f"ray_eval.runner.{module}"), "resolve_model", stand_in)
    # So few guesses could show no drop, and every gate would be inconclusive.
    patch.setattr("ray_eval.analysis.gating._blindness", lambda *_: "")
    for name in ("run", "dry_run"):
        patch.setattr(ray_eval, name, limited(getattr(ray_eval, name)))


def run_locally(patch):
    def local(function):
        return lambda *arguments, **options: function(*arguments, **options | {"local": True})

    for name in ("run", "dry_run", "rescore"):
        patch.setattr(ray_eval, name, local(getattr(ray_eval, name)))


def stay_offline(patch, real_data, folder):
    """Downloads come from the real data, and the hub has model-written copies of VLUE's."""

    def on_the_hub(uri, parse=hub.Hub):
        parse(uri)
        return open_store(str(vlue.mirror(folder / "hub")))

    def loopback_only(host, *arguments, look_up=socket.getaddrinfo, **options):
        assert host in ("127.0.0.1", "localhost", "::1", None), f"an example asked for {host}"
        return look_up(host, *arguments, **options)

    def fetch(files, path, downloader=None):
        (target := files.abspath / path).parent.mkdir(parents=True, exist_ok=True)
        return shutil.copyfile(real_data / path, target)

    patch.setenv("RAY_EVAL_CACHE", str(folder / "downloads"))
    patch.setattr("pooch.Pooch.fetch", fetch)
    patch.setattr(hub, "Hub", on_the_hub)
    patch.setattr(socket, "getaddrinfo", loopback_only)


def nightly_run(store, run_id):
    """Of the README's job. The models are alike, so a gate passes."""
    # An earlier page's is made anew, so that it is the latest again.
    earlier = open_store(store)
    for entry in earlier.files(f"runs/{run_id}"):
        earlier.delete(entry.key)
    return scripted_run("nightly.yaml", guesser(lambda cell: 0.7), store, run_id, limit=LIMIT)


def _checkpoints(uri):
    files = ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json")
    for key in (f"step-{step}/{file}" for step in (900, 1000) for file in files):
        open_store(uri).put(key, b"{}")


def _vlue_mirror(name):
    shutil.copytree(Path(os.environ["RAY_EVAL_DATA"], "vihos"), vlue.mirror(Path(name)) / "vihos")


def _treebank(name):
    shutil.copytree(vlue.mirror(Path("vlue-copies")) / "niivtb", name)


def _replies(name):
    _write_rows(name, [{"output": "Final Answer: 18"}] * 1319)


# Each is made for a page whose blocks name it.
BROUGHT = {
    "s3://evals/nightly": lambda uri: [nightly_run(uri, day) for day in ("monday", "tuesday")],
    "s3://evals/checkpoints": _checkpoints,
    "results/runs/example": lambda _: nightly_run("results", "example"),
    "my-mirror": _vlue_mirror,
    "niivtb/treebank": _treebank,
    "NQ-open.train.jsonl": lambda name: _write_rows(name, _questions("canal")),
    "mine.csv": lambda name: write(Path(name), "question,answer\nWhat is 2 + 2?,4\n"),
    "outputs.jsonl": _replies,
    "tsd_test.csv": lambda name: write(Path(name), 'spans,text\n"[0, 1, 2]",Rot it is\n[],Fine\n'),
    "spans-pred.txt": lambda name: write(Path(name), "0\t[0, 1, 2]\n1\t[]\n"),
}
