"""Tokenizers of the usual kinds, trained on steadybench's own text."""

import functools
import json

import pytest
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

from steadybench.models.quality.text import OWN_TEXT

PROSE = OWN_TEXT.read_text()
SPECIAL = ["<unk>", "<s>", "</s>"]
SIZE = 400


def _trained(tokenizer, trainer, **options):
    tokenizer.train_from_iterator([PROSE], trainer(vocab_size=SIZE, show_progress=False, **options))
    return tokenizer


def _byte_level(**options):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=not options)
    tokenizer.post_processor = processors.ByteLevel(trim_offsets=True)
    return _trained(tokenizer, trainers.BpeTrainer, special_tokens=SPECIAL, **options)


def _llama():
    """With no words: it marks spaces, puts one in front, and falls back on bytes."""
    learner = Tokenizer(models.BPE())
    learner.pre_tokenizer = pre_tokenizers.Metaspace()
    learnt = json.loads(_trained(learner, trainers.BpeTrainer).to_str())["model"]
    pieces = [*SPECIAL, *(f"<0x{byte:02X}>" for byte in range(256)), *list(learnt["vocab"])[:250]]
    merges = [tuple(pair) for pair in learnt["merges"] if "".join(pair) in pieces]
    ids = {piece: number for number, piece in enumerate(pieces)}
    tokenizer = Tokenizer(models.BPE(ids, merges, unk_token="<unk>", byte_fallback=True))
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    return tokenizer


def _words():
    tokenizer = Tokenizer(models.WordLevel(unk_token="<unk>"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.Lowercase(), pre_tokenizers.Whitespace()
    return _trained(tokenizer, trainers.WordLevelTrainer, special_tokens=SPECIAL)


_KINDS = {
    "gpt2": lambda: _byte_level(initial_alphabet=pre_tokenizers.ByteLevel.alphabet()),
    "dantinox": _byte_level,  # it drops the bytes that it has not seen
    "llama": _llama,
    "words": _words,
}


@functools.cache
def described(kind):
    """As tokenizer.json."""
    return _KINDS[kind]().to_str()


def write_gguf(path, description, model=None):
    """A tokenizer of the kind `gpt2` or `llama`, with the weights of a Llama from transformers."""
    gguf, saved = pytest.importorskip("gguf"), json.loads(description)["model"]
    writer, spellings = gguf.GGUFWriter(path, "llama"), sorted(saved["vocab"], key=saved["vocab"].get)
    kinds = [2, 3, 3, *(6 if each.startswith("<0x") else 1 for each in spellings[3:])]
    unused = range(len(spellings), model.config.vocab_size if model else 0)
    writer.add_tokenizer_model("llama" if saved["byte_fallback"] else "gpt2")
    writer.add_token_list([*spellings, *(f"[PAD{number}]" for number in unused)])
    writer.add_token_types(kinds + [5] * len(unused))
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    writer.add_add_bos_token(saved["byte_fallback"])
    if saved["byte_fallback"]:
        writer.add_token_scores([-float(number) for number in range(len(spellings))])
    else:
        writer.add_tokenizer_pre("gpt-2")
        writer.add_token_merges([" ".join(pair) for pair in saved["merges"]])
    if model:
        _add_weights(gguf, writer, model)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_weights(gguf, writer, model):
    config = model.config
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.state_dict().items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # llama.cpp turns neighbouring pairs
            weight = (
                weight.reshape(-1, 2, config.head_dim // 2, config.hidden_size).swapaxes(1, 2).flatten(0, 2)
            )
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), weight.numpy())
