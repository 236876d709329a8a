"""The schema for editors takes what the job's reader takes, and marks what it would refuse."""

import json

import pytest
import yaml
from jsonschema import Draft202012Validator

from ray_eval.config.reading import read_job
from tests.support.jobs import ROOT, command

SCHEMA = json.loads((ROOT / "jobs/job.schema.json").read_text())
VALIDATOR = Draft202012Validator(SCHEMA)
MINE = "name: mine, path: a.csv, prompt: '{{ q }}', gold: a"


def job(text):
    keys = yaml.safe_load(text)
    task = {"benchmarks": "gsm8k", **keys.pop("task", {})}
    return {"models": "m", "tasks": [task], **keys}


def test_the_file_is_what_the_command_prints():
    Draft202012Validator.check_schema(SCHEMA)
    assert json.loads(command("schema").stdout) == SCHEMA, "ray-eval schema > jobs/job.schema.json"


@pytest.mark.parametrize("path", sorted((ROOT / "jobs").glob("*.yaml")), ids=lambda it: it.name)
def test_the_shipped_jobs(path):
    VALIDATOR.validate(yaml.safe_load(path.read_text()))


@pytest.mark.parametrize(
    "text",
    [
        "{gate: m, judge: none, sampling: {stop: END, max_tokens: '${N}'}, store: null}",
        "{gate: {baseline: m, tolerance: 1, required: vlue}, judge: {model: j}}",
        "models: [a, {model: b, chat_template_kwargs: {x: false}, batch_invariant: true}]",
        "task: {shots: [0, 5], methods: [{name: self_consistency, method: comat, pass_at: 2}]}",
        "task: {shots: {count: 5, seed: [0, 1]}, methods: {name: comat, steps: [1]}}",
        "task: {contexts: [none, {noise: [0, 0.4], highlight: [none, word]}]}",
        f"task: {{benchmarks: [comat, {{{MINE}, scorer: exact}}, {{name: aqua, swap_seed: 1}}]}}",
        f"task: {{benchmarks: {{{MINE}, scorer: {{name: labels, labels: [0, 1]}}}}}}",
    ],
)
def test_short_forms(text, monkeypatch):
    monkeypatch.setenv("N", "5")
    read_job(job(text))
    VALIDATOR.validate(job(text))


@pytest.mark.parametrize(
    "text",
    [
        "stor: here",
        "sampling: {max_tokens: many}",
        "models: {model: m, replica: 2}",
        "models: {model: m, replicas: 0}",
        "task: {methods: {name: cot, steps: [1]}}",
        "task: {contexts: {highlight: words}}",
        "task: {benchmarks: {name: gsm8k, spilt: train}}",
        f"task: {{benchmarks: {{{MINE}, scorer: exact, golds: a}}}}",
        f"task: {{benchmarks: {{{MINE}, scorer: {{name: judge}}}}}}",
    ],
)
def test_mistakes(text):
    assert not VALIDATOR.is_valid(job(text))
