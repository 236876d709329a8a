"""Real servers on loopback. Each is a child of the test run, and is ended by its process id."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import boto3
import psutil
import pytest

BUCKET = "evals"
RAY = [sys.executable, "-m", "ray.scripts.scripts"]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, what, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.2)
    return value


@contextmanager
def process(command, log, **environment):
    with log.open("w") as out:
        child = psutil.Popen(
            list(map(str, command)),
            stdout=out,
            stderr=subprocess.STDOUT,
            env={**os.environ, "PYTHONUNBUFFERED": "1", **environment},
        )
    try:
        yield child
    finally:
        family = []
        with suppress(psutil.NoSuchProcess):
            family = [child, *child.children(recursive=True)]
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        child.wait()


@contextmanager
def s3_server(folder):
    """SeaweedFS if it is on the PATH, else moto, at AWS_ENDPOINT_URL."""
    port = os.environ["AWS_ENDPOINT_URL"].rpartition(":")[2]
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port]
    if shutil.which("weed"):
        sockets = tempfile.mkdtemp(dir=Path.home())
        command = [
            *("weed", "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
            *("-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=200"),
            *("-s3", f"-s3.port={port}", f"-s3.port.grpc={free_port()}", "-s3.port.iceberg=0"),
            *(f"-filer.localSocket={sockets}/f", f"-s3.localSocket={sockets}/s"),
            *(
                f"-{part}.{option}={free_port()}"
                for part in ("master", "volume", "filer")
                for option in ("port", "port.grpc")
            ),
        ]
    client = boto3.client("s3")

    def has_bucket():
        with suppress(Exception):
            return client.create_bucket(Bucket=BUCKET)

    with process(command, folder / "server.log"):
        wait_until(has_bucket, "the S3 server")
        # One of SeaweedFS's first writes stalls for many seconds.
        for key in ("warm/1", "warm/2"):
            client.put_object(Bucket=BUCKET, Key=key, Body=b"up")
        yield client


@contextmanager
def ray_cluster(*, workers=(), dashboard=False, autoscaling=None):
    """A head with two CPUs, and a node for each number of logical GPUs in `workers`.

    RAY_ADDRESS points at it meanwhile. Gives the dashboard's URL.
    """
    folder = Path(tempfile.mkdtemp(dir=Path.home()))
    port, dashboard_port = free_port(), free_port()
    address = f"127.0.0.1:{port}"
    head = ["--head", f"--port={port}", f"--temp-dir={folder}", "--num-cpus=2", "--num-gpus=0"]
    head += [f"--include-dashboard={dashboard}", f"--dashboard-port={dashboard_port}"]
    head += [f"--dashboard-agent-listen-port={free_port()}", "--object-store-memory=300000000"]
    head += [
        f"--ray-client-server-port={free_port()}",
        "--min-worker-port=0",
        "--max-worker-port=0",
    ]
    # Each node's log monitor and metrics would take a tenth of a core from the tests.
    head.append(f"--include-log-monitor={dashboard}")
    environment = {}
    if autoscaling:
        autoscaling["provider"]["gcs_address"] = address
        (folder / "autoscaling.json").write_text(json.dumps(autoscaling))
        head.append(f"--autoscaling-config={folder / 'autoscaling.json'}")
        environment = {"RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}

    with ExitStack() as stack:

        def start(name, command):
            log = folder / f"{name}.log"
            node = stack.enter_context(process(command, log, **environment))
            wait_until(
                lambda: "Ray runtime started" in log.read_text() or node.poll() is not None, name
            )
            assert node.poll() is None, log.read_text()

        start("head", [*RAY, "start", "--block", *head])
        for number, gpus in enumerate(workers):
            script = Path(__file__).with_name("worker_node.py")
            start(f"worker{number}", [sys.executable, script, address, gpus])
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("RAY_ADDRESS", address)
        yield f"http://127.0.0.1:{dashboard_port}"


@contextmanager
def http_server(respond):
    """Serves `respond(request) -> (status, body[, headers])`. Gives the server's URL."""

    class Handler(BaseHTTPRequestHandler):
        def serve(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, body, *headers = respond(self)
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
            common = {"Content-Type": "application/json", "Content-Length": len(body)}
            with suppress(ConnectionError):
                self.send_response(status)
                for name, value in {**common, **dict(*headers)}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(body)

        do_GET = do_HEAD = do_POST = do_PUT = serve  # noqa: N815

        def log_message(self, *arguments):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def completion(content, finish="stop", **fields):
    """A chat completion, as an OpenAI-compatible server words it."""
    message = {"role": "assistant", "content": content, **fields}
    choices = [{"index": 0, "message": message, "finish_reason": finish}]
    return 200, {"choices": choices, "usage": {"prompt_tokens": 7, "completion_tokens": 3}}
