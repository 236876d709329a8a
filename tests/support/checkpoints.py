"""Real checkpoints that load in no time."""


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
