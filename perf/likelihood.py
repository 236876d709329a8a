"""`loglikelihood` against lm-evaluation-harness, on the same model, questions and prompts.

python -m perf.likelihood --data MIRROR [--model M] [--engine E] [--limit N]
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import ray_eval
from ray_eval.benchmarks import BENCHMARKS
from ray_eval.core.sample import unlabelled
from ray_eval.data.load import first, load

Row = dict[str, Any]
# By metric, and then each option's log-likelihood.
Outcome = tuple[dict[str, float], list[float]]

_VLLM_ON_CPU = {"dtype": "float32", "enforce_eager": True, "max_model_len": 1024}


def ours(file: Path, rows: list[Row], model: str, engine: str) -> Outcome:
    quiz = {"name": "quiz", "path": file, "prompt": "{{ question }}", "gold": "answer"}
    quiz["scorer"] = {"name": "choice", "gold_is": "index_from_0"}
    methods = [{"name": "loglikelihood", "per_character": it} for it in (False, True)]
    args = _VLLM_ON_CPU if engine == "vllm" else {}
    job = {
        "models": [{"model": model, "engine": engine, "engine_args": args}],
        "tasks": [{"benchmarks": [quiz], "methods": methods}],
    }
    results = ray_eval.run(job, store=file.parent / "store", quiet=True)
    samples = pd.read_parquet(f"{results.run}/samples").query("method == 'loglikelihood'")
    found = [
        sum(logprob for *_, logprob in json.loads(calls[at]["reply"]["text"]))
        for calls, finals in zip(samples.calls, samples.finals, strict=True)
        for at in finals
    ]
    assert list(samples.question) == [row["question"] for row in rows]
    values = (result.value or 0 for result in results.results)
    return dict(zip(("acc", "acc_norm"), values, strict=True)), found


def theirs(file: Path, model: str) -> Outcome:
    import lm_eval

    task = {
        "task": "quiz",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(file)}},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "Question: {{question}}\nAnswer:",
        "doc_to_choice": "choices",
        "doc_to_target": "answer",
        "metric_list": [{"metric": "acc"}, {"metric": "acc_norm"}],
    }
    arguments = {"pretrained": model, "dtype": "float32"}
    found = lm_eval.simple_evaluate("hf", arguments, tasks=[task], device="cpu", log_samples=True)
    samples = sorted(found["samples"]["quiz"], key=lambda sample: sample["doc_id"])
    metrics = {name: 100 * found["results"]["quiz"][f"{name},none"] for name in ("acc", "acc_norm")}
    return metrics, [logprob for sample in samples for logprob, _ in sample["filtered_resps"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--engine", action="append", help="may be repeated")
    parser.add_argument("--limit", type=int, default=100)
    options = parser.parse_args()
    rows = [
        {
            "question": it.problem.question,
            "choices": it.problem.options,
            "answer": unlabelled(it.gold)[0],
        }
        for it in first(load(BENCHMARKS["mmlu_redux"], None, options.data).samples, options.limit)
    ]
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "quiz.jsonl"
        file.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        expected, reference = theirs(file, options.model)
        print(f"lm-eval: {expected}")
        for engine in options.engine or ["transformers"]:
            metrics, found = ours(file, rows, options.model, engine)
            gap = np.abs(np.subtract(found, reference)).max()
            print(f"{engine}: {metrics}; {len(found)} log-likelihoods, at most {gap:.1e} apart")


if __name__ == "__main__":
    main()
