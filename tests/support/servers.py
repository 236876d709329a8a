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
import uuid
from collections.abc import Generator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.request import urlopen

import boto3
import psutil
import pytest

BUCKET = "evals"
RAY = [sys.executable, "-m", "ray.scripts.scripts"]
# Linux and macOS give higher ports to any socket that names none, as to every connection.
PORTS = range(20_000, 32_768)
_claims = []


def free_port():
    """A port that stays free until its server starts, however late that is."""
    for port in PORTS:
        with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as claim:
            claim.bind(("127.0.0.1", port))
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
            # Holding the UDP port of the same number keeps every test process from choosing it.
            _claims.append(claim.dup())
            return port
    raise OSError(f"no port is free in {PORTS}")


def wait_until(condition, what, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.2)
    return value


def spawn(command, log, **environment):
    with log.open("a") as out:
        return psutil.Popen(
            list(map(str, command)),
            stdout=out,
            stderr=subprocess.STDOUT,
            env={**os.environ, "PYTHONUNBUFFERED": "1", **environment},
        )


def is_gone(child):
    try:
        return not child.is_running() or child.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def kill_with_children(child):
    family = []
    with suppress(psutil.NoSuchProcess):
        family = [child, *child.children(recursive=True)]
    for member in family:
        with suppress(psutil.NoSuchProcess):
            member.kill()
    child.wait()


@contextmanager
def process(command, log, **environment):
    child = spawn(command, log, **environment)
    try:
        yield child
    finally:
        kill_with_children(child)


class S3Server:
    """SeaweedFS if it is on the PATH, else moto, at AWS_ENDPOINT_URL."""

    def __init__(self, folder):
        port = os.environ["AWS_ENDPOINT_URL"].rpartition(":")[2]
        self._log = folder / "server.log"
        self._command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port]
        if shutil.which("weed"):
            sockets = tempfile.mkdtemp(dir=Path.home())
            self._command = [
                *("weed", "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
                *("-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=200"),
                "-master.peers=none",
                *("-s3", f"-s3.port={port}", f"-s3.port.grpc={free_port()}", "-s3.port.iceberg=0"),
                *(f"-filer.localSocket={sockets}/f", f"-s3.localSocket={sockets}/s"),
                *(
                    f"-{part}.{option}={free_port()}"
                    for part in ("master", "volume", "filer")
                    for option in ("port", "port.grpc")
                ),
            ]

    def start(self):
        self._process = spawn(self._command, self._log)

    def assert_running(self):
        assert self._process.poll() is None, self._log.read_text()

    def kill(self):
        kill_with_children(self._process)


@contextmanager
def s3_server(folder):
    server, client = S3Server(folder), boto3.Session().client("s3")

    def has_bucket():
        server.assert_running()
        with suppress(Exception):
            return client.create_bucket(Bucket=BUCKET)

    server.start()
    try:
        wait_until(has_bucket, "the S3 server")
        # One of SeaweedFS's first writes stalls for many seconds.
        for key in ("warm/1", "warm/2"):
            client.put_object(Bucket=BUCKET, Key=key, Body=b"up")
        yield server
    finally:
        server.kill()


@contextmanager
def mlflow_server(folder):
    """Gives its URL. It keeps its figures in SQLite, and serves its artifacts itself."""
    port, log = free_port(), folder / "server.log"
    command = [
        *(sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", port),
        *("--workers", 1, "--backend-store-uri", f"sqlite:///{folder}/mlflow.db"),
        *("--artifacts-destination", folder / "artifacts"),
    ]

    def answers():
        assert server.poll() is None, log.read_text()
        with suppress(OSError):
            return urlopen(f"http://127.0.0.1:{port}/health")

    with process(command, log, MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false") as server:
        wait_until(answers, "MLflow")
        yield f"http://127.0.0.1:{port}"


@contextmanager
def webhook(*statuses):
    """Gives a URL like Slack's, and the bodies posted there. After `statuses` it answers 200."""
    posts, answers = [], iter(statuses)

    def respond(request):
        posts.append(json.loads(request.body))
        return next(answers, 200), request.path.encode(), {"Location": "/elsewhere"}

    with http_server(respond) as url:
        yield f"{url}/services/T0/B0/{uuid.uuid4().hex}", posts


class Cluster:
    """A head with no GPU, and the nodes that are added to it."""

    def __init__(self, *, dashboard, autoscaling, cpus):
        self.folder = Path(tempfile.mkdtemp(dir=Path.home()))
        self.nodes = []
        port, dashboard_port = free_port(), free_port()
        self.address, self.dashboard = f"127.0.0.1:{port}", f"http://127.0.0.1:{dashboard_port}"
        self._head = [
            *("--head", f"--port={port}", f"--temp-dir={self.folder}", f"--num-cpus={cpus}"),
            *("--num-gpus=0", f"--include-dashboard={dashboard}"),
            *(f"--dashboard-port={dashboard_port}", f"--dashboard-agent-listen-port={free_port()}"),
            *("--object-store-memory=300000000", f"--ray-client-server-port={free_port()}"),
            *("--min-worker-port=0", "--max-worker-port=0"),
            # Each node's log monitor and metrics would take a tenth of a core from the tests.
            f"--include-log-monitor={dashboard}",
        ]
        # A dead node is missed within seconds.
        self._environment = {"RAY_health_check_period_ms": "1000"}
        if autoscaling:
            autoscaling["provider"]["gcs_address"] = self.address
            (self.folder / "autoscaling.json").write_text(json.dumps(autoscaling))
            self._head.append(f"--autoscaling-config={self.folder / 'autoscaling.json'}")
            self._environment |= {"RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
            self._environment["PYTHONPATH"] = str(Path(__file__).parents[2])

    def start_head(self):
        self._start([*RAY, "start", "--block", *self._head])

    def add_node(self, gpus, *, wait=True):
        script = Path(__file__).with_name("worker_node.py")
        self._start([sys.executable, script, self.address, gpus], wait=wait)

    def kill_node(self, node):
        self.nodes.remove(node)
        kill_with_children(node)

    def processes(self, word):
        """Those whose command line, where Ray names a worker's task or actor, holds `word`."""
        found = []
        for member in (it for node in self.nodes for it in node.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                if word in " ".join(member.cmdline()):
                    found.append(member)
        return found

    def _start(self, command, *, wait=True):
        log = self.folder / f"node-{uuid.uuid4().hex}.log"
        self.nodes.append(node := spawn(command, log, **self._environment))
        if wait:
            wait_until(
                lambda: "Ray runtime started" in log.read_text() or node.poll() is not None, "Ray"
            )
            assert node.poll() is None, log.read_text()


@contextmanager
def ray_cluster(*, workers=(), dashboard=False, autoscaling=None, cpus=2):
    """With a node for each number of logical GPUs in `workers`. RAY_ADDRESS points at it."""
    cluster = Cluster(dashboard=dashboard, autoscaling=autoscaling, cpus=cpus)
    try:
        cluster.start_head()
        for gpus in workers:
            cluster.add_node(gpus)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("RAY_ADDRESS", cluster.address)
            yield cluster
    finally:
        for node in cluster.nodes[::-1]:
            cluster.kill_node(node)


@contextmanager
def http_server(respond):
    """Serves `respond(request) -> (status, body[, headers])`. Gives the server's URL.

    A body that is a generator is sent as a stream of events.
    """

    class Handler(BaseHTTPRequestHandler):
        def serve(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, body, *headers = respond(self)
            if isinstance(body, Generator):
                pieces = (f"data: {json.dumps(event)}\n\n".encode() for event in body)
                common = {"Content-Type": "text/event-stream"}
            else:
                pieces = [body if isinstance(body, bytes) else json.dumps(body).encode()]
                common = {"Content-Type": "application/json", "Content-Length": len(pieces[0])}
            with suppress(ConnectionError):
                self.send_response(status)
                for name, value in {**common, **dict(*headers)}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                for piece in pieces if self.command != "HEAD" else ():
                    self.wfile.write(piece)

        do_DELETE = do_GET = do_HEAD = do_POST = do_PUT = serve  # noqa: N815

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


def chunk(content=None, finish=None, **fields):
    """One event of a streamed chat completion."""
    return {"choices": [{"delta": {"content": content, **fields}, "finish_reason": finish}]}


def is_preflight(request):
    return b"Reply with the word OK" in request.body
