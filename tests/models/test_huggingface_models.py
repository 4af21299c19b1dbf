import json

import numpy as np
import pytest

from steadybench import BenchmarkError, load_checkpoint
from steadybench.models import hub
from steadybench.models.checkpoint import open_source
from steadybench.models.readers.formats import read_model

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

TOKENS = np.random.default_rng(0).integers(53, size=(2, 14))
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
ORIGINAL = {"original_max_position_embeddings": 16, "rope_theta": 50.0}
FAMILIES = {
    "gpt2": {"scale_attn_by_inverse_layer_idx": True, "n_inner": 33, "activation_function": "gelu"},
    "llama": {
        "attention_bias": True,
        "mlp_bias": True,
        "rope_parameters": LLAMA3 | ORIGINAL,
        "shard_size": "10KB",
    },
    "mistral": {"sliding_window": 4, "head_dim": 10, "dtype": torch.float16},
    "qwen2": {
        "use_sliding_window": True,
        "sliding_window": 3,
        "max_window_layers": 1,
        "tie_word_embeddings": True,
    },
    "qwen3": {
        "head_dim": 16,
        "rope_parameters": {"rope_type": "yarn", "factor": 4.0} | ORIGINAL,
        "dtype": torch.bfloat16,
    },
}


def reference(model, tokens):
    with torch.inference_mode():
        return model(torch.tensor(tokens)).logits.numpy()


def edit(folder, **changes):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))
    return folder


@pytest.mark.parametrize("family", FAMILIES)
def test_tiny_models_match_transformers(family, engine, save_tiny):
    model, folder = save_tiny(family, **FAMILIES[family])
    checkpoint = load_checkpoint(folder, engine=engine)
    assert round(checkpoint.description["params_m"] * 1e6) == model.num_parameters()
    assert (len(checkpoint.weight_files) > 1) == (family == "llama")
    for cached in (False, True):
        np.testing.assert_allclose(
            checkpoint.logits(TOKENS, cached), reference(model, TOKENS), atol=1e-4, rtol=0
        )


@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_published_models_match_transformers(name, engine):
    try:
        folder = hub.fetch(f"hf:{name}")
    except BenchmarkError as error:
        pytest.skip(str(error))
    tokens = [[464, 2068, 7586, 21831, 18045, 625, 262, 16931]]
    expected = reference(
        transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32), tokens
    )
    checkpoint = load_checkpoint(f"hf:{name}", engine=engine)
    for cached in (False, True):  # their logits reach 100, where float32 steps by 1e-5
        np.testing.assert_allclose(checkpoint.logits(tokens, cached), expected, atol=5e-4, rtol=0)


@pytest.mark.parametrize(
    "scaling",
    [
        None,
        {"type": "linear", "factor": 2.0},
        {"type": "dynamic", "factor": 2.0},
        LLAMA3 | {"original_max_position_embeddings": 32},
        {
            "type": "yarn",
            "factor": 2.0,
            "original_max_position_embeddings": 32,
            "truncate": False,
            "beta_fast": 4,
        },
        {"type": "yarn", "factor": 4.0, "mscale": 1.0, "mscale_all_dim": 0.5},
    ],
)
def test_rope_scalings_in_the_older_spelling(scaling, save_tiny):
    folder = edit(
        save_tiny("llama", head_dim=32)[1], rope_parameters=None, rope_scaling=scaling, rope_theta=500
    )
    theirs = transformers.AutoModelForCausalLM.from_pretrained(folder).model.rotary_emb
    ours = read_model(open_source(folder)).architecture.rotary
    np.testing.assert_allclose(ours.frequencies, theirs.inv_freq, rtol=1e-5)
    assert ours.amplitude == pytest.approx(theirs.attention_scaling)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"model_type": "gemma"}, "model_type: gemma"),
        ({"hidden_act": "laplace"}, "hidden_act: laplace"),
        ({"rope_scaling": {"rope_type": "longrope"}}, "rope_type: longrope"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"is_causal": False}, "is_causal"),
        ({"num_hidden_layers": 1}, "layers.1.* has no place"),
        ({"attention_bias": True}, "q_proj.bias is missing"),
    ],
)
def test_what_changes_the_maths_is_refused_by_name(change, named, save_tiny):
    with pytest.raises(BenchmarkError, match=named):
        load_checkpoint(edit(save_tiny("llama")[1], **change))


def test_a_stored_head_that_differs_from_the_embedding_is_used_as_transformers_does(save_tiny):
    folder = edit(save_tiny("llama")[1], tie_word_embeddings=True)
    expected = reference(transformers.AutoModelForCausalLM.from_pretrained(folder), TOKENS)
    np.testing.assert_allclose(load_checkpoint(folder).logits(TOKENS), expected, atol=1e-4, rtol=0)


def test_pickles_and_stray_shards_are_never_opened(save_tiny):
    folder = save_tiny("llama", shard_size="10KB")[1]
    index = folder / "model.safetensors.index.json"
    next(folder.glob("model-00002*")).unlink()
    with pytest.raises(BenchmarkError, match="shard is missing"):
        load_checkpoint(folder)
    index.write_text(json.dumps({"weight_map": {"a": "../model.safetensors"}}))
    with pytest.raises(BenchmarkError, match="in this folder"):
        load_checkpoint(folder)
    index.rename(folder / "pytorch_model.bin")
    for shard in folder.glob("*.safetensors"):
        shard.unlink()
    with pytest.raises(BenchmarkError, match="pickle"):
        load_checkpoint(folder, random_weights=True)


def test_the_hub_is_asked_only_for_what_is_not_cached(save_tiny, monkeypatch):
    folder, asked = save_tiny("llama", shard_size="10KB")[1], []

    def download(repo, revision, allow_patterns):
        asked.append((repo, revision, allow_patterns))
        if shard.name in allow_patterns:
            shard.touch()
        return str(folder)

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *a, **k: str(folder / "config.json"))
    assert hub.fetch("hf:org/name") == folder and not asked
    shard = next(folder.glob("model-00002*"))
    shard.unlink()
    assert hub.fetch("HF:org/name@v2") == folder
    assert asked[-1][:2] == ("org/name", "v2") and shard.name in asked[-1][2]
    with pytest.raises(BenchmarkError, match="hf:ORG/NAME"):
        hub.fetch("hf:not a name")


def test_a_hub_that_cannot_be_reached_is_the_cause(tmp_path, monkeypatch):
    def unreachable(repo, revision):
        raise ConnectionError("no route to host")

    (tmp_path / "config.json").write_text("{}")
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *a, **k: str(tmp_path))
    monkeypatch.setattr(
        "huggingface_hub.try_to_load_from_cache", lambda *a, **k: str(tmp_path / "config.json")
    )
    monkeypatch.setattr("huggingface_hub.list_repo_files", unreachable)
    with pytest.raises(BenchmarkError, match=r"could not be downloaded \(no route to host"):
        hub.fetch("hf:org/name")
    monkeypatch.setattr(
        "huggingface_hub.list_repo_files", lambda repo, revision: ["config.json", "tf_model.h5"]
    )
    with pytest.raises(BenchmarkError, match="h5: this format is not read"):
        hub.fetch("hf:org/name")
