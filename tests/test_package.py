"""The wheel, installed in a folder outside the checkout."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import manual
from tests.support.jobs import ROOT

pytestmark = pytest.mark.heavy


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Its dependencies are those of this Python."""
    site = tmp_path / "site"
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=ROOT,
        check=True,
    )
    [wheel] = tmp_path.glob("*.whl")
    install = ["install", "--quiet", "--no-deps", "--no-index", "--target", site, wheel]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(site))
    monkeypatch.setenv("RAY_ADDRESS", "local")
    monkeypatch.setenv("PATH", f"{site}/bin:{Path(sys.executable).parent}", prepend=os.pathsep)
    return site


def test_a_wheel_runs_outside_the_checkout_on_a_ray_of_its_own(site):
    # Shows that the run reads the installed copy, and not the checkout.
    data = site / "ray_eval/benchmarks/demo.jsonl"
    data.write_text(data.read_text().replace("ducks", "geese"))
    command = ["ray-eval", "run", ROOT / "jobs/simulated.yaml"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "custom_data: the data differs" in done.stdout


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_the_tutorial_works_with_real_models(site, hub_model):
    install, *blocks = manual.blocks(manual.TUTORIAL)
    assert f"'./{next(Path().glob('*.whl'))}[cpu]'" in install.text
    output = ""
    for block in blocks:
        if block.file:
            Path(block.file).write_text(block.text)
        elif not block.kind:
            assert [it for it in block.text.splitlines() if it not in output] == []
        for line in manual.lines(block.text) if block.kind == "sh" else ():
            done = subprocess.run(["bash", "-c", line.text], capture_output=True, text=True)
            exits = re.search(r"# exits (\d)", line.text)
            assert done.returncode == (int(exits[1]) if exits else 0), done.stdout + done.stderr
            output += done.stdout
    assert "gate: pass (exit 0)" in output
    assert Path("report.html").exists()
