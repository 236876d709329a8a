"""The files that start a cluster, through the code that would read them. No cloud is called."""

import json
import re
import shlex
import subprocess
import tomllib
from fnmatch import fnmatch

import pytest
import yaml

from ray_eval.config.reading import read_job
from ray_eval.executor.cluster import capacity_of
from tests.support.jobs import ROOT

DOCKERFILE = (ROOT / "Dockerfile").read_text()
PINS = dict(re.findall(r"(?m)^([\w-]+)==(.+)$", (ROOT / "constraints.txt").read_text()))


@pytest.fixture
def config():
    return {"cluster_synced_files": [], **yaml.safe_load((ROOT / "cluster.yaml").read_text())}


def test_the_cluster_file_fits_rays_schema(config):
    from jsonschema import ValidationError
    from ray.autoscaler._private.util import validate_config

    validate_config(config)
    assert capacity_of(config).nodes == (4, 4, 1, 1, 1, 1)
    assert capacity_of({**config, "max_workers": 3}).nodes == (4, 4, 1)
    with pytest.raises(ValidationError):
        validate_config({**config, "max_wrokers": 1})


@pytest.mark.parametrize("node", ["head", "worker"])
def test_rays_docker_command_mounts_the_token_and_every_other_path_once(config, node):
    from ray.autoscaler._private.commands import _add_auth_token_file_mount
    from ray.autoscaler._private.docker import docker_start_cmds
    from ray.autoscaler._private.util import prepare_config

    assert all((ROOT / source).exists() for source in config["file_mounts"].values())
    config = prepare_config(config)
    token_file, _ = _add_auth_token_file_mount(config, keep_cluster_auth_token=False)
    token_file.close()
    docker = config["docker"]
    options = docker["run_options"] + docker.get(f"{node}_run_options", [])
    words = shlex.split(
        docker_start_cmds(
            *("ubuntu", docker[f"{node}_image"], config["file_mounts"], docker["container_name"]),
            *(options, config["cluster_name"], "/home/ray", "docker"),
        )
    )
    targets = [words[at + 1].partition(":")[2] for at, word in enumerate(words) if word == "-v"]
    assert len(targets) == len(set(targets))
    assert "/home/ray/.ray/auth_token" in targets
    assert config["initialization_commands"][0].endswith(words[words.index("--env-file") + 1])


def test_no_node_boots_rays_default_image(config):
    from ray.autoscaler._private.aws.config import DEFAULT_AMI, _check_ami

    _check_ami(config)
    images = {it["node_config"]["ImageId"] for it in config["available_node_types"].values()}
    assert images.isdisjoint(DEFAULT_AMI.values())


def test_all_nodes_have_the_tested_versions_and_cuda_13(config):
    image = f"rayproject/ray:{PINS['ray']}-py311"
    assert config["docker"]["head_image"] == f"{image}-cpu"
    assert config["docker"]["worker_image"] == f"{image}-cu130"
    assert f"\nFROM {image}-cu130\n" in DOCKERFILE
    lines = [
        *DOCKERFILE.splitlines(),
        *config["head_setup_commands"],
        *config["worker_setup_commands"],
    ]
    installs = [line for line in lines if "pip install" in line]
    assert [bool(re.search(r"-c \S*constraints.txt", it)) for it in installs] == [True] * 4
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    assert set(",".join(re.findall(r"\[(.+)\]", "\n".join(installs))).split(",")) < set(extras)
    copied = {
        it for line in re.findall(r"COPY --chown=ray (.+) ", DOCKERFILE) for it in line.split()
    }
    sent = set(re.findall(r"(?m)^!(.+)", (ROOT / ".dockerignore").read_text()))
    assert copied == sent == set(config["file_mounts"].values())


def test_the_kuberay_job_keeps_its_head_off_the_gpus_and_ends_in_time(monkeypatch):
    job = yaml.safe_load((ROOT / "jobs/kuberay/nightly.yaml").read_text())["spec"]["jobTemplate"]
    cluster = job["rayClusterSpec"]
    groups = cluster["headGroupSpec"], *cluster["workerGroupSpecs"]
    head, worker = (group["template"]["spec"]["containers"][0] for group in groups)
    assert (head["image"], cluster["rayVersion"]) == (worker["image"], PINS["ray"])
    assert groups[0]["rayStartParams"] == {"num-gpus": "0"}
    assert {"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"} in head["env"]
    assert "ephemeral-storage" in worker["resources"]["requests"]

    path, *overrides = job["entrypoint"].partition(" run /home/ray/")[2].split()
    monkeypatch.setenv(*yaml.safe_load(job["runtimeEnvYAML"])["env_vars"].popitem())
    assert read_job(ROOT / path, overrides).deadline < job["activeDeadlineSeconds"]


def test_the_policy_is_valid_and_covers_the_shipped_jobs(monkeypatch):
    from moto.iam.policy_validation import IAMPolicyDocumentValidator

    text = (ROOT / "jobs/iam-policy.json").read_text()
    IAMPolicyDocumentValidator(text).validate()

    def allows(action, address):
        arn = f"arn:aws:s3:::{address.removeprefix('s3://')}/file"
        return any(
            action in it["Action"] and any(fnmatch(arn, pattern) for pattern in it["Resource"])
            for it in json.loads(text)["Statement"]
        )

    monkeypatch.setenv("EVAL_BUCKET", "evals")
    jobs = [*map(read_job, ROOT.glob("jobs/*.yaml"))]
    stores = {job.store for job in jobs if job.store.startswith("s3://")}
    [weights] = {it.model for job in jobs for it in job.models if it.model.startswith("s3://")}
    assert {allows("s3:PutObject", store) for store in stores} == {True}
    assert (allows("s3:GetObject", weights), allows("s3:PutObject", weights)) == (True, False)


def test_a_file_of_secrets_is_not_uploaded_with_the_working_directory():
    from ray._private.runtime_env.packaging import get_excludes_from_ignore_files

    [is_left_out, *_] = get_excludes_from_ignore_files(ROOT, include_gitignore=True)
    names = ("secrets.env", ".env", "jobs/.env.local", "nightly.log", "jobs/nightly.yaml")
    assert [is_left_out(ROOT / name) for name in names] == [True, True, True, True, False]


def test_the_slurm_script_gives_ray_a_command_that_it_takes(tmp_path):
    from ray.scripts.symmetric_run import symmetric_run

    for name, body in {
        "srun": 'printf "%s\\n" "$@"',
        "scontrol": "echo a; echo b",
        "ray": ":",
    }.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    slurm = {"SLURM_JOB_NODELIST": "a,b", "SLURM_JOB_NUM_NODES": "2", "USER": "u"}
    done = subprocess.run(
        [ROOT / "jobs/slurm.sh", "my job.yaml"],
        env=slurm | {"PATH": f"{tmp_path}:/usr/bin:/bin"},
        capture_output=True,
        text=True,
        check=True,
    )
    given = symmetric_run.make_context("", done.stdout.splitlines()[2:]).params
    assert (given["address"], given["min_nodes"]) == ("a:6379", 2)
    assert given["ray_args_and_entrypoint"] == ("ray-eval", "run", "my job.yaml", "deadline=7h30m")
