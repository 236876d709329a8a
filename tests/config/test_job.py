import pytest

from ray_eval import InputError
from ray_eval.config.job import Job
from ray_eval.config.reading import read_job
from tests.support.jobs import ROOT

JOB = """\
models:
  - name: qwen2.5
    model: org/model
    engine_args: &shared {max_model_len: 4096}
  - {model: org/other, engine_args: *shared}
tasks:
  - benchmarks: [gsm8k]
    methods: [cot, {name: direct}]
"""


@pytest.fixture
def read(tmp_path):
    def read(text=JOB, *overrides, encoding="utf-8", **options):
        (tmp_path / "nightly.yaml").write_text(text, encoding=encoding)
        return read_job(tmp_path / "nightly.yaml", overrides, **options)

    return read


def test_defaults(read):
    job = read()
    assert (job.name, job.store) == ("nightly", "results")
    assert [model.label for model in job.models] == ["qwen2.5", "other"]
    assert [method.name for method in job.tasks[0].methods] == ["cot", "direct"]
    assert Job.model_validate(job.to_dict()) == job


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(read, encoding):
    assert read(JOB.replace("\n", "\r\n"), encoding=encoding) == read()


def test_overrides_reach_one_model_by_name_or_index(read):
    job = read(
        JOB,
        "models.qwen2.5.engine_args.max_model_len=512",
        "models.1.replicas=2",
        'sampling.stop=["\\n\\n", END]',
    )
    assert [model.engine_args["max_model_len"] for model in job.models] == [512, 4096]
    assert (job.models[1].replicas, job.sampling.stop) == (2, ("\n\n", "END"))


def test_an_override_is_not_cut_at_a_comment_sign(read):
    assert read(JOB, "sampling.stop=####").sampling.stop == ("####",)


def test_names_stay_text_and_settings_get_their_types(read):
    model = read(
        JOB,
        "models.0={name: 007, model: no, revision: 1.10, "
        "engine_args: {a: 1e-5, b: 0.90, c: true, d: '8', e: null}}",
    ).models[0]
    assert (model.name, model.model, model.revision) == ("007", "no", "1.10")
    assert model.engine_args == {"a": 1e-5, "b": 0.9, "c": True, "d": "8", "e": None}


def test_variables_are_expanded_as_values_never_as_yaml(read, monkeypatch):
    monkeypatch.setenv("SIZE", "2")
    monkeypatch.setenv("PLACE", "a: [b]")
    job = read(JOB, "store=/${PLACE}/x", "models.0.engine_args.size=${SIZE}")
    assert (job.store, job.models[0].engine_args["size"]) == ("/a: [b]/x", 2)


def test_an_overridden_key_needs_no_variable(read):
    assert read(JOB + "store: s3://${UNSET_BUCKET}", store="here").store == "here"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("modles=x", "unknown key 'modles'. Did you mean 'models'"),
        ("models.0.replica=2", "models.0: unknown key 'replica'. Did you mean 'replicas'"),
        ("sampling.temprature=1", "sampling: unknown key 'temprature'. Did you mean 'temperature'"),
        ("tasks.0.benchmarks=[gsm8]", "unknown benchmark 'gsm8'. Did you mean 'gsm8k'"),
        ("tasks.0.methods=[CoT]", "unknown method 'CoT'. Did you mean 'cot'"),
        ("tasks.0.methods=[{name: cot, steps: 1}]", "unknown cot option 'steps'"),
        ("models.0.engine=vlm", "unknown engine 'vlm'. Did you mean 'vllm'"),
        ("models.0.replicas=0", "models.0.replicas: should be greater than 0, not '0'"),
        ("models.0.base_url=http://localhost", "Add `engine: openai`"),
        ("models.1.name=qwen2.5", "two models are named 'qwen2.5'"),
        ("models.2.name=x", "unknown entry '2'"),
        ("models=[]", "a job needs a model"),
        ("tasks=", "tasks is missing"),
        ("store=${UNSET_BUCKET}", r"\$\{UNSET_BUCKET\}, which is not set"),
        ("limit", "is not an override"),
    ],
)
def test_a_mistake_is_named(read, override, message):
    with pytest.raises(InputError, match=message):
        read(JOB, override)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (JOB + "models: []", "line 9: 'models' is given twice"),
        (JOB + "\tname: x", "line 9: found character"),
        ("", "is not a job"),
        ("name: !!python/name:os.system", "could not determine a constructor"),
    ],
)
def test_bad_yaml_is_named(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize("path", sorted(ROOT.glob("jobs/*.yaml")), ids=lambda path: path.name)
def test_example_jobs_are_valid(path, monkeypatch):
    monkeypatch.setenv("EVAL_BUCKET", "evals")
    job = read_job(path)
    assert job.name == path.stem
    # As `rescore` reads it back from run.json.
    assert read_job(job.to_dict()) == job
