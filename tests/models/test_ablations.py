"""`architectures`: which models a sweep gives, and what it refuses."""

import json
import re
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from made_runs import copy_run

from steadybench import BenchmarkError, load_checkpoint
from steadybench.files.bundle import bundle
from steadybench.files.text import read_argument
from steadybench.measure.devices import Device
from steadybench.models.ablation.sweep import combinations
from steadybench.models.architecture import parameter_count
from steadybench.models.costs import active_parameter_count
from steadybench.models.hub_names import Reference
from steadybench.models.readers.formats import read_architecture
from steadybench.models.suite import DECODE
from steadybench.models.target import TARGET
from steadybench.pipeline.config import load_config, parse_config
from steadybench.plugin import PlanContext

SMALL = {"dim": 64, "n_heads": 8, "num_blocks": 2, "vocab_size": 128}
LLAMA = {
    **{"model_type": "llama", "hidden_size": 64, "num_attention_heads": 8, "num_key_value_heads": 8},
    **{"head_dim": 8, "num_hidden_layers": 2, "intermediate_size": 160, "vocab_size": 128},
}
NEOX = {key: value for key, value in LLAMA.items() if key not in ("head_dim", "num_key_value_heads")}
NEOX["model_type"] = "gpt_neox"
KINDS = {"attention": ["mha", "gqa", "mla"]}


def sweep(base, vary, **options):
    section = parse_config({"architectures": {"base": base, "vary": vary, **options}})["architectures"]
    return {each.name: each for each in combinations(section)}


def heads(base, vary):
    """(heads, key/value heads, head size) of each."""
    return [(e.model.n_heads, e.model.kv_heads, e.model.head_size) for e in sweep(base, vary).values()]


def subjects(config):
    return DECODE.subjects(PlanContext(config, Path("work")), Device())


@pytest.mark.parametrize("base", [{"num_blocks": 2}, SMALL, LLAMA], ids=["bare", "dantinox", "llama"])
def test_every_kind_of_attention_at_every_width(base):
    found = sweep(base, KINDS | {"dim": [256, 512]})
    assert list(found)[:3] == ["attention=mha dim=256", "attention=mha dim=512", "attention=gqa dim=256"]
    for each in found.values():
        model = read_architecture(each.source)  # as a worker reads it
        assert (model.attention_type.lower(), model.dim) == (each.columns["attention"], each.columns["dim"])
        assert model == each.model and model.n_heads * model.head_size == model.dim
        assert each.columns["varied"] == "attention,dim"
    caches = [found[f"attention={kind} dim=256"].model.cache_values_per_token for kind in KINDS["attention"]]
    assert caches[0] == 4 * caches[1] > 4 * caches[2]


def test_a_variation_is_the_model_of_its_config_written_by_hand():
    by_hand = {
        "attention": "mla",
        "down_dim_q": 32,
        "down_dim_kv": 16,
        "rope_dim": 4,
        "ffn": "moe",
        "top_k": 1,
    }
    Path("run").mkdir()
    Path("run/config.yaml").write_text(yaml.dump(SMALL | by_hand))
    (found,) = sweep(SMALL, {"attention": "mla", "ffn": "moe", "top_k": 1}).values()
    assert found.columns["adjusted"] == "down_dim_q=32 down_dim_kv=16 rope_dim=4"
    with pytest.warns(UserWarning, match="random"):
        assert found.model == load_checkpoint("run", random_weights=True).architecture


@pytest.mark.parametrize(
    ("base", "vary", "expected"),
    [
        (SMALL, {"dim": [32, 128]}, [(8, 8, 4), (8, 8, 16)]),
        (SMALL | {"head_size": 8, "kv_heads": 4}, {"dim": [32, 128]}, [(4, 2, 8), (16, 8, 8)]),
        (SMALL | {"head_size": 8, "kv_heads": 8}, {"n_heads": [4, 16]}, [(4, 4, 16), (16, 16, 4)]),
        (SMALL | {"attention": "mha"}, {"kv_heads": [1, 8]}, [(8, 1, 8), (8, 8, 8)]),
        (SMALL | {"kv_heads": 4}, {"attention": "mha, gqa, mqa"}, [(8, 8, 8), (8, 4, 8), (8, 1, 8)]),
        (SMALL, {"head_size": [4, 32]}, [(16, 16, 4), (2, 2, 32)]),
        (SMALL, {"n_heads, head_size": [[2, 8], [3, 4]]}, [(2, 2, 8), (3, 3, 4)]),
        (LLAMA | {"num_key_value_heads": 2}, {"dim": [32, 128]}, [(4, 1, 8), (16, 4, 8)]),
        (LLAMA, {"hidden_size": [32, 128]}, [(8, 8, 4), (8, 8, 16)]),
        (LLAMA, {"num_attention_heads": [4, 16]}, [(4, 4, 16), (16, 16, 4)]),
        (LLAMA, {"num_key_value_heads": [1, 4]}, [(8, 1, 8), (8, 4, 8)]),
        (LLAMA | {"model_type": "qwen3", "head_dim": 32}, {"hidden_size": 128}, [(8, 8, 32)]),
        ({"model_type": "gpt2", "n_layer": 1}, {"dim": [128, 256]}, [(2, 2, 64), (4, 4, 64)]),
    ],
)
def test_the_heads_follow(base, vary, expected):
    assert heads(base, vary) == expected


def test_dim_scales_the_mlp_and_hidden_size_does_not():
    widths = [
        next(iter(sweep(LLAMA, {key: 128}).values())).model.hidden_dim for key in ("dim", "hidden_size")
    ]
    assert widths == [320, 160]


@pytest.mark.parametrize(
    ("base", "vary", "reason"),
    [
        (SMALL, {"dim": [64, 100]}, "100 is not a multiple of the number of heads (8)"),
        (SMALL, {"kv_heads": [2, 3]}, "8 query heads cannot be shared among 3"),
        (SMALL, {"attention": "mha", "kv_heads": [8, 2]}, "`mha` has 8 key/value heads"),
        (SMALL, {"attention": "gqa", "n_heads": [2, 1]}, "needs fewer key/value heads"),
        (SMALL | {"pos_encoding": "learned"}, {"attention": ["mha", "mla"]}, "MLA needs rotary"),
        (SMALL | {"use_swiglu": False}, {"activation": ["relu", "rleu"]}, "'rleu'. Set it to one of"),
        (SMALL | {"use_swiglu": False}, {"activation": ["silu", "swish"]}, "same model as activation=silu"),
        (LLAMA, {"num_key_value_heads": [2, 3]}, "cannot be shared among 3"),
        (LLAMA, {"kv_heads": 2, "attention": ["gqa", "mla"]}, "`kv_heads` would be 8 in this model"),
        ({"model_type": "gpt2"}, {"attention": ["mha", "gqa"]}, "has only `mha`"),
        (LLAMA | {"model_type": "phi3"}, {"attention": ["mha", "mla"]}, "no form with MLA"),
        (NEOX, {"model_type": ["llama", "qwen2"]}, "32 key/value heads by default"),
        (NEOX, {"hidden_size": [64, 65]}, "65 is not a multiple"),
    ],
)
def test_an_impossible_combination_is_skipped_with_its_reason(base, vary, reason):
    good, bad = subjects(parse_config({"architectures": {"base": base, "vary": vary}}))
    assert good.points[0].outcome is None and good.columns["weights"] == "random"
    assert bad.points[0].outcome[0] == "skipped" and reason in bad.points[0].outcome[1]
    assert all(key in bad.columns for key in vary)


def test_a_key_without_effect_on_some_gives_their_model_once():
    found = sweep(SMALL, {"attention": ["mha", "mla"], "down_dim_kv": [8, 16]})
    assert [bool(each.source) for each in found.values()] == [True, False, True, True]
    first = found["attention=mha down_dim_kv=8"]
    assert "`down_dim_kv` has no effect" in first.columns["note"]
    other = sweep(SMALL, {"attention": "mha, mla", "down_dim_kv": [4, 8]})["attention=mha down_dim_kv=4"]
    assert other.source.config == first.source.config
    assert "`n_experts` has no effect" in sweep(SMALL | {"n_experts": 8}, None)["base"].columns["note"]


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"vary": {"n_head": [2, 4]}}, "`n_head` changes nothing in this model. Did you mean `n_heads`?"),
        ({"vary": {"num_key_value_heads": 2}}, "Did you mean `kv_heads`?"),
        ({"vary": {"lr": [0.1, 0.2]}}, "`lr` changes nothing"),
        ({"vary": {"n_experts": [2, 4]}}, "It needs `ffn: moe`"),
        ({"vary": {"attention": ["mha", "gqq"]}}, "the nearest is `gqa`"),
        ({"vary": {"status": [1, 2]}}, "`status` is a column"),
        ({"vary": {"moe": [True, False]}}, "Vary `ffn: [mlp, moe]`"),
        ({"vary": {"median_ms": {"a": {"dim": 8}}}}, "`median_ms` is a column"),
        ({"vary": {"dim": {"small": {"dim": 8}}}}, "another heading"),
        ({"vary": {"dim": []}}, "no values"),
        ({"vary": {"size": [{"dim": 8}]}}, "to name each choice"),
        ({"vary": {"dim, n_heads": [[8, 2], [16]]}}, "lists of 2 values"),
        ({"vary": {"dim": [8], "size": {"a": {"dim": 16}}}}, "`dim` is set twice"),
        ({"vary": {"dim": list(range(1, 41)), "n_heads": list(range(1, 41))}}, "over 1,000 combinations"),
        ({"vary": {"expansion": [2, 4]}, "match_params": True}, "would undo the varied `expansion`"),
        ({"vary": KINDS, "match_params": ["dim"]}, "`dim` is not in `vary`"),
        ({"match_params": 25}, "a count such as 25M"),
        ({"base": None, "vary": KINDS}, "needs a `base`"),
        ({"base": SMALL | {"num_layers": 4}}, "did you mean `num_blocks`?"),
        ({"base": SMALL | {"colour": "red"}}, "does not know `colour`"),
        ({"base": SMALL | {"vocab_size": "32,000"}}, "plain digits"),
        ({"base": {"num_attention_heads": 4}}, "Add `model_type: llama`"),
        ({"base": "nowhere"}, "nowhere does not exist"),
        ({"base": "."}, "holds no config"),
        ({"base": LLAMA | {"attention": "gqa"}}, "has no `attention`"),
        ({"base": LLAMA, "vary": {"attention_dropout": [0, 0.1]}}, "changes nothing"),
        ({"base": LLAMA, "vary": {"sliding_window": [4, 8]}}, "changes nothing"),
        ({"base": LLAMA, "vary": {"dim": 32, "hidden_size": 32}}, "set one thing"),
        ({"base": NEOX, "vary": {"dim": [32, 64]}}, "vary its own keys"),
        ({"base": NEOX, "match_params": True}, "cannot be counted"),
    ],
)
def test_a_mistake_stops_the_run_and_names_its_fix(section, message):
    with pytest.raises(BenchmarkError, match=re.escape(message)):
        subjects(parse_config({"architectures": {"base": SMALL} | section}))


def test_keys_vary_together_or_as_named_choices():
    assert list(sweep(SMALL, {"dim, num_blocks": [[32, 4], [64, 1]]})) == [
        "dim=32 num_blocks=4",
        "dim=64 num_blocks=1",
    ]
    dense, sparse = sweep(SMALL, {"kind": {"dense": None, "sparse": {"ffn": "moe", "n_experts": 8}}}).values()
    assert (dense.name, dense.model.experts, sparse.model.experts.count) == ("kind=dense", None, 8)
    assert sparse.columns == {"varied": "kind", "kind": "sparse", "adjusted": "ffn=moe n_experts=8"}
    kinds = sweep(SMALL, {"attention": {"gqa": None, "mla": {"expansion": 2}, "wide": {"expansion": 8}}})
    assert [each.model.attention_type for each in kinds.values()] == ["GQA", "MLA", "MHA"]


@given(
    st.sampled_from([SMALL, LLAMA]),
    st.lists(st.sampled_from(["mha", "gqa", "mqa", "mla"]), min_size=1, unique=True),
    st.integers(150_000, 3_000_000),
)
def test_matching_comes_near_and_ignores_the_other_values(base, kinds, target):
    for name, each in sweep(base, {"attention": kinds}, match_params=target).items():
        miss = 100 * (parameter_count(read_architecture(each.source)) / target - 1)
        assert abs(miss) <= 1 and each.columns["params_off_pct"] == pytest.approx(miss, abs=1e-3)
        alone = sweep(base, {"attention": each.columns["attention"]}, match_params=target)[name]
        assert alone.source == each.source


def test_what_is_matched_to_what():
    def counts(vary, count=parameter_count, **options):
        return [count(each.model) for each in sweep(SMALL, vary, **options).values()]

    narrow, wide = counts({"dim": [64, 128]})
    near = {"rel": 0.01}
    across = counts({"dim": [64, 128]} | KINDS, match_params="attention")
    assert across == pytest.approx([narrow] * 3 + [wide] * 3, **near)
    deep = counts({"num_blocks": [1, 5]}, match_params=True, match_by="dim, mlp_dim")
    assert deep == pytest.approx([narrow] * 2, **near)
    active = counts({"ffn": "moe"}, active_parameter_count, match_params=True, match_active=True)
    assert active == pytest.approx([narrow], **near)
    assert counts(KINDS, match_params="0.5M") == pytest.approx([5e5] * 3, **near)
    assert (
        sweep(SMALL, KINDS, match_params=True)["attention=gqa"].columns["adjusted"]
        == "kv_heads=2 mlp_dim=288"
    )
    assert "cannot have 0.141M" in sweep(SMALL, {"dim": 512}, match_params=True)["dim=512"].problem


def test_a_base_is_the_same_inline_by_path_and_from_the_hub(monkeypatch):
    def configs(base):
        return [each.source.config for each in sweep(base, KINDS).values()]

    for folder in ("own", "hf"):
        Path(folder).mkdir()
    Path("own/config.yaml").write_text(yaml.dump({"model": SMALL, "training": {"lr": 0.1}}))
    Path("hf/config.json").write_text(json.dumps(LLAMA | {"quantization_config": {"bits": 4}}))
    Path("hf/pytorch_model.bin").touch()
    asked = []
    monkeypatch.setattr(Reference, "cached", lambda self, name: None)
    monkeypatch.setattr(Reference, "download", lambda self, names: asked.extend(names) or Path("hf"))
    assert configs("own") == configs("own/config.yaml") == configs(SMALL)
    assert configs("hf") == configs("hf/config.json") == configs("hf:org/name") == configs(LLAMA)
    assert asked == ["config.json"]
    trained = sweep(str(copy_run("v0414_mla_moe", "trained")), KINDS).values()
    assert [(each.model.attention_type, each.source.weight_files) for each in trained] == [
        (kind, ()) for kind in ("MHA", "GQA", "MLA")
    ]


def test_words_on_a_command_line_are_read_as_in_a_file():
    typed = read_argument("{tie_word_embeddings: [true, no], sliding_window: [null, '16']}", "--config")
    found = sweep(LLAMA | {"model_type": "mistral"}, typed)
    assert list(found)[1:3] == [
        "tie_word_embeddings=true sliding_window=16",
        "tie_word_embeddings=false sliding_window=none",
    ]
    assert [(each.model.tied_head, each.model.windows[0]) for each in found.values()] == [
        (tied, window) for tied in (True, False) for window in (None, 16)
    ]


@pytest.mark.parametrize("family", ["llama", "qwen2", "qwen3", "mixtral", "gemma3_text", "phi3"])
def test_transformers_builds_the_same_model_from_a_config_that_it_saved(family):
    transformers, torch = pytest.importorskip("transformers"), pytest.importorskip("torch")
    from steadybench.models.engines.hf_loading import make_config

    sizes = {key: value for key, value in LLAMA.items() if key != "model_type"}
    transformers.AutoConfig.for_model(family, **sizes, pad_token_id=100).save_pretrained("saved")
    vary = KINDS | {"dim, num_blocks, vocab_size": [[32, 3, 64]]}
    built = [each for each in sweep("saved", vary, match_params="1M").values() if each.source]
    assert len(built) == (3 if family in ("llama", "qwen2", "qwen3") else 2)
    for each in built:
        with torch.device("meta"):
            config = make_config(Path("config.json"), each.source.config, has_weights=False)
            model = transformers.AutoModelForCausalLM.from_config(config)
        assert model.num_parameters() == parameter_count(each.model)


def test_the_demos_give_way_and_checkpoints_join():
    def names(config):
        return [subject.columns["checkpoint"] for subject in subjects(config)]

    run = str(copy_run("v010_mha", "mine"))
    section = {"architectures": {"base": SMALL, "vary": {"dim": [32]}}}
    assert names(parse_config(section)) == ["dim=32"]
    assert DECODE.stands_in(parse_config(section)) is None
    assert names(parse_config(section | {"checkpoints": run})) == ["mine", "dim=32"]
    assert names(TARGET.configure(parse_config(section), run)) == ["mine"]
    with pytest.raises(BenchmarkError, match="both named dim=32"):
        names(parse_config(section | {"checkpoints": str(copy_run("v010_mha", "dim=32"))}))


def test_the_example_skips_nothing():
    found = subjects(load_config([bundle() / "examples" / "ablation" / "config.yaml"]))
    assert [subject.points[0].outcome for subject in found] == [None] * 6
