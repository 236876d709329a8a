"""How long a report of 6 models on 18 whole benchmarks takes to build, and to open in Chromium.

Usage: python -m perf.report FOLDER [DATA]

The data is real and the replies are made up. Sets that anyone can download stand in for those
under an agreement, and are larger. The run is kept in FOLDER.
"""

import shutil
import subprocess
import sys
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from perf.stores import guesser, job_of, scripted_run
from ray_eval.core.cell import Cell

BENCHMARKS = [
    *("aqua", "multiarith", "gsm8k", "mmlu_redux", "gaokao", "olympiadbench_en", "mgsm", "coft"),
    *("xquad_vi", "vihos", "ud_vtb_pos"),
    {"name": "gsm8k", "split": "train"},
    {"name": "vihos", "split": "dev"},
]
SKILLS = {"base": 0.7, "sft": 0.72, "dpo": 0.72, "int4": 0.69, "distilled": 0.66, "merged": 0.7}
_PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


def skill(cell: Cell) -> float:
    return SKILLS[cell.name.model]


def main(folder: str, data: str | None = None) -> None:
    run = Path(folder).absolute() / "runs/report"
    if not (run / "metrics.json").exists():
        job = job_of(list(SKILLS), [{"benchmarks": BENCHMARKS}]) | {"judge": "none"}
        scripted_run(job, guesser(skill), folder, run.name, data=data)
    for _ in range(3):
        started = time.perf_counter()
        subprocess.run([sys.executable, "-m", "ray_eval", "report", run], check=True)
        built, file = time.perf_counter() - started, run / "report.html"
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page()
            started = time.perf_counter()
            page.goto(file.as_uri())
            page.wait_for_selector(".card")
            page.evaluate(_PAINTED)
            opened = time.perf_counter() - started
            kept = page.locator("#samples > .note").inner_text()
        print(f"{file.stat().st_size / 1e6:.1f} MB: built in {built:.1f} s, open in {opened:.1f} s")
    print(kept)


if __name__ == "__main__":
    main(*sys.argv[1:])
