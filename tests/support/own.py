"""Users' own benchmarks, loaded and graded without a cluster."""

import ray_eval
from ray_eval.config.reading import read_job
from ray_eval.core.generation import Reply
from ray_eval.methods.running import first_prompts
from ray_eval.plan.tasks import load_tasks
from ray_eval.scorers.grading import grade
from tests.support.jobs import job, write_json_lines

MINE = {"name": "mine", "prompt": "{{ question }}", "gold": "answer", "scorer": "exact"}


def definition(folder, data, **keys):
    """`data` is a file, the text of one, or rows."""
    if isinstance(data, str):
        (folder / "mine.csv").write_text(data, newline="")
        data = folder / "mine.csv"
    elif isinstance(data, list):
        data = write_json_lines(folder / "mine.jsonl", data)
    return MINE | {"path": str(data), **keys}


def task_of(benchmark, method=(), task=None, **keys):
    spec = job(benchmarks=[benchmark], methods=[method] if method else [], **keys)
    spec["tasks"][0] |= task or {}
    [found] = load_tasks(read_job(spec), None, None)
    return found


def golds(task):
    return [sample.gold for sample in task.view.samples]


def prompts(task):
    found = first_prompts(task.method, [sample.problem for sample in task.view.samples])
    return [[message.content for message in prompt] for prompt in found]


def graded(task, *replies, row=0):
    finals = [Reply(text, "stop") for text in replies]
    return grade(task.benchmark, task.view.samples[row], finals, task.method)


def values(results):
    assert isinstance(results, ray_eval.Results)
    return {it.metric: it.value for it in results.results if it.subset == "all"}
