"""A model entry that is a pattern over checkpoints."""

import json

import pytest

from ray_eval import InputError
from ray_eval.config.reading import read_job
from ray_eval.plan.patterns import expand_patterns
from tests.support.checkpoint_files import WEIGHTS, write_checkpoint
from tests.support.jobs import job
from tests.support.plugins import plugged

SHARDS = [f"model-0000{it}-of-00002.safetensors" for it in (1, 2)]
SHARDED = {
    "model.safetensors": None,
    "model.safetensors.index.json": json.dumps({"weight_map": dict(enumerate(SHARDS))}).encode(),
    **dict.fromkeys(SHARDS, WEIGHTS),
}


def expanded(pattern, **keys):
    return expand_patterns(read_job(job({"model": str(pattern), **keys})))


@pytest.mark.parametrize("on_s3", [False, True])
def test_the_newest_are_those_with_the_highest_numbers(on_s3, tmp_path, bucket):
    root = bucket if on_s3 else tmp_path
    for path in ("step-1000", "step-80", "step-900", "step-best", "final", ".step-2000"):
        write_checkpoint(root, path)
    write_checkpoint(root, "step-1100", {"config.json": None})
    found = expanded(f"{root}/step-*", newest=2, engine="vllm")
    assert [(it.label, it.model, it.engine) for it in found.job.models] == [
        (name, f"{root}/{name}", "vllm") for name in ("step-900", "step-1000")
    ]
    assert found.warnings == [f"skipped as incomplete: {root}/step-1100 has no config.json."]
    assert read_job(found.job.to_dict()) == found.job
    assert expanded(f"{root}/*-*/").series == [["step-best", "step-80", "step-900", "step-1000"]]


def test_names_are_made_of_what_varies(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path in ("run[1]/a/step-1/hf", "run[1]/b/step-1/hf", "run[1]/b/step-2/shards"):
        write_checkpoint(tmp_path, path)
    assert expanded("run[1]/*/step-*/hf", name="sft").series == [["sft-a-step-1", "sft-b-step-1"]]


@pytest.mark.parametrize(
    ("changes", "lack"),
    [
        ({"model.safetensors": None}, "has no model.safetensors"),
        ({"model.safetensors": WEIGHTS[:-1]}, "has only part of model.safetensors"),
        ({"model.safetensors": WEIGHTS[:20]}, "has only part of model.safetensors"),
        ({"tokenizer.json": None}, "has no tokenizer.json"),
        ({"config.json": b""}, "has no config.json"),
        (SHARDED | {SHARDS[1]: None}, f"has no {SHARDS[1]}"),
        (SHARDED | {"model.safetensors.index.json": None}, "has no model.safetensors.index.json"),
        (SHARDED | {"model.safetensors.index.json": b'{"wei'}, "has an index"),
    ],
)
def test_a_checkpoint_that_is_being_written_is_skipped(changes, lack, tmp_path):
    write_checkpoint(tmp_path, "step-2", changes)
    with pytest.raises(InputError, match=f"is complete: .*step-2 {lack}"):
        expanded(tmp_path / "step-*")
    write_checkpoint(tmp_path, "step-1", SHARDED)
    assert expanded(tmp_path / "step-*", newest=1).series == [["step-1"]]


def test_a_trainers_own_marker_and_a_tokenizer_from_elsewhere(tmp_path):
    write_checkpoint(tmp_path, "step-1", {"tokenizer.json": None, ".done": b""})
    write_checkpoint(tmp_path, "step-2")
    found = expanded(tmp_path / "step-*", ready=".done", engine_args={"tokenizer": "org/name"})
    assert found.series == [["step-1"]]


def test_mistakes(tmp_path):
    with pytest.raises(InputError, match="matches no folder"):
        expanded(tmp_path / "step-*")
    with pytest.raises(InputError, match="`newest` is for a pattern"):
        expanded("org/name", newest=1)
    with pytest.raises(InputError, match="bucket's name cannot be a pattern"):
        expanded("s3://ckpts-*/step-1")
    with pytest.raises(InputError, match="only an entry of `models` can be a pattern"):
        read_job(job(judge="judges/step-*"))


def test_a_pattern_leaves_the_jobs_plug_ins_known(tmp_path):
    write_checkpoint(tmp_path, "step-1")
    spec = plugged(tmp_path)
    spec["models"].append({"model": f"{tmp_path}/step-*"})
    found = expand_patterns(read_job(spec)).job
    assert [(it.label, bool(it.plugin)) for it in found.models] == [("m", True), ("step-1", False)]
    assert (found.tasks[0].benchmarks[0].name, found.tasks[0].methods[0].name) == (
        "doubles",
        "again",
    )


@pytest.mark.parametrize(
    ("pattern", "paths"),
    [
        ("*/step-*", ["a/step-800", "a/step-900", "b/step-1", "b/step-2"]),
        ("*-step-*", ["a-step-800", "a-step-900", "b-step-1", "b-step-2"]),
        ("*/final", ["x/other", "b/final", "y/other", "a/final"]),
    ],
)
def test_each_training_run_has_its_newest_checkpoint(pattern, paths, tmp_path):
    for path in paths:
        write_checkpoint(tmp_path, path)
    found = expanded(tmp_path / pattern, newest=1).job.models
    assert [it.model for it in found] == [str(tmp_path / it) for it in (paths[3], paths[1])]
