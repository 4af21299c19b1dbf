import copy
import json

import numpy as np
import pytest
from test_huggingface_models import TOKENS, edit, reference, torch, transformers

from steadybench import BenchmarkError, load_checkpoint
from steadybench.models import costs
from steadybench.models.architecture import parameter_count
from steadybench.models.checkpoint import open_source
from steadybench.models.readers import stored
from steadybench.models.readers.formats import read_architecture, read_model

YARN = {"factor": 4.0, "original_max_position_embeddings": 16, "mscale": 1.0, "mscale_all_dim": 0.7}
LONG_ROPE = {"short_factor": [1.0, 1.3, 2.0], "long_factor": [2.0, 3.0, 5.0]}
DEEPSEEK = {
    "num_key_value_heads": 4,
    "q_lora_rank": 10,
    "kv_lora_rank": 14,
    "qk_nope_head_dim": 6,
    "qk_rope_head_dim": 8,
    "v_head_dim": 7,
    "n_routed_experts": 12,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 11,
    "first_k_dense_replace": 1,
    "routed_scaling_factor": 1.7,
    "rms_norm_eps": 0.01,
}
GROUPS = {"n_group": 4, "topk_group": 2}
QWEN = {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 11, "head_dim": 8}
GEMMA = {"head_dim": 8, "sliding_window": 4, "query_pre_attn_scalar": 3, "final_logit_softcapping": 2.0}
GEMMA3_ROPE = {
    "full_attention": {"rope_type": "linear", "factor": 3.0, "rope_theta": 200.0},
    "sliding_attention": {"rope_type": "default", "rope_theta": 20.0},
}
MODELS = {
    "mixtral": {"num_local_experts": 5, "sliding_window": 4},
    "qwen3_moe": QWEN | {"num_hidden_layers": 4, "decoder_sparse_step": 2, "mlp_only_layers": [1]},
    "qwen3_moe normalised": QWEN
    | {"norm_topk_prob": True, "attention_bias": True, "use_sliding_window": True, "sliding_window": 3},
    "deepseek_v2 lite": DEEPSEEK
    | {"q_lora_rank": None, "rope_parameters": YARN | {"rope_type": "yarn", "rope_theta": 50.0}},
    "deepseek_v2 grouped": DEEPSEEK
    | GROUPS
    | {
        "topk_method": "group_limited_greedy",
        "norm_topk_prob": True,
        "attention_bias": True,
        "mlp_bias": True,
    },
    "deepseek_v3": DEEPSEEK | GROUPS | {"rope_parameters": YARN | {"rope_type": "yarn", "rope_theta": 50.0}},
    "deepseek_v3 plain": DEEPSEEK
    | {"n_group": 1, "topk_group": 1, "norm_topk_prob": False, "n_shared_experts": 0}
    | {"rope_interleave": False, "q_lora_rank": None, "attention_bias": True, "first_k_dense_replace": 0},
    "gemma2": GEMMA | {"attn_logit_softcapping": 1.5, "attention_bias": True},
    "gemma3_text": GEMMA
    | {"num_hidden_layers": 3, "sliding_window_pattern": 3, "rope_parameters": GEMMA3_ROPE},
    "phi3": {"sliding_window": 4, "tie_word_embeddings": True},
    "phi3 long": {
        "hidden_size": 32,
        "original_max_position_embeddings": 14,
        "rope_parameters": LONG_ROPE | {"rope_type": "longrope", "partial_rotary_factor": 0.75},
    },
}
# The sizes of published models, spelt as on the Hub.
PUBLISHED = {
    "Mixtral-8x7B": """{"model_type": "mixtral", "hidden_size": 4096, "intermediate_size": 14336,
        "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 32000,
        "num_local_experts": 8, "num_experts_per_tok": 2, "max_position_embeddings": 32768,
        "rope_theta": 1e6, "sliding_window": null, "router_aux_loss_coef": 0.02}""",
    "Qwen3-30B-A3B": """{"model_type": "qwen3_moe", "hidden_size": 2048, "intermediate_size": 6144,
        "num_hidden_layers": 48, "num_attention_heads": 32, "num_key_value_heads": 4, "head_dim": 128,
        "vocab_size": 151936, "num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768,
        "max_window_layers": 48, "mlp_only_layers": [], "norm_topk_prob": true, "sliding_window": null}""",
    "DeepSeek-V2-Lite": """{"model_type": "deepseek_v2", "hidden_size": 2048, "intermediate_size": 10944,
        "num_hidden_layers": 27, "num_attention_heads": 16, "num_key_value_heads": 16, "vocab_size": 102400,
        "q_lora_rank": null, "kv_lora_rank": 512, "n_routed_experts": 64, "n_shared_experts": 2,
        "num_experts_per_tok": 6, "moe_intermediate_size": 1408, "first_k_dense_replace": 1, "n_group": 1,
        "topk_group": 1, "topk_method": "greedy", "scoring_func": "softmax", "moe_layer_freq": 1}""",
    "DeepSeek-V3": """{"model_type": "deepseek_v3", "hidden_size": 7168, "intermediate_size": 18432,
        "num_hidden_layers": 61, "num_attention_heads": 128, "vocab_size": 129280, "topk_method": "noaux_tc",
        "scoring_func": "sigmoid", "num_nextn_predict_layers": 1, "ep_size": 1}""",
    "gemma-2-9b": """{"model_type": "gemma2", "hidden_size": 3584, "intermediate_size": 14336,
        "num_hidden_layers": 42, "num_attention_heads": 16, "num_key_value_heads": 8, "head_dim": 256,
        "hidden_act": "gelu_pytorch_tanh", "sliding_window": 4096, "sliding_window_size": 4096}""",
    "gemma-3-4b": """{"model_type": "gemma3", "text_config": {"model_type": "gemma3_text",
        "hidden_size": 2560, "intermediate_size": 10240, "num_hidden_layers": 34, "sliding_window": 1024,
        "rope_scaling": {"factor": 8.0, "rope_type": "linear"}}}""",
    "Phi-3-mini-4k": """{"model_type": "phi3", "hidden_size": 3072, "intermediate_size": 8192,
        "num_hidden_layers": 32, "num_attention_heads": 32, "vocab_size": 32064, "sliding_window": 2047,
        "original_max_position_embeddings": 4096, "rope_scaling": null}""",
}


@pytest.fixture
def made(save_tiny):
    def make(name, **changes):
        model, folder = save_tiny(name.split()[0], **copy.deepcopy(MODELS[name] | changes))
        model.set_attn_implementation("eager")  # PyTorch's own attention cannot cap scores
        model.set_experts_implementation("eager")  # the others take no odd sizes
        return model, folder

    return make


def assert_matches(checkpoint, model, passes=(False,)):
    for cached in passes:
        np.testing.assert_allclose(
            checkpoint.logits(TOKENS, cached), reference(model, TOKENS), atol=1e-4, rtol=0
        )


def published(name, folder):
    (folder / "config.json").write_text(PUBLISHED[name])
    return read_model(open_source(folder, random_weights=True)).architecture


@pytest.mark.filterwarnings("ignore:.*(LongRoPE|zero-element)")
@pytest.mark.parametrize("name", MODELS)
def test_tiny_models_match_transformers(name, engine, made, monkeypatch):
    monkeypatch.setattr(stored, "CHUNK_BYTES", 300)  # so that reads end inside a head
    model, folder = made(name)
    checkpoint = load_checkpoint(folder, engine=engine)
    assert parameter_count(checkpoint.architecture) == model.num_parameters()
    assert_matches(checkpoint, model, passes=(False, True))


@pytest.mark.parametrize("name", ["mixtral", "deepseek_v3"])
def test_experts_may_be_stored_fused(name, made, tmp_path):
    model, folder = made(name)
    model.save_pretrained(tmp_path, save_original_format=False)
    assert b"experts.gate_up_proj" in (tmp_path / "model.safetensors").read_bytes()
    assert b"experts.gate_up_proj" not in (folder / "model.safetensors").read_bytes()
    assert_matches(load_checkpoint(tmp_path), model)


@pytest.mark.parametrize(
    ("name", "older"),
    [
        ("mixtral", {}),
        ("qwen3_moe", {"num_experts": 5}),
        ("deepseek_v3", {"rope_theta": 50, "rope_scaling": YARN | {"type": "yarn"}}),
        ("gemma2", {"rope_theta": 10000}),
        (
            "gemma3_text",
            {"rope_theta": 200, "rope_local_base_freq": 20, "sliding_window_pattern": 3}
            | {"rope_scaling": {"rope_type": "linear", "factor": 3.0}},
        ),
        ("phi3 long", {"partial_rotary_factor": 0.75, "rope_scaling": LONG_ROPE | {"type": "su"}}),
    ],
)
def test_the_older_spelling_gives_the_same_model(name, older, made):
    folder = made(name)[1]
    expected = read_architecture(open_source(folder))
    config = json.loads((folder / "config.json").read_text())
    newer = {"rope_parameters", "layer_types", *(["num_local_experts"] if "num_experts" in older else [])}
    config = {key: value for key, value in config.items() if key not in newer}
    (folder / "config.json").write_text(json.dumps(config | older))
    assert read_architecture(open_source(folder)) == expected


def test_long_rope_stops_where_its_factors_change(made):
    folder = made("phi3 long")[1]
    with pytest.warns(UserWarning, match="LongRoPE changes its factors beyond 14 tokens"):
        checkpoint = load_checkpoint(folder)
    with pytest.raises(BenchmarkError, match="max_context of 14"):
        checkpoint.logits(np.zeros((1, 15), int))
    assert read_architecture(open_source(folder)).max_context == 64  # for the other engines


def test_the_layer_that_drafts_further_tokens_is_left_out_and_no_other(made):
    from safetensors.torch import load_file, save_file

    model, folder = made("deepseek_v3")
    tensors = load_file(folder / "model.safetensors")
    tensors |= {name.replace("layers.1.", "layers.2."): value.clone() for name, value in tensors.items()}
    save_file(tensors, folder / "model.safetensors")
    with pytest.raises(BenchmarkError, match=r"layers\.2.* has no place"):
        load_checkpoint(folder)
    tensors |= {f"model.layers.2.{name}.weight": torch.ones(2, 2) for name in ("eh_proj", "embed_tokens")}
    save_file(tensors, folder / "model.safetensors")
    assert_matches(load_checkpoint(folder), model)


@pytest.mark.parametrize("original_format", [True, False])
def test_the_text_model_of_a_gemma_3_that_sees_images(original_format, made, tmp_path):
    text = made("gemma3_text")[0]
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.Gemma3Config(
        text_config=text.config.to_dict(), vision_config=vision | {"image_size": 32}, mm_tokens_per_image=4
    )
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    model.model.language_model.load_state_dict(text.model.state_dict())
    model.save_pretrained(tmp_path, save_original_format=original_format)
    assert_matches(load_checkpoint(tmp_path), model)


@pytest.mark.parametrize("name", ["deepseek_v3", "gemma3_text"])
def test_a_config_alone_runs_with_random_weights(name, engine, made):
    folder = made(name)[1]
    (folder / "model.safetensors").unlink()
    with pytest.warns(UserWarning, match="random"):
        checkpoint = load_checkpoint(folder, engine=engine, random_weights=True)
    full = checkpoint.logits(TOKENS)
    assert 0.3 < full.std() < 3
    np.testing.assert_allclose(checkpoint.logits(TOKENS, cached=True), full, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("name", "change", "named"),
    [
        ("Mixtral-8x7B", {"num_experts_per_tok": 9}, "must not exceed `num_local_experts`"),
        ("Qwen3-30B-A3B", {"mlp_only_layers": "0"}, "mlp_only_layers"),
        ("DeepSeek-V2-Lite", {"topk_method": "noaux_tc"}, "topk_method: noaux_tc"),
        ("DeepSeek-V2-Lite", {"scoring_func": "sigmoid"}, "scoring_func: sigmoid"),
        ("DeepSeek-V2-Lite", {"moe_layer_freq": 2}, "moe_layer_freq"),
        ("DeepSeek-V3", {"n_group": 7}, "n_group"),
        ("DeepSeek-V3", {"n_group": 128, "topk_group": 3}, "topk_group"),
        ("DeepSeek-V3", {"qk_rope_head_dim": 7}, "qk_rope_head_dim"),
        ("DeepSeek-V3", {"n_experts": 8}, "did you mean `n_routed_experts`"),
        ("gemma-2-9b", {"use_bidirectional_attention": True}, "not autoregressive"),
        ("gemma-2-9b", {"sliding_window": None}, "`sliding_window` is not set"),
        ("Phi-3-mini-4k", {"rope_scaling": LONG_ROPE | {"type": "longrope"}}, "short_factor` must list 48"),
        ("Phi-3-mini-4k", {"partial_rotary_factor": 0.1}, "partial_rotary_factor"),
    ],
)
def test_what_cannot_be_run_exactly_is_refused_by_name(name, change, named, tmp_path):
    published(name, tmp_path)
    with pytest.raises(BenchmarkError, match=named):
        read_model(open_source(edit(tmp_path, **change), random_weights=True))


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_sizes_have_as_many_parameters_as_in_transformers(name, tmp_path):
    ours = published(name, tmp_path)
    config = transformers.AutoConfig.from_pretrained(tmp_path).get_text_config()
    with torch.device("meta"):
        theirs = transformers.AutoModelForCausalLM.from_config(config)
    assert parameter_count(ours) == theirs.num_parameters()
    routed = sum(weight.numel() for key, weight in theirs.named_parameters() if ".experts." in key)
    unchosen = routed - routed // ours.experts.count * config.num_experts_per_tok if routed else 0
    assert costs.active_parameter_count(ours) == theirs.num_parameters() - unchosen


def test_the_work_of_deepseek(made):
    model = read_architecture(open_source(made("deepseek_v3")[1]))
    attention = 24 * (10 + 14 + 8) + 10 * 4 * (6 + 8) + 14 * 4 * (6 + 7) + 4 * 7 * 24
    mlps = 3 * 24 * 35 + 12 * 24 + (3 + 1) * 3 * 24 * 11
    per_token, head = 2 * attention + mlps, 53 * 24
    assert model.cache_values_per_token == 2 * (14 + 8)
    step, prompt = costs.decode_work(model, "float32", 1, 9), costs.prefill_work(model, "float32", 9)
    assert step["flops"] == 2 * (per_token + head + 2 * 9 * 4 * (14 + 8 + 14))
    assert prompt["flops"] == 2 * (9 * per_token + head + 2 * 45 * 4 * (6 + 8 + 7))
    vectors = 2 * (24 + 10 + 14 + 24) + 24 + 12
    assert step["bytes"] == 4 * (per_token + head + 24 + vectors + 9 * 2 * (14 + 8) + 53)
