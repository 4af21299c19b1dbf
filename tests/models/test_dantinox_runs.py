import dataclasses
import warnings

import jax
import numpy as np
import pytest
import yaml
from made_runs import FIXTURES, RUNNABLE, MadeRun, copy_run, pack

from steadybench import BenchmarkError, load_checkpoint
from steadybench.errors import Unsupported
from steadybench.models import costs
from steadybench.models.architecture import parameter_count, weight_shapes
from steadybench.models.checkpoint import open_source
from steadybench.models.readers.formats import read_model

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
TOKENS = np.random.default_rng(0).integers(37, size=(3, 11))


def read(folder, **options):
    return read_model(open_source(folder, **options))


def values(folder):
    stored = read(folder)
    arrays = {name: np.empty(shape, np.float32) for name, shape in weight_shapes(stored.architecture).items()}
    for name, array in arrays.items():
        stored.fills[name](array)
    return arrays


def edit(folder, **changes):
    config = yaml.safe_load((folder / "config.yaml").read_text())
    (folder / "config.yaml").write_text(yaml.safe_dump(config | changes))
    return folder


@pytest.mark.parametrize("name", RUNNABLE)
def test_golden_runs_match_in_one_pass_and_cached(name, engine):
    expected = np.load(FIXTURES / name / "expected.npz")
    checkpoint = load_checkpoint(FIXTURES / name, engine=engine)
    assert checkpoint.weight_files[0].name == expected["weights_file"]
    for cached in (False, True):
        logits = checkpoint.logits(expected["tokens"], cached=cached)
        assert logits.dtype == np.float32
        np.testing.assert_allclose(logits, expected["logits"], atol=1e-4, rtol=0)


MIXES = {
    "old MLA, MQA, window, gate, MoE, sinusoids": {
        "old": True,
        "mla": True,
        "kv_heads": 1,
        "sliding_window": True,
        "no_sink": True,
        "use_moe": True,
        "absolute_pos": True,
    },
    "differential, LoRA, latent MoE, window": {
        "differential": True,
        "kv_heads": 2,
        "use_lora": True,
        "lora_targets": "all",
        "use_moe": True,
        "moe_latent": True,
        "sliding_window": True,
        "use_swiglu": False,
        "activation": "ReLU",
    },
    "odd sizes, sinusoids replace RoPE, one key": {
        "dim": 21,
        "n_heads": 3,
        "head_size": 7,
        "kv_heads": 1,
        "absolute_pos": True,
        "sliding_window": True,
        "context_window": 0,
        "use_swiglu": False,
        "activation": "mish",
        "weight_tying": False,
        "norm_type": "layernorm",
    },
    "MLA ignores differential, top 1 of many": {
        "mla": True,
        "differential": True,
        "use_lora": True,
        "use_moe": True,
        "n_experts": 24,
        "top_k_mlp": 1,
        "rope_scale_factor": 0.1,
        "use_swiglu": False,
        "activation": "no_such",
    },
}


@pytest.mark.parametrize("mix", MIXES)
def test_other_option_mixes_match_the_format(mix, engine, tmp_path):
    run = MadeRun(num_blocks=1, **MIXES[mix])
    checkpoint = load_checkpoint(run.save(tmp_path), engine=engine)
    expected = np.stack([run.logits(row) for row in TOKENS])
    np.testing.assert_allclose(checkpoint.logits(TOKENS), expected, atol=1e-4, rtol=0)
    np.testing.assert_allclose(checkpoint.logits(TOKENS[:1], cached=True), expected[:1], atol=1e-4, rtol=0)


def test_long_prompts_match_across_query_blocks_and_expert_tiles(engine, tmp_path):
    run = MadeRun(
        num_blocks=1, max_context=700, sliding_window=True, context_window=150, use_moe=True, kv_heads=2
    )
    tokens = np.random.default_rng(1).integers(37, size=700)
    checkpoint = load_checkpoint(run.save(tmp_path), engine=engine)
    np.testing.assert_allclose(checkpoint.logits([tokens])[0], run.logits(tokens), atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["v0414_gqa_bf16", "v010_mla"])
def test_bfloat16_stays_near_float32(name, engine):
    expected = np.load(FIXTURES / name / "expected.npz")
    logits = load_checkpoint(FIXTURES / name, engine=engine, dtype="bfloat16").logits(
        expected["tokens"], cached=True
    )
    assert 0 < np.abs(logits - expected["logits"]).max() < 0.1


def test_lost_adapters_warn_and_a_whole_run_does_not():
    with pytest.warns(UserWarning, match="LoRA adapters were not saved"):
        load_checkpoint(FIXTURES / "v010_lora_lost")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for name in ("v010_mha", "v010_mla", "v0414_lora_learned", "v0414_mla_moe", "v0414_gqa_bf16"):
            load_checkpoint(FIXTURES / name)


def test_a_head_that_cannot_be_replayed_says_so(tmp_path):
    run = edit(copy_run("v010_tied_lost_head", tmp_path / "run"), seed=8)
    assert "not the trained model's" in read(run).notes[0]


def test_the_lost_head_is_found_where_the_formula_is_off(monkeypatch):
    expected = values(FIXTURES / "v010_tied_lost_head")["head.weight"]
    monkeypatch.setattr("steadybench.models.readers.lost_head._draws_before_embedding", lambda model: 60)
    np.testing.assert_array_equal(values(FIXTURES / "v010_tied_lost_head")["head.weight"], expected)


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        ({"model_type": "Diffusion"}, "masked diffusion"),
        ({"causal": False}, "masked diffusion"),
        ({"paradigm": "discrete"}, "masked diffusion"),
        ({"model_type": "elf"}, "flow matching"),
        ({"model_dim": 8}, "flow matching"),
    ],
)
def test_other_paradigms_are_declined_before_the_weights_are_read(change, kind, tmp_path):
    (MadeRun(**change).save(tmp_path) / "model_weights.msgpack").write_bytes(b"damaged")
    with pytest.raises(Unsupported, match=f"{kind} model is not autoregressive"):
        read(tmp_path)


def test_variants_of_the_weight_file_read_alike(tmp_path):
    def rewrite(node):
        if isinstance(node, dict):
            return {
                str(key).removeprefix("e" * (len(str(key)) == 2)).encode(): rewrite(v)
                for key, v in node.items()
            }
        chunks = {str(index): chunk for index, chunk in enumerate(np.array_split(node.ravel(), 3))}
        shape = {str(axis): size for axis, size in enumerate(node.shape)}
        return {"raw_value": {"__msgpack_chunked_array__": True, "shape": shape, "chunks": chunks}}

    run = MadeRun(use_moe=True)
    np.testing.assert_equal(values(run.save(tmp_path / "odd", rewrite)), values(run.save(tmp_path / "plain")))


def test_reading_in_small_pieces_changes_nothing(monkeypatch):
    whole = values(FIXTURES / "v0414_lora_learned")
    monkeypatch.setattr("steadybench.models.readers.stored.CHUNK_BYTES", 700)
    for name, array in values(FIXTURES / "v0414_lora_learned").items():
        np.testing.assert_allclose(array, whole[name], atol=1e-6)


def test_a_config_as_people_save_it_gives_the_same_model(tmp_path):
    run = MadeRun(rope_scale_factor=0.0001, norm_type="layernorm").save(tmp_path)
    clean = read(run).architecture
    text = (run / "config.yaml").read_text().replace("0.0001", "1e-4").replace("dim: 24", "Dim: '24'")
    text = text.replace("layernorm", "LayerNorm").replace("false", '"No"') + "top_k: 50 # for sampling\n"
    (run / "config.yaml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert read(run).architecture == clean


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"num_blocks": 1}, "has more"),
        ({"num_blocks": 3}, "blocks/2/norm1/scale is missing"),
        ({"num_blocks": 10**9}, "`num_blocks` is 1000000000"),
        ({"expansion": 3}, "the config implies"),
        ({"norm_type": "rmsnorm"}, "has LayerNorm weights"),
        ({"norm_type": "batchnorm"}, "one of layernorm, rmsnorm"),
        ({"weight_tying": False}, "head/kernel is missing"),
        ({"head_size": 5}, "must equal"),
        ({"rope_scale_factor": "1,5"}, "`rope_scale_factor` is '1,5'"),
        ({"use_moe": "maybe"}, "true or false"),
    ],
)
def test_a_config_that_does_not_fit_its_weights_is_refused(change, message, tmp_path):
    with pytest.raises(BenchmarkError, match=message):
        read(edit(MadeRun(norm_type="layernorm").save(tmp_path), **change))


def test_weights_that_the_config_leaves_out_are_noted(tmp_path):
    run = edit(MadeRun(differential=True).save(tmp_path), differential=False)
    assert "not used under this config" in read(run).notes[0]


def test_sizes_come_from_the_weights_and_dead_ones_are_not_counted(tmp_path):
    assert read(FIXTURES / "v010_mha").architecture.vocab_size == 54
    assert read(FIXTURES / "v0414_mla_moe").architecture.kv_heads == 2
    old, new = (read(MadeRun(old=old, mla=True).save(tmp_path / str(old))) for old in (True, False))
    stored = sum(array.size for array in jax.tree.leaves(MadeRun(mla=True).tree))
    assert parameter_count(old.architecture) == parameter_count(new.architecture) == stored


def test_random_weights_are_seeded_and_only_on_request(tmp_path):
    (MadeRun().save(tmp_path) / "model_weights.msgpack").unlink()
    with pytest.raises(BenchmarkError, match="random_weights=True"):
        load_checkpoint(tmp_path)
    with pytest.warns(UserWarning, match="random"):
        first, second = (load_checkpoint(tmp_path, random_weights=True) for _ in range(2))
    assert all((a == b).all() and np.std(a) > 0 for a, b in zip(first.weights, second.weights, strict=True))


def test_a_file_of_other_weights_is_named(tmp_path):
    (MadeRun().save(tmp_path) / "model_weights.msgpack").write_bytes(pack({"conv": np.zeros(3, np.float32)}))
    with pytest.raises(BenchmarkError, match="neither `embed` nor `wte`"):
        read(tmp_path)


@pytest.mark.parametrize("tokens", [[[37]], [[-1]], [[0.5]], [[]], [[1], [1, 2]], [[0] * 41]])
def test_tokens_that_the_model_cannot_take_are_refused(tokens, tmp_path):
    with pytest.raises(BenchmarkError, match="token"):
        load_checkpoint(MadeRun().save(tmp_path)).logits(tokens)


def test_costs_of_a_small_model_by_hand(tmp_path):
    model = read(MadeRun(kv_heads=2, num_blocks=1).save(tmp_path)).architecture
    block, head = 24 * 48 + 24 * 24 + 3 * 24 * 48, 37 * 24
    vectors = 3 * 24 + 24 + 96 + 24
    assert costs.cache_bytes(model, "bfloat16", 3, 10) == 3 * 10 * 2 * 2 * 6 * 2
    assert costs.decode_work(model, "float32", 3, 10) == {
        "tokens": 3,
        "flops": 3 * (2 * (block + head) + 10 * 4 * 24),
        "bytes": 4 * (block + head + vectors + 3 * 10 * 24 + 3 * 37),
    }
    assert costs.prefill_work(model, "float32", 10)["flops"] == 2 * (10 * block + head) + 55 * 4 * 24
    windowed = dataclasses.replace(model, windows=(4,))
    assert costs.prefill_work(windowed, "float32", 10)["flops"] == 2 * (10 * block + head) + 34 * 4 * 24
    assert costs.decode_work(windowed, "float32", 1, 10) == costs.decode_work(model, "float32", 1, 4)


def test_only_chosen_experts_are_active(tmp_path):
    model = read(MadeRun(use_moe=True, num_blocks=1).save(tmp_path)).architecture
    assert parameter_count(model) - costs.active_parameter_count(model) == 3 * (3 * 24 * 48 + 96 + 24)
