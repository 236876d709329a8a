import os
import subprocess
import sys

import pytest

from tests.support.jobs import ROOT

pytestmark = pytest.mark.heavy


def test_a_wheel_runs_outside_the_checkout_on_a_ray_of_its_own(tmp_path):
    site = tmp_path / "site"
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=ROOT,
        check=True,
    )
    [wheel] = tmp_path.glob("*.whl")
    install = ["install", "--quiet", "--no-deps", "--no-index", "--target", site, wheel]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    # Shows that the run reads the installed copy, and not the checkout.
    data = site / "ray_eval/benchmarks/demo.jsonl"
    data.write_text(data.read_text().replace("ducks", "geese"))

    done = subprocess.run(
        [site / "bin/ray-eval", "run", ROOT / "jobs/simulated.yaml"],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(site), "RAY_ADDRESS": "local"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("simulated, demo, custom_data") == 4
