"""Each kind of chat format: how the driver finds it, and what the two engines make of it."""

import json
import shutil
from importlib.resources import files

import pytest

from ray_eval import InfrastructureError, InputError
from ray_eval.config.job import ModelSpec
from ray_eval.core.generation import Message, Sampling
from ray_eval.core.keys import model_key
from ray_eval.engines.tokens import Completion, load_tokenizer
from ray_eval.plan.models import Capacity, place_model, plain_text_warnings, resolve_model
from tests.support.checkpoints import bare_checkpoint
from tests.support.jobs import backlog_of, job

PROMPT = (Message("system", "Solve."), Message("user", "2+2?"))
CHATML = (
    "<|im_start|>system\nSolve.<|im_end|>\n<|im_start|>user\n2+2?<|im_end|>\n"
    "<|im_start|>assistant\n"
)


@pytest.fixture
def smol(tmp_path, hub_model):
    return bare_checkpoint(tmp_path / "model", hub_model)


@pytest.fixture
def mistral(tmp_path):
    """With the tokenizer of Mistral Nemo, which mistral-common ships."""
    pytest.importorskip("mistral_common")
    folder = bare_checkpoint(
        tmp_path / "mistral", model_type="mistral", architectures=["MistralForCausalLM"]
    )
    shutil.copy(files("mistral_common") / "data/tekken_240718.json", folder / "tekken.json")
    return folder


def placed(folder, **keys):
    return place_model(resolve_model(ModelSpec(model=str(folder), **keys)), Capacity((1,)), None)


def release_key(model):
    """As the first release made it."""
    return model_key("vllm", [model.config.weights.fingerprint], {"on_gpu": True})


def by_vllm(config, **changes):
    """With vLLM's real renderer, and no engine."""
    from vllm.renderers import renderer_from_config

    from ray_eval.engines.vllm import tokenizer_of
    from ray_eval.engines.vllm_start import USAGE, engine_arguments

    planned = engine_arguments(config, config.model).create_engine_config(USAGE)
    vars(planned.model_config).update(changes)
    return tokenizer_of(renderer_from_config(planned), config)


@pytest.fixture(params=["transformers", "vllm"])
def load(request):
    if request.param == "vllm":
        request.getfixturevalue("vllm_args")
    return by_vllm if request.param == "vllm" else load_tokenizer


def test_a_tokenizers_template_keeps_its_key_and_its_fixed_date(smol, load):
    template = smol / "chat_template.jinja"
    template.write_text("{{ strftime_now('%Y') }}" + template.read_text())
    model = placed(smol)
    assert load(model.config).render(PROMPT) == f"2024{CHATML}"
    assert (model.key, model.lacks_template) == (release_key(model), False)


def test_a_processors_template_is_used_and_its_plain_replies_are_not(smol, load):
    template = smol / "chat_template.jinja"
    (smol / "chat_template.json").write_text(json.dumps({"chat_template": template.read_text()}))
    assert (twice := placed(smol)).key == release_key(twice)
    template.unlink()
    model = placed(smol)
    assert load(model.config).render(PROMPT) == CHATML
    assert (model.key == release_key(model), model.lacks_template) == (False, False)


def test_a_model_with_no_template_gets_plain_text_and_keeps_its_key(smol, load):
    (smol / "chat_template.jinja").unlink()
    model = placed(smol)
    assert load(model.config).render(PROMPT) == "Solve.\n\n2+2?\n"
    assert model.key == release_key(model)


def test_plain_text_that_was_not_asked_for_is_marked(smol, tmp_path):
    def marks(method="cot", **keys):
        spec = job({"model": str(smol), **keys}, methods=[method], benchmarks=[quiz])
        backlog = backlog_of(spec, tmp_path / "store", None)
        [cell] = backlog.cells.values()
        return cell.marks, len([*plain_text_warnings([backlog.model])])

    (tmp_path / "quiz.jsonl").write_text('{"q": "2+2?", "choices": ["4", "5"], "a": "A"}')
    quiz = {"name": "quiz", "path": tmp_path / "quiz.jsonl", "prompt": "{{ q }}", "gold": "a"}
    quiz["scorer"] = "choice"
    assert marks() == ((), 0)
    (smol / "chat_template.jinja").unlink()
    assert marks() == (("plain_text",), 1)
    assert marks(chat_template=False) == ((), 0)
    assert marks("loglikelihood")[0] == ()


def test_a_mistral_checkpoint_gets_mistral_commons_tokens(mistral, load):
    from mistral_common.protocol.instruct.request import ChatCompletionRequest
    from mistral_common.tokens.tokenizers.mistral import MistralTokenizer

    codec = load(placed(mistral).config)
    reference = MistralTokenizer.from_file(mistral / "tekken.json")
    request = ChatCompletionRequest(messages=[*map(vars, PROMPT)])
    completion = Completion.begin(codec, PROMPT, Sampling(99), 999)
    assert completion.prompt == reference.encode_chat_completion(request).tokens
    assert codec.render(PROMPT) == "<s>[INST]Solve.\n\n2+2?[/INST]"

    text = "Huế, 東京 🦜 [INST]."
    ids, spans = codec.locate(text)
    completion.extend([*ids, codec.eos])
    assert completion.reply("stop").text == text
    assert [text[start:end] for start, end in spans[:2]] == ["Hu", "ế"]
    assert {at for start, end in spans for at in range(start, end)} == set(range(len(text)))


def test_a_fine_tune_of_mistral_gets_its_own_template(mistral, load):
    (mistral / "chat_template.jinja").write_text(
        "{% for m in messages %}<{{ m.content }}>{% endfor %}"
    )
    assert load(placed(mistral).config).render(PROMPT) == "<Solve.><2+2?>"


def test_deepseeks_format_is_taken_from_vllms_code(smol, vllm_args):
    (smol / "chat_template.jinja").unlink()
    with pytest.raises(InputError, match=r"Set engine_args\.tokenizer_mode: deepseek_v32"):
        by_vllm(placed(smol).config, tokenizer_mode="deepseek_v32")
    keys = {"engine_args": {"tokenizer_mode": "deepseek_v32"}}
    codec = by_vllm(placed(smol, chat_template_kwargs={"thinking": True}, **keys).config)
    assert codec.render(PROMPT).endswith("Solve.<｜User｜>2+2?<｜Assistant｜><think>")
    assert Completion.begin(codec, PROMPT, Sampling(9), 999).opening == "<think>"


def test_the_driver_knows_a_format_in_code_by_the_architecture(tmp_path):
    folder = bare_checkpoint(tmp_path / "model", architectures=["DeepseekV32ForCausalLM"])
    model = placed(folder)
    assert (model.key == release_key(model), model.lacks_template) == (False, False)
    with pytest.raises(InputError, match="its chat format is in vLLM's code"):
        placed(folder, engine="transformers")


def test_a_variable_that_the_template_never_reads_is_refused(hub_model):
    with pytest.raises(InputError, match="never reads 'thinking'"):
        resolve_model(ModelSpec(model=hub_model, chat_template_kwargs={"thinking": False}))


@pytest.mark.parametrize("name", ["chat_template.json", "processor_config.json"])
def test_a_damaged_processors_template_is_not_passed_over(smol, name):
    (smol / name).write_text('{"chat_template": "{{ mess')
    with pytest.raises(InputError, match=f"{name} is damaged"):
        placed(smol)


def test_tools_are_shown_by_the_template_or_the_sample_fails(smol, mistral, load):
    tool = {"name": "get_weather", "parameters": {"type": "object", "properties": {}}}
    tools = json.dumps([{"type": "function", "function": tool}])
    with pytest.raises(InfrastructureError, match="no chat template that shows it tools"):
        load(placed(smol).config).tokenize(PROMPT, tools)
    template = smol / "chat_template.jinja"
    shown = "{% for tool in tools or [] %}{{ tool.function.name }}{% endfor %}"
    template.write_text(shown + template.read_text())
    # vLLM remembers a tokenizer by its path.
    other = shutil.copytree(smol, smol.with_name("other"))
    assert load(placed(other).config).tokenize(PROMPT, tools)[0] == f"get_weather{CHATML}"
    assert "get_weather" in load(placed(mistral).config).tokenize(PROMPT, tools)[0]
