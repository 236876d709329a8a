"""Where a checkpoint's chat format is, found from its files with no library of models.

The driver needs this for keys and marks, and may have neither transformers nor vLLM.
"""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from ray_eval.core.errors import InputError
from ray_eval.core.keys import digest
from ray_eval.engines.checkpoints import Checkpoint, read_files

# The values of `tokenizer_mode` under which vLLM applies a Jinja template.
JINJA_MODES = ("auto", "hf", "slow")

_FORMAT_IN_VLLM = re.compile(r"DeepseekV(?:32|4)|KimiK3|Inkling|HYV4VL")
# tokenizer_config.json comes last: once the hub's cache has it, the rest were looked for too.
_FILES = (
    *("chat_template.jinja", "chat_template.json", "processor_config.json", "tekken.json"),
    "tokenizer_config.json",
)


@dataclass(frozen=True)
class ChatFormat:
    # A Jinja template is the tokenizer's or the processor's. Mistral's format is in the code of
    # mistral-common, and some others are in vLLM's.
    source: Literal["tokenizer", "processor", "mistral", "vllm", "none"] = "tokenizer"
    template: str = ""
    # Whether the checkpoint has Mistral's own tokenizer file.
    has_tekken: bool = False
    # What vLLM is told, unless the job says otherwise.
    tokenizer_mode: str = "auto"

    @property
    def key(self) -> str:
        """This is empty unless the prompt is other than the tokenizer alone would make it."""
        return "" if self.source in ("tokenizer", "none") else digest(self.source, self.template)

    def check_variables(self, names: Collection[str]) -> None:
        """Refuse a variable that the template never reads. A format in code cannot be checked."""
        for name in names if self.source not in ("mistral", "vllm") else ():
            if not re.search(rf"\b{re.escape(name)}\b", self.template):
                raise InputError(
                    f"its chat template never reads {name!r}. Mend or remove that one of "
                    "`chat_template_kwargs`."
                )


def find_chat_format(
    weights: Checkpoint, tokenizer: Checkpoint | None, args: Mapping[str, Any]
) -> ChatFormat:
    """Look, as vLLM does, for a format in its code, the processor's template, the tokenizer's."""
    config = _settings(weights, read_files(weights, ["config.json"]), "config.json")
    files = read_files(source := tokenizer or weights, _FILES)

    def template_in(name: str) -> str:
        found = _settings(source, files, name).get("chat_template") or ""
        # A list holds several, each with its name.
        named = found if isinstance(found, list) else [{"name": "default", "template": found}]
        return next((it["template"] for it in named if it["name"] == "default"), "")

    own = files.get("chat_template.jinja", b"").decode() or template_in("tokenizer_config.json")
    processors = template_in("chat_template.json") or template_in("processor_config.json")
    tekken, mode = "tekken.json" in files, args.get("tokenizer_mode", "auto")
    is_in_vllm = any(map(_FORMAT_IN_VLLM.match, config.get("architectures") or ()))
    if mode == "mistral" or (tekken and mode == "auto" and not (own or processors)):
        return ChatFormat("mistral", "", tekken, "mistral")
    if mode not in JINJA_MODES or (is_in_vllm and mode == "auto"):
        return ChatFormat("vllm")
    # vLLM would use an older Mistral tokenizer file on the hub, but an S3 copy leaves it out.
    mode = "hf" if config.get("model_type") in ("mistral", "mixtral") and not tekken else "auto"
    if processors and processors != own:
        return ChatFormat("processor", processors, tekken, mode)
    return ChatFormat("tokenizer" if own else "none", own, tekken, mode)


def _settings(checkpoint: Checkpoint, files: Mapping[str, bytes], name: str) -> dict[str, Any]:
    try:
        return dict(json.loads(files.get(name, b"{}")))
    except (ValueError, TypeError) as error:
        # No engine starts without these two, so it reports them, and the other models go on.
        if name in ("config.json", "tokenizer_config.json"):
            return {}
        raise InputError(f"{checkpoint.address}/{name} is damaged. Save it again.") from error
