"""Sets up `.venv` with the tested versions, then runs the demo, the tests or the linters.

Usage: python3 scripts/dev.py demo | test [PYTEST ARGUMENTS] | test-all [PYTEST ARGUMENTS] | lint
"""

import hashlib
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
CONSTRAINTS = ROOT / "constraints.txt"
TORCH_CPU_INDEX = "https://download.pytorch.org/whl/cpu"


def main(command: str = "", *arguments: str) -> int:
    if sys.version_info < (3, 11):  # noqa: UP036
        return fail("ray_eval needs Python 3.11 or newer. Try: make PYTHON=python3.11 ...")
    if command not in ("demo", "test", "test-all", "lint"):
        return fail(__doc__)
    # Compiling every installed module takes minutes. The tests compile the few that they import.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    extras = "coft,cpu,lm-eval,mlflow,openai,wandb,dev"
    wanted = ("cpu",) if command == "demo" else (extras, "--no-compile")
    if not install(*wanted):
        return fail("The install failed: see pip's message above.")
    if command == "demo":
        return run("ray-eval", "run", "jobs/demo.yaml", *arguments)
    if command == "test":
        return run("pytest", *arguments)
    if command == "test-all":
        return run("pytest", "--all", *arguments)
    checks = ("ruff check .", "ruff format --check .", "mypy", "lint-imports --no-logo")
    return max(run(*check.split()) for check in checks)


def install(extras: str, *options: str) -> bool:
    recipe = (ROOT / "pyproject.toml").read_bytes() + CONSTRAINTS.read_bytes() + extras.encode()
    stamp = VENV / f"installed-{hashlib.sha256(recipe).hexdigest()[:16]}"
    if stamp.exists():
        return True
    print(f"Installing into {VENV}, which takes a few minutes the first time.", flush=True)
    if not (VENV / "bin/pip").exists():
        venv.create(VENV, with_pip=True, symlinks=True)
    if sys.platform == "linux" and not shutil.which("nvidia-smi"):
        install_cpu_torch(*options)
    if pip(*options, "--editable", f".[{extras}]"):
        return False
    stamp.touch()
    return True


def install_cpu_torch(*options: str) -> None:
    """On Linux, PyPI's torch brings gigabytes of CUDA libraries that only a GPU can use."""
    pin = next(line for line in CONSTRAINTS.read_text().splitlines() if line.startswith("torch=="))
    for source in ([], ["--index-url", TORCH_CPU_INDEX, "--retries", "1", "--timeout", "15"]):
        if pip(*options, "--no-deps", *source, f"{pin}+cpu", errors=subprocess.DEVNULL) == 0:
            return
    print("No CPU build of torch can be reached. Taking the default, which is larger.", flush=True)


def pip(*arguments: str, errors: int | None = None) -> int:
    return run("pip", "install", "--quiet", "-c", str(CONSTRAINTS), *arguments, errors=errors)


def run(program: str, *arguments: str, errors: int | None = None) -> int:
    path = f"{VENV / 'bin'}{os.pathsep}{os.environ.get('PATH', '')}"
    environment = {"RAY_USAGE_STATS_ENABLED": "0", **os.environ, "PATH": path}
    command = [str(VENV / "bin" / program), *arguments]
    return subprocess.run(command, cwd=ROOT, env=environment, stderr=errors).returncode


def fail(message: str | None) -> int:
    print(message, file=sys.stderr)
    return 2


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
