"""How long `ray-eval score` takes on all of HumanEval's reference solutions, start-up included.

Usage: python -m perf.sandbox [DATA]
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from ray_eval.benchmarks.humaneval import HUMANEVAL
from ray_eval.data.load import load


def main(data: str | None = None) -> None:
    samples = load(HUMANEVAL, None, data).samples
    rows = ({"id": it.id, "output": HUMANEVAL.scorer.format_gold(it)} for it in samples)
    with TemporaryDirectory() as folder:
        (file := Path(folder, "replies.jsonl")).write_text("\n".join(map(json.dumps, rows)))
        command = [sys.executable, "-m", "ray_eval", "score", "humaneval", str(file), "--json"]
        command += ["--data", data] if data else []
        for _ in range(3):
            started = time.perf_counter()
            printed = subprocess.run(command, check=True, capture_output=True).stdout
            seconds, [result] = time.perf_counter() - started, json.loads(printed)["results"]
            scored = f"{result['n']} programs, pass@1 {result['value']:g}"
            print(f"{seconds:.1f} s on {os.cpu_count()} cores: {scored}")


if __name__ == "__main__":
    main(*sys.argv[1:])
