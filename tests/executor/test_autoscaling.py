import copy

import pytest

import ray_eval
from tests.support.jobs import job, simulated, stored_json
from tests.support.servers import ray_cluster

pytestmark = pytest.mark.heavy

# Ray's own autoscaler, with the provider that starts "nodes" as local processes.
CONFIG = {
    "cluster_name": "test",
    "max_workers": 1,
    "provider": {
        "type": "fake_multinode",
        "use_node_id_as_ip": True,
        "disable_node_updaters": True,
        "disable_launch_config_check": True,
    },
    "head_node_type": "ray.head.default",
    "available_node_types": {
        "ray.head.default": {"resources": {"CPU": 2}, "node_config": {}, "max_workers": 0},
        "gpu": {"resources": {"CPU": 1, "GPU": 2}, "node_config": {}, "max_workers": 1},
    },
    "upscaling_speed": 1.0,
    "idle_timeout_minutes": 5,
    "auth": {},
    "docker": {},
    "file_mounts": {},
    "cluster_synced_files": [],
    "initialization_commands": [],
    "setup_commands": [],
    "head_setup_commands": [],
    "worker_setup_commands": [],
    "head_start_ray_commands": [],
    "worker_start_ray_commands": [],
}


def test_a_cluster_with_no_gpu_yet_grows_for_a_job(tmp_path):
    with ray_cluster(autoscaling=CONFIG):
        with pytest.raises(ray_eval.InputError, match="the cluster has at most 2 GPUs"):
            ray_eval.run(job(simulated(replicas=3)), store=tmp_path)
        results = ray_eval.run(job(simulated(args={"tensor_parallel_size": 2})), store=tmp_path)
    assert results.complete
    assert stored_json(results.run, "run.json")["models"]["sim"]["gpus"] == 2


def test_a_gpu_that_never_comes_ends_the_job_with_the_autoscalers_cause(bucket):
    """Meanwhile a model on the CPU is scored, for which no node is asked either."""
    config = copy.deepcopy(CONFIG)
    config["provider"] |= {"type": "external", "module": "tests.support.provider.OutOfQuota"}
    config["available_node_types"]["ray.head.default"]["resources"] = {}
    spec = job(simulated("cpu", gpus=0), simulated("gpu"), timeouts={"gpu": 15})
    with ray_cluster(autoscaling=config, cpus=0):
        results = ray_eval.run(spec, store=bucket)
    assert [result.n for result in results.results] == [6, 0]
    [failure] = results.failures
    assert "no GPU came in 15s (timeouts.gpu). The cluster has 0 GPU(s)" in failure
    assert "You have requested more vCPU capacity" in failure
