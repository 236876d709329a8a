"""How long a small job takes on Ray and with `--local`, start-up and the report included.

Usage: python -m perf.small_job [ROWS]

The model is an endpoint on loopback that answers at once. Ray's runs start a cluster of their own,
unless RAY_ADDRESS names one.
"""

import json
import subprocess
import sys
import tempfile
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median

from perf.workload import sums
from ray_eval.core.processes import in_background

_RUNS = 5
_CHOICE = {"message": {"role": "assistant", "content": "Final Answer: 7"}, "finish_reason": "stop"}


class Endpoint(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [_CHOICE]}).encode())

    def log_message(self, *_: object) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128


def seconds_of(port: int, rows: int, *flags: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "ray_eval", "run", *flags, "--benchmarks", "gsm8k"]
        command += ["--model", "m", "--engine", "openai", "--store", folder]
        command += ["--data", str(sums(Path(folder, "sums.jsonl"), rows))]
        command.append(f"models.0.base_url=http://127.0.0.1:{port}/v1")
        began = time.monotonic()
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        return time.monotonic() - began


def main(rows: int = 200) -> None:
    with Server(("127.0.0.1", 0), Endpoint) as server:
        in_background(server.serve_forever)
        port = server.server_port
        pairs = [(seconds_of(port, rows), seconds_of(port, rows, "--local")) for _ in range(_RUNS)]
    on_ray, local = zip(*pairs, strict=True)
    for name, times in (("Ray", on_ray), ("--local", local)):
        print(f"{name}: {median(times):.1f} s ({min(times):.1f} to {max(times):.1f})")
    print(f"--local takes {median(local) / median(on_ray):.2f} of Ray's time")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
