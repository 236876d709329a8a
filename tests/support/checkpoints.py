"""Real checkpoints that load in no time."""

import json
import shutil


def tiny_checkpoint(folder, tokenizer, *, seed=0, window=64, width=16):
    """Random weights, with learned positions that end at `window`."""
    import torch
    from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel

    torch.manual_seed(seed)
    tokenizer = AutoTokenizer.from_pretrained(tokenizer)
    shape = {"n_positions": window, "n_embd": width, "n_layer": 1, "n_head": 2}
    ends = {"bos_token_id": 1, "eos_token_id": 2}
    config = GPT2Config(vocab_size=len(tokenizer), initializer_range=1.0, **ends, **shape)
    GPT2LMHeadModel(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def parrot(folder, tokenizer, word):
    """A model that says `word`, which is one token, and stops."""
    import torch
    from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel

    tokenizer = AutoTokenizer.from_pretrained(tokenizer)
    [token], end = tokenizer.encode(word, add_special_tokens=False), tokenizer.eos_token_id
    shape = {"n_positions": 1024, "n_embd": 2, "n_layer": 1, "n_head": 1}
    ends = {"bos_token_id": 1, "eos_token_id": end}
    model = GPT2LMHeadModel(
        GPT2Config(vocab_size=len(tokenizer), tie_word_embeddings=False, **ends, **shape)
    )
    with torch.no_grad():
        for weights in model.parameters():
            weights.zero_()
        # With the block at zero, each token follows from the last one alone.
        model.transformer.ln_f.weight += 1
        model.transformer.wte.weight[:] = model.lm_head.weight[token] = torch.tensor([1.0, -1.0])
        model.transformer.wte.weight[token] = model.lm_head.weight[end] = torch.tensor([-1.0, 1.0])
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def lora(folder, base, *, seed, prefix="base_model.model"):
    """An adapter as PEFT saves it. Beside it, in `<folder>-merged`, is the model that it means."""
    import torch
    from safetensors.torch import load_file, save_file

    torch.manual_seed(seed)
    weights, adapter = load_file(base / "model.safetensors"), {}
    for name in (name for name in weights if name.endswith(("q_proj.weight", "v_proj.weight"))):
        rows, columns = weights[name].shape
        down, up = torch.randn(4, columns) / 4, torch.randn(rows, 4) / 4
        stem = f"{prefix}.{name.removesuffix('.weight')}"
        adapter |= {f"{stem}.lora_A.weight": down, f"{stem}.lora_B.weight": up}
        weights[name] += 2 * up @ down
    folder.mkdir()
    save_file(adapter, folder / "adapter_model.safetensors")
    settings = {"peft_type": "LORA", "r": 4, "lora_alpha": 8}
    settings["target_modules"] = ["q_proj", "v_proj"]
    (folder / "adapter_config.json").write_text(json.dumps(settings))
    merged = shutil.copytree(base, folder.with_name(f"{folder.name}-merged"))
    save_file(weights, merged / "model.safetensors", {"format": "pt"})
    return folder


def bare_checkpoint(folder, tokenizer=None, **settings):
    """A Llama's settings, and perhaps a tokenizer, with no weights."""
    from transformers import AutoTokenizer

    shape = {"hidden_size": 128, "num_attention_heads": 2, "num_hidden_layers": 1}
    kind = {"model_type": "llama", "architectures": ["LlamaForCausalLM"]}
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(shape | kind | settings))
    if tokenizer:
        AutoTokenizer.from_pretrained(tokenizer).save_pretrained(folder)
    return folder
