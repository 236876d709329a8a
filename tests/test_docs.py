"""Follows the README and each page of the docs as a reader would, block by block.

| A block | Is |
|---|---|
| whose first line is a comment such as `# job.yaml` | written to that file |
| `csv` | written to the last `name.csv` in the prose above it |
| `sh`, `cron` | run, unless NOT_RUN has it; and must exit 0, or as its comment says: `# exits 2` |
| `python` | executed, with the names that the page's earlier blocks made |
| `yaml` | completed to a job, and run |
| `json` | held to the shape of the last command's `--json`, or else of `metrics.json` |
| of no language | output or a diagram |

Each page starts in an empty folder with `jobs/`, the README's files and what it names of BROUGHT.
The pages share the bucket, as a reader's runs would. test_package.py follows the tutorial.
"""

import io
import json
import os
import re
import runpy
import shlex
import shutil
import sys
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from textwrap import indent

import pytest
import typer
import yaml

from ray_eval.cli.commands import app
from ray_eval.config.job import TaskSpec
from tests.support import manual, stand_ins
from tests.support.jobs import ROOT, stored_json
from tests.support.manual import PAGES, TUTORIAL
from tests.support.servers import BUCKET, webhook
from tests.support.vlue import write

# By how they begin.
NOT_RUN = {
    "make ": "installs; and `make test` is what runs this",
    "pip install ": "needs a package index",
    "python -m spacy download ": "needs GitHub",
    "aws ": "needs AWS",
    "docker build ": "needs a Docker engine",
    "sbatch ": "needs Slurm; test_cluster_files.py runs the script",
    "ray up ": "needs AWS",
    "ray dashboard ": "needs AWS",
    "kubectl ": "needs Kubernetes",
    "ray-eval submit ": "needs a cluster; test_submit.py runs it",
    "ray job submit ": "test_submit.py runs it, with real vLLM",
    "python -m perf.race": "a measurement, which test_perf.py runs at a tiny size",
    "python -m perf.gpu": "needs a GPU; test_perf.py runs it shrunk",
    "python3 scripts/dev.py test-all ": "is test_faults.py, for an hour",
    "0 2 * * * ": "needs cron; test_submit.py submits this job, for three nights",
}

README = ROOT / "README.md"
PARSERS = {"yaml": yaml.safe_load, "toml": tomllib.loads, "json": json.loads}
PARSERS["python"] = lambda text: compile(text, "the block", "exec")


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@dataclass
class Reader:
    page: Path
    patch: pytest.MonkeyPatch
    capture: pytest.CaptureFixture
    variables: dict = field(default_factory=dict)
    names: dict = field(default_factory=lambda: {"__name__": "__main__"})
    # The jobs that the page has written and no command has named since.
    unused: set = field(default_factory=set)
    printed_json: str = ""


@pytest.fixture(scope="module")
def mirror(real_data, tmp_path_factory):
    return stand_ins.small_mirror(real_data, tmp_path_factory.mktemp("mirror"))


@pytest.fixture(scope="module")
def slack():
    with webhook() as (url, _):
        yield url


@pytest.fixture
def reader(page, real_data, mirror, nlp, s3, slack, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(shutil.copytree(ROOT / "jobs", tmp_path / "home/jobs").parent)
    monkeypatch.setenv("RAY_EVAL_DATA", str(mirror))
    monkeypatch.setenv("EVAL_BUCKET", BUCKET)
    monkeypatch.setenv("MLFLOW_SERVER", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.setenv("SLACK_WEBHOOK", slack)
    stand_ins.simulate_models(monkeypatch)
    stand_ins.run_locally(monkeypatch)
    stand_ins.stay_offline(monkeypatch, real_data, tmp_path)
    if page != README:
        for block in (it for it in manual.blocks(README) if it.file):
            write(Path(block.file), block.text)
    text = "".join(block.text for block in manual.blocks(page))
    for name, make in stand_ins.BROUGHT.items():
        # The README's reader has no runs yet.
        if name in text and not (page == README and name.startswith("s3://")):
            make(name)
    return Reader(page, monkeypatch, capfd)


@each([page for page in PAGES if manual.blocks(page) and page != TUTORIAL])
def test_every_block_works(page, reader):
    for block in manual.blocks(page):
        try:
            follow = save if block.file else KINDS.get(block.kind)
            assert follow, f"no test knows what to do with a block of {block.kind!r} and no name"
            follow(reader, block)
        except Exception as error:
            error.add_note(f"in the block at {page.relative_to(ROOT)}:{block.line}")
            raise
    for file in sorted(reader.unused):
        ray_eval(reader, ["run", file])


def save(reader, block):
    content = PARSERS.get(block.kind, str)(block.text)
    write(Path(block.file), block.text)
    if block.kind == "yaml" and "tasks" in content and "scorer" not in content:
        reader.unused.add(block.file)


def shell(reader, block):
    for line in manual.lines(block.text):
        exits = re.search(r"\s#.*\bexits (\d)", line.text)
        for words in manual.commands(line.text, os.environ | reader.variables):
            if excuse(words):
                named = [it for it in words if re.fullmatch(r"[\w./-]+\.(?:py|yaml)", it)]
                assert [it for it in named if not (Path(it).exists() or (ROOT / it).exists())] == []
                # Its schedule stands for all of the line.
                if block.kind == "cron":
                    break
            else:
                output = execute(reader, words, int(exits[1]) if exits else 0)
                # Where a highlighter puts its marks depends on its model.
                assert line.output.replace("**", "") in output.replace("**", "")


def excuse(words):
    command = " ".join(words[1:] if "=" in words[0] else words)
    return next((start for start in NOT_RUN if command.startswith(start)), None)


def execute(reader, words, code, stdin=""):
    """Gives its standard output."""
    match words:
        case [setting] if "=" in setting:
            reader.variables.update([setting.split("=", 1)])
        case ["export", setting]:
            reader.patch.setenv(*setting.split("=", 1))
        case ["echo", text, "|", *rest]:
            return execute(reader, rest, code, f"{text}\n")
        case ["ray-eval", *arguments] | ["python", "-m", "ray_eval", *arguments]:
            return ray_eval(reader, arguments, code, stdin)
        case ["python", script] if Path(script).is_file():
            return in_python(reader, lambda: runpy.run_path(script, run_name="__main__"))
        case _:
            raise AssertionError(f"`{shlex.join(words)}` is neither run nor in NOT_RUN")
    return ""


def ray_eval(reader, arguments, code=0, stdin=""):
    """In this process, where the stand-ins are."""
    reader.unused -= set(arguments)
    reader.capture.readouterr()
    with reader.patch.context() as patch:
        patch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        with pytest.raises(SystemExit) as ending:
            app(arguments, prog_name="ray-eval")
    sys.stdout.flush()
    out, err = reader.capture.readouterr()
    assert ending.value.code == code, f"ray-eval {shlex.join(arguments)}\n{out}{err}"
    reader.printed_json = out if "--json" in arguments else ""
    return out


def python(reader, block):
    reader.unused = {file for file in reader.unused if file not in block.text}
    # The blank lines make a traceback name the page's own line.
    code = compile("\n" * block.line + block.text, reader.page, "exec")
    in_python(reader, lambda: exec(code, reader.names))


def in_python(reader, call):
    reader.capture.readouterr()
    with reader.patch.context() as patch:
        patch.syspath_prepend(Path.cwd())
        call()
    return reader.capture.readouterr().out


def job(reader, block):
    """It is completed as text, so that ray_eval reads the very characters that the page has."""
    text, given = block.text, yaml.safe_load(block.text)
    # A judge is looked at only if a benchmark needs one.
    benchmarks = f"benchmarks: [{'olympiadbench_en' if 'judge' in given else 'gsm8k'}]\n"
    if isinstance(given, list):
        text = f"tasks:\n{text}"
    elif given.keys() <= TaskSpec.model_fields.keys():
        text = "tasks:\n-\n" + indent(text + benchmarks * ("benchmarks" not in given), "  ")
    elif "tasks" not in given:
        text += f"tasks:\n- {benchmarks}"
    if "models" not in given:
        text += "models: [base, tuned]\n" if "gate" in given else "models: [base]\n"
    ray_eval(reader, ["run", str(write(Path(f"line-{block.line}.yaml"), text))])


def shape(reader, block):
    if reader.printed_json:
        real = json.loads(reader.printed_json)
    else:
        real = stored_json(stand_ins.nightly_run("shapes", f"line-{block.line}"), "metrics.json")
    assert_alike(json.loads(block.text), real, set(manual.code_spans(reader.page)))


def assert_alike(shown, real, in_prose):
    """A key may be left out if the page's prose names it."""
    assert type(shown) is type(real) or None in (shown, real), f"{shown!r} is really {real!r}"
    if isinstance(shown, dict) and real is not None:
        assert shown.keys() - real.keys() == set()
        assert real.keys() - shown.keys() - in_prose == set()
        for key in shown:
            assert_alike(shown[key], real[key], in_prose)
    elif isinstance(shown, list) and real:
        for entry in shown:
            assert_alike(entry, real[0], in_prose)


def plain(reader, block):
    assert not re.search(r"(?m)^(?:\$|ray-eval|python3?) ", block.text), "mark commands as `sh`"


KINDS = {"sh": shell, "cron": shell, "python": python, "yaml": job, "json": shape, "": plain}


def test_whatever_is_excused_is_in_the_manual():
    text = "\n".join(block.text for page in PAGES for block in manual.blocks(page))
    assert [start for start in NOT_RUN if start not in text] == []


def test_the_commands_in_the_prose_and_their_options_exist():
    spans = [it for page in PAGES for it in manual.code_spans(page) if it.startswith("ray-eval ")]
    assert spans
    for span in spans:
        command, words = typer.main.get_command(app), span.split()[1:]
        while words and hasattr(command, "commands") and not words[0].startswith("-"):
            assert words[0] in command.commands, span
            command = command.commands[words.pop(0)]
        known = {"--help", *(name for option in command.params for name in option.opts)}
        assert set(re.findall(r"--[\w-]+", span)) <= known, span


def test_every_link_leads_somewhere():
    def leads_somewhere(page, link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in manual.anchors(target))

    links = [(page, link) for page in PAGES for link in manual.relative_links(page)]
    assert links
    assert [(page.name, link) for page, link in links if not leads_somewhere(page, link)] == []
