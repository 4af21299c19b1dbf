"""Adapters, wrapped names and weights that do not fit, in our decoder and in transformers."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from test_huggingface_models import TOKENS, edit, reference, torch, transformers
from test_model_planning import plan

from steadybench import BenchmarkError, load_checkpoint
from steadybench.errors import Unsupported
from steadybench.measure.devices import Device
from steadybench.models.checkpoint import open_source
from steadybench.models.engines import hf_transformers
from steadybench.models.readers.formats import read_model

pytestmark = pytest.mark.filterwarnings("ignore:.*weights are random")


def theirs(folder):
    return hf_transformers.open_engine(open_source(folder, True), "float32", [], Device())


@pytest.fixture(params=["decoder", "transformers"])
def load(request):
    """Reads a folder as an engine does, up to the point where it would run."""
    if request.param == "decoder":
        return lambda folder: read_model(open_source(folder, True))
    return lambda folder: theirs(folder).model


def rewrite(folder, change):
    save_file(change(load_file(folder / "model.safetensors")), folder / "model.safetensors")
    return folder


def save_adapter(folder, base, tensors, **settings):
    folder.mkdir(parents=True, exist_ok=True)
    config = {"peft_type": "LORA", "base_model_name_or_path": str(base), "r": 2, "lora_alpha": 3} | settings
    (folder / "adapter_config.json").write_text(json.dumps(config))
    named = {f"base_model.model.{name}": tensor.numpy() for name, tensor in tensors.items()}
    save_file(named, folder / "adapter_model.safetensors")
    return folder


def adapt(model, module, rank, scale, dora=False):
    """Changes the model as the adapter does, and returns the adapter's tensors."""
    layer = model.get_submodule(module)
    weight = layer.weight.data if isinstance(layer, torch.nn.Linear) else layer.weight.data.T
    a, b = 0.3 * torch.randn(rank, weight.shape[1]), 0.3 * torch.randn(len(weight), rank)
    name = "lora_embedding_{}" if isinstance(layer, torch.nn.Embedding) else "lora_{}.weight"
    tensors = {f"{module}.{name.format('A')}": a, f"{module}.{name.format('B')}": b}
    weight += scale * b @ a
    if dora:
        tensors[f"{module}.lora_magnitude_vector"] = lengths = 1 + torch.rand(len(weight))
        weight *= (lengths / weight.norm(dim=1))[:, None]
    return tensors


def assert_same_model(folder, model):
    checkpoint, engine, expected = load_checkpoint(folder), theirs(folder), reference(model, TOKENS)
    for logits in (checkpoint.logits(TOKENS), reference(engine.model, TOKENS)):
        np.testing.assert_allclose(logits, expected, atol=1e-4, rtol=0)
    description = engine.validate()
    assert round(description["params_m"] * 1e6) == model.num_parameters()
    assert not checkpoint.notes and not description["note"]


def test_lora_with_patterns_saved_modules_and_a_tied_embedding(save_tiny, tmp_path):
    model, base = save_tiny("llama", tie_word_embeddings=True)
    model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())  # the head is not adapted
    tensors = adapt(model, "model.embed_tokens", 2, 3 / 2**0.5)
    tensors |= adapt(model, "model.layers.0.self_attn.k_proj", 4, 3 / 2)
    as_running = adapt(model, "model.layers.1.mlp.up_proj", 2, 5 / 2**0.5)
    tensors |= {name.replace(".weight", ".default.weight"): each for name, each in as_running.items()}
    tensors["model.norm.weight"] = model.model.norm.weight.data.mul_(1.5)
    patterns = {"rank_pattern": {"k_proj": 4}, "alpha_pattern": {r"1\.mlp\..*": 5}}
    assert_same_model(
        save_adapter(tmp_path, base, tensors, use_rslora=True, modules_to_save=["norm"], **patterns), model
    )


def test_dora_on_transposed_and_plain_matrices(save_tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("steadybench.models.readers.stored.CHUNK_BYTES", 700)
    model, base = save_tiny("gpt2", tie_word_embeddings=False)
    tensors = {}
    for module in ("transformer.h.0.attn.c_proj", "transformer.h.1.mlp.c_fc", "transformer.wte", "lm_head"):
        tensors |= adapt(model, module, 2, 1.5, dora=True)
    assert_same_model(save_adapter(tmp_path, base, tensors, use_dora=True, fan_in_fan_out=True), model)


def test_the_key_has_the_adapter_and_its_base_but_no_path(save_tiny, tmp_path, monkeypatch):
    model, base = save_tiny("llama")
    tensors = adapt(model, "model.layers.0.self_attn.q_proj", 2, 1.5)

    def identity(named=base, tensors=tensors, **settings):
        (subject,) = plan(checkpoints=str(save_adapter(tmp_path / "a", named, tensors, **settings)))
        assert subject.points[0].outcome is None and subject.columns["base_model"] == str(base)
        return subject.identity

    monkeypatch.setattr("steadybench.models.hub.fetch", {"hf:org/name@v2": base}.__getitem__)
    first = identity()
    assert first == identity(f"../{base.name}") == identity("org/name", revision="v2")
    assert first != identity(lora_alpha=4)
    assert first != identity(tensors={name: 2 * each for name, each in tensors.items()})
    rewrite(base, lambda stored: {name: 2 * each for name, each in stored.items()})
    assert first != identity()


@pytest.mark.parametrize(
    ("settings", "more", "named"),
    [
        ({"peft_type": "IA3"}, None, "peft_type: IA3"),
        ({"init_lora_weights": "pissa"}, None, "pissa"),
        ({"use_something_new": True}, None, "use_something_new"),
        ({"task_type": "SEQ_CLS"}, None, "not a causal language model"),
        ({"base_model_name_or_path": "/no/such/base"}, None, "/no/such/base is not a folder"),
        ({"r": 3}, None, r"lora_B.weight has shape \[24, 2\]"),
        ({"use_dora": True}, None, "magnitude_vector is missing"),
        ({}, "model.layers.7.mlp.up_proj.lora_A.weight", "layers.7.* cannot be merged"),
    ],
)
def test_what_cannot_be_merged_exactly_is_refused_by_name(settings, more, named, save_tiny, tmp_path):
    model, base = save_tiny("llama")
    tensors = adapt(model, "model.layers.0.self_attn.q_proj", 2, 1.5) | (
        {more: torch.ones(2)} if more else {}
    )
    with pytest.raises(BenchmarkError, match=named):
        read_model(open_source(save_adapter(tmp_path, base, tensors, **settings)))


def test_wrapped_names_old_buffers_and_shards_without_an_index(save_tiny):
    model, folder = save_tiny("llama", shard_size="10KB", tie_word_embeddings=True)
    (folder / "model.safetensors.index.json").unlink()
    for shard in folder.glob("*.safetensors"):
        stored = load_file(shard) | {"model.layers.0.self_attn.rotary_emb.inv_freq": np.ones(3, "f")}
        if "model.embed_tokens.weight" in stored:
            stored["lm_head.weight"] = stored["model.embed_tokens.weight"].copy()
        wrapped = {name.replace(".mlp", "._orig_mod.mlp"): each for name, each in stored.items()}
        save_file({f"module._orig_mod.{name}": each for name, each in wrapped.items()}, shard)
    assert_same_model(folder, model)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda t: t | {"model.norm.weight": np.ones(5, "f")}, r"norm.weight has shape \[5\]"),
        (lambda t: {name: t[name] for name in t if name != "model.norm.weight"}, "norm.weight is missing"),
        (lambda t: {f"net.{name}": t[name] for name in t}, "The file has net."),
    ],
)
def test_weights_that_do_not_fit_are_named(change, named, load, save_tiny):
    with pytest.raises(BenchmarkError, match=named):
        load(rewrite(save_tiny("llama")[1], change))


def test_transformers_names_the_weights_that_it_leaves_out(save_tiny):
    assert "model.layers.1." in theirs(edit(save_tiny("llama")[1], num_hidden_layers=1)).validate()["note"]


@pytest.mark.parametrize("sign", ["hf_quant_config.json", "text_config.quantization_config", "U32"])
def test_a_quantised_model_is_skipped_without_advice_to_change_engine(sign, load, save_tiny):
    folder = save_tiny("gemma", head_dim=6)[1]
    if sign == "U32":
        rewrite(folder, lambda t: t | {"model.layers.0.mlp.up_proj.weight": np.ones((35, 3), "uint32")})
    elif sign.endswith(".json"):
        (folder / sign).write_text("{}")
    else:
        edit(folder, text_config={"quantization_config": {"bits": 4}})
    with pytest.raises(Unsupported, match=f"quantised .*{sign}") as refusal:
        load(folder)
    assert "Use the engine" not in str(refusal.value)


@pytest.mark.parametrize(
    ("config", "advised"),
    [
        ({"model_type": "gemma"}, True),
        ({"model_type": "custom"}, False),
        ({"model_type": "rwkv"}, False),
        ({"model_type": "bert", "architectures": ["BertForMaskedLM"]}, False),
        ({"model_type": "bart", "is_encoder_decoder": True}, False),
    ],
)
def test_transformers_is_advised_only_for_what_it_runs(config, advised, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(Unsupported) as refusal:
        read_model(open_source(tmp_path, True))
    assert ("Use the engine" in str(refusal.value)) == advised


def test_a_mistaken_size_in_a_config_json_without_weights_is_refused(load, tmp_path):
    (tmp_path / "config.json").write_text(
        '{"model_type": "gpt2", "n_embd": 12, "n_ctx": 1024, "num_layers": 2}'
    )
    with pytest.raises(BenchmarkError, match=r"reads `num_layers` \(did you mean `n_layer`"):
        load(tmp_path)


def test_sizes_under_a_familys_own_names(tmp_path):
    transformers.MptConfig(d_model=8, n_layers=1, n_heads=2, max_seq_len=16).save_pretrained(tmp_path)
    assert theirs(tmp_path).max_context == 16


@pytest.mark.parametrize("free_share", [0, 100])
def test_a_recurrent_state_is_rewound_or_noted(free_share, save_tiny, monkeypatch):
    monkeypatch.setattr(hf_transformers, "_FREE_COPY_SHARE", free_share)
    call = theirs(save_tiny("lfm2", layer_types=["conv", "full_attention"])[1]).decode(2, 9)
    first, *_, late = (call.run() for _ in range(3))
    assert first.equal(late) == bool(free_share) == (not call.details["note"])
    call.check(late)
