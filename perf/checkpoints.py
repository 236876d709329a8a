"""Llama-shaped checkpoints with random weights. They cost what trained ones do, and say noise."""

from pathlib import Path
from typing import Any

_WIDTHS = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
SHAPES = {
    "tiny": (128, 256, 2, 2),
    "small": (384, 1024, 6, 6),
    "1b": (2048, 8192, 16, 32),
    "7b": (4096, 14336, 32, 32),
}
_TEMPLATE = "{% for it in messages %}{{ it.role }} {{ it.content }} end {% endfor %}assistant"


def number_tokenizer(folder: Path, size: int) -> Path:
    """One that needs no download. Each number is a token, and most words are unknown."""
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    words = ["unknown", "</s>", "system", "user", "assistant", "end"]
    words += map(str, range(size - len(words)))
    backend = Tokenizer(models.WordLevel({it: at for at, it in enumerate(words)}, "unknown"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    options = {"eos_token": "</s>", "chat_template": _TEMPLATE}
    PreTrainedTokenizerFast(tokenizer_object=backend, **options).save_pretrained(folder)
    return folder


def random_checkpoint(folder: Path, tokenizer: str, size: str, seed: int, **config: Any) -> Path:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

    torch.manual_seed(seed)
    vocabulary = AutoTokenizer.from_pretrained(tokenizer)
    shape = dict(zip(_WIDTHS, SHAPES[size], strict=True))
    shape |= {"vocab_size": len(vocabulary), "max_position_embeddings": 8192}
    settings = LlamaConfig(
        num_key_value_heads=min(shape["num_attention_heads"], 8),
        eos_token_id=vocabulary.eos_token_id,
        **shape | config,
    )
    on_gpu = torch.cuda.is_available()
    with torch.device("cuda" if on_gpu else "cpu"):
        model = AutoModelForCausalLM.from_config(settings, dtype="bfloat16" if on_gpu else None)
    with torch.no_grad():
        # Norms begin as ones, and training changes them too.
        for weights in (it for it in model.parameters() if it.dim() == 1):
            weights += 0.1 * torch.randn_like(weights)
    model.save_pretrained(folder)
    vocabulary.save_pretrained(folder)
    return folder
