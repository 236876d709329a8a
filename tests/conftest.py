"""Keeps the tests on this machine, away from the developer's settings, and shares fixtures."""

import os
import shutil
import tempfile
import uuid
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import settings

import ray_eval
from tests.support import servers
from tests.support.jobs import job, sums
from tests.support.own import definition, task_of
from tests.support.shared_cluster import SharedCluster, nodes_for

HUB_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CLUSTER = SharedCluster()
_SETTINGS = ("AWS_", "MLFLOW_", "OPENAI_", "RAY_", "WANDB_")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="with the long races and more fault rounds")


def pytest_configure(config):
    # Short, since Ray's socket paths must fit in 107 bytes.
    home = Path(tempfile.mkdtemp(prefix="re", dir="/tmp"))
    config.add_cleanup(lambda: shutil.rmtree(home, ignore_errors=True))
    # With this file present, Ray does not probe for a cloud's metadata service.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.setdefault("HF_HOME", str(Path.home() / ".cache/huggingface"))
    for name in list(os.environ):
        if name.startswith(_SETTINGS) and not name.startswith("RAY_EVAL_TEST"):
            del os.environ[name]
    os.environ.update(
        HOME=str(home),
        RAY_TMPDIR=str(home),
        # Nothing listens here, so a test that has asked for no cluster cannot start one.
        RAY_ADDRESS=f"127.0.0.1:{servers.free_port()}",
        RAY_EVAL_CACHE=str(home / "cache"),
        HF_DATASETS_CACHE=str(home / "datasets"),
        HF_DATASETS_OFFLINE="1",
        HF_UPDATE_DOWNLOAD_COUNTS="0",
        RAY_USAGE_STATS_ENABLED="0",
        RAY_USAGE_STATS_REPORT_URL="disabled",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        RAY_ENABLE_UV_RUN_RUNTIME_ENV="0",
        RAY_enable_metrics_collection="0",
        REPORTER_UPDATE_INTERVAL_MS="600000",
        RAY_AUTH_MODE="token",
        RAY_AUTH_TOKEN=uuid.uuid4().hex,
        AWS_EC2_METADATA_DISABLED="true",
        AWS_ACCESS_KEY_ID="test-key",
        AWS_SECRET_ACCESS_KEY="test-secret-value",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_ENDPOINT_URL=f"http://127.0.0.1:{servers.free_port()}",
        # Threads that spin while they wait would take the core of the other test process.
        OMP_WAIT_POLICY="passive",
        VLLM_CPU_KVCACHE_SPACE="1",
        VLLM_CPU_OMP_THREADS_BIND="nobind",
        # The worker then shares its engine's process, as on one GPU, and a start is far quicker.
        VLLM_ENABLE_V1_MULTIPROCESSING="0",
        VLLM_HOST_IP="127.0.0.1",
        VLLM_NO_USAGE_STATS="1",
        VLLM_WORKER_MULTIPROC_METHOD="spawn",
        GLOO_SOCKET_IFNAME="lo",
        DO_NOT_TRACK="1",
        MLFLOW_DISABLE_TELEMETRY="true",
        MLFLOW_HTTP_REQUEST_MAX_RETRIES="0",
        MLFLOW_MODEL_CATALOG_URI="",
        WANDB_BASE_URL=f"http://127.0.0.1:{servers.free_port()}",
        WANDB_ERROR_REPORTING="false",
        WANDB_MODE="offline",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Under `-n 2 --dist loadgroup`, all that starts Ray or vLLM takes turns in one process."""
    if not config.getoption("--all"):
        config.hook.pytest_deselected(items=[it for it in items if it.get_closest_marker("long")])
        items[:] = [it for it in items if not it.get_closest_marker("long")]
    for item in items:
        if nodes_for(item) or item.get_closest_marker("heavy"):
            item.add_marker(pytest.mark.xdist_group("heavy"))
    # Those that share a cluster come one after another.
    items.sort(key=nodes_for)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item, nextitem):
    try:
        return (yield)
    finally:
        if nodes_for(item) != nodes_for(nextitem):
            CLUSTER.stop()


def pytest_sessionfinish():
    CLUSTER.stop()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("RAY_EVAL_TEST_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"RAY_EVAL_TEST_NO_SKIPS forbids this skip: {report.longrepr[2]}"
    return report


def _folder_named_by(variable, contents):
    if not os.environ.get(variable):
        pytest.skip(f"set {variable} to a folder of {contents}")
    return Path(os.environ[variable])


@pytest.fixture(scope="session")
def real_data():
    return _folder_named_by("RAY_EVAL_TEST_DATA", "benchmark data, as `data pull --to` writes it")


@pytest.fixture(scope="session")
def reference():
    return _folder_named_by("RAY_EVAL_TEST_REFERENCE", "published model outputs")


def _downloaded(model):
    from huggingface_hub import snapshot_download

    files = ["*.json", "*.txt", "model.safetensors"]
    try:
        snapshot_download(model, allow_patterns=files, ignore_patterns="onnx/*")
    except OSError as error:
        pytest.skip(f"cannot download {model}: {error}")
    return model


@pytest.fixture(scope="session")
def hub_model():
    return _downloaded(HUB_MODEL)


@pytest.fixture(scope="session")
def gpt2():
    return _downloaded("openai-community/gpt2")


@pytest.fixture(scope="session")
def nlp():
    if not find_spec("en_core_web_sm"):
        pytest.skip("run `python -m spacy download en_core_web_sm`")
    return "en_core_web_sm"


@pytest.fixture(scope="session")
def vllm_args():
    from ray_eval.engines.base import software

    if "vllm" in software().missing or not software().vllm_runs_on_cpus:
        pytest.skip("needs a CPU build of vLLM")
    return {
        "dtype": "float32",
        "enforce_eager": True,
        "max_num_seqs": 16,
        "max_num_batched_tokens": 1024,
    }


@pytest.fixture(scope="module")
def browser():
    from tests.support.pages import chromium

    with chromium() as launched:
        yield launched


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with servers.s3_server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def bucket(s3):
    """An empty prefix of a bucket that exists."""
    return f"s3://{servers.BUCKET}/{uuid.uuid4().hex}"


@pytest.fixture
def checks_credentials(s3):
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS's `weed` on the PATH: moto accepts any credentials")


@pytest.fixture(autouse=True)
def cluster(request):
    """The shared one, for a test that is marked as needing it."""
    return CLUSTER.start(nodes) if (nodes := nodes_for(request.node)) else None


@pytest.fixture
def local(cluster):
    return cluster is None


@pytest.fixture
def replica(monkeypatch, local):
    """A decorator that has the test's executor use a subclass of `Replica`."""

    def use(kind):
        if local:
            monkeypatch.setattr("ray_eval.executor.local.Replica", kind)
        else:
            from ray_eval.executor.actors import ReplicaActor

            actor = type(kind.__name__, (kind, ReplicaActor), {})
            monkeypatch.setattr("ray_eval.executor.pool.ReplicaActor", actor)

    return use


@pytest.fixture
def run(tmp_path, local):
    """Runs models on `rows` sums, into one store. `keys` are more of the job's."""

    def run(*models, rows=20, sampling=None, keys=None, **options):
        spec = job(*models, benchmarks=["gsm8k"], sampling=sampling, **(keys or {}))
        data = sums(tmp_path / "sums.jsonl", rows)
        return ray_eval.run(spec, store=tmp_path / "store", data=data, local=local, **options)

    return run


@pytest.fixture
def own(tmp_path):
    def own(data, method=(), task=None, **keys):
        return task_of(definition(tmp_path, data, **keys), method, task)

    return own
