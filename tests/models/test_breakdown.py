import contextlib
import random
from collections import Counter

import pytest
from made_runs import MadeRun
from test_model_engines import ready_points

from steadybench import BenchmarkError, load_checkpoint
from steadybench.measure.devices import Device
from steadybench.models.breakdown import PART_COLUMNS, PARTS, split
from steadybench.models.breakdown.suite import SUITE
from steadybench.models.decoder import scopes
from steadybench.pipeline.config import parse_config
from steadybench.pipeline.registry import enabled_suites
from steadybench.plugin import PlanContext
from steadybench.traces.scopes import ns_by_call, placed_operations, shared_ns


def plan(folder, **config):
    return SUITE.subjects(
        PlanContext(parse_config({"checkpoints": str(folder), **config}), folder.parent / "work"), Device()
    )


class FakeWatcher:
    """Its steps take `parts`, times the machine's `slowness`, and watching adds to the rest."""

    def __init__(self, parts, overhead=0.0, slowness=1.0):
        self.parts, self.overhead, self.slowness = dict(zip(PARTS, parts, strict=True)), overhead, slowness
        self.now, self.watched = 0.0, False

    def run(self):
        parts = self.parts | {"rest": self.parts["rest"] + self.overhead * self.watched}
        parts = {part: seconds * self.slowness for part, seconds in parts.items()}
        if self.watched:
            parts["head"] += len(self.steps) == 3  # a pause of the machine
            self.steps.append(parts)
        self.now += sum(parts.values())

    @contextlib.contextmanager
    def watching(self):
        self.watched = True
        yield
        self.watched = False


@pytest.mark.parametrize("slowness", [1, 1.4])
def test_drift_and_pauses_are_taken_out_but_the_cost_of_watching_is_not(slowness):
    watcher = FakeWatcher([0.003, 0.005, 0.001, 0.001], overhead=0.002, slowness=slowness)
    found = split.split(watcher, [0.009, 0.010, 0.013], lambda: watcher.now)
    assert [found[column] for column in PART_COLUMNS] == pytest.approx([3, 5, 1, 3])
    assert found["pct_of_step"] == pytest.approx(120)


def test_a_part_that_was_not_seen_is_no_zero():
    watcher = FakeWatcher([0, 0.005, 0.001, 0.004])
    with pytest.raises(BenchmarkError, match="no operation of the part attention"):
        split.split(watcher, [0.01], lambda: watcher.now)


def test_overlapping_spans_share_each_moment():
    rng = random.Random(0)
    for _ in range(50):
        starts = [rng.randrange(60) for _ in range(rng.randrange(1, 12))]
        spans = [((start, start + rng.randrange(15)), rng.choice("abc")) for start in starts]
        expected = Counter()
        for moment in range(80):
            running = {name for (start, end), name in spans if start <= moment < end}
            expected.update({name: 1 / len(running) for name in running})
        assert {name: ns for name, ns in shared_ns(spans).items() if ns} == pytest.approx(dict(expected))
    named = [((0, 5), "a"), ((12, 15), "a"), ((18, 25), "b"), ((22, 24), "b"), ((31, 33), "b")]
    assert ns_by_call([(10, 20), (30, 40)], named) == [{"a": 3, "b": 2}, {"b": 2}]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_every_product_of_a_compiled_step_is_placed_although_xla_drops_their_sources(dtype, tmp_path):
    run = MadeRun(dim=256, head_size=64, kv_heads=2, vocab_size=512).save(tmp_path)
    text = load_checkpoint(run, dtype=dtype).compile_step(1, 40).compiled.as_text()
    placed = placed_operations(text, {scopes.ATTENTION, scopes.FEED_FORWARD, scopes.HEAD})
    entry = text[text.index("ENTRY") :]
    products = Counter(
        each.scope for name, each in placed.items() if each.multiplies and f"%{name} = " in entry
    )
    assert products == {scopes.ATTENTION: 2 * 4, scopes.FEED_FORWARD: 2 * 2, scopes.HEAD: 1}


def split_of(folder, engine):
    (point,) = ready_points(plan(folder, engines=engine, breakdown={"contexts": 9, "batch_size": 2})[0])
    assert point.result.checked and point.result.workload["tokens"] == 2
    found = point.case.statistics([0.01])
    assert all(found[column] > 0 for column in PART_COLUMNS)
    assert sum(found[column] for column in PART_COLUMNS) == pytest.approx(found["pct_of_step"] / 10)


@pytest.fixture
def short_bursts(monkeypatch):
    monkeypatch.setattr(split, "BURST_S", 0)
    monkeypatch.setattr(split, "ALTERNATIONS", 1)


@pytest.mark.parametrize("options", [{}, {"mla": True, "use_moe": True}], ids=["plain", "MLA and experts"])
def test_our_decoder_is_split(options, engine, tmp_path, short_bursts):
    split_of(MadeRun(num_blocks=1, **options).save(tmp_path), engine)


@pytest.mark.parametrize("family", ["llama", "gpt2", "mixtral"])
def test_transformers_is_split(family, save_tiny, short_bursts):
    split_of(save_tiny(family, intermediate_size=32)[1], "transformers")


def test_laps_go_to_the_module_that_took_them(tiny_llama, monkeypatch):
    from steadybench.models.breakdown import lapped
    from steadybench.models.engines.hf_transformers import open_engine
    from steadybench.models.source import inspect_folder

    engine, now = open_engine(inspect_folder(tiny_llama[1]), "float32", [], Device()), [0]
    block, body = engine.model.model.layers[1], engine.model.model
    costs = {block.input_layernorm: 1, block.self_attn.o_proj: 2, block.post_attention_layernorm: 10}
    costs |= {block.mlp: 20, body.norm: 100, engine.model.lm_head: 200, body.embed_tokens: 1000}
    for module in costs:
        module.register_forward_pre_hook(lambda module, _: now.append(now[-1] + costs[module]))
    monkeypatch.setattr(lapped, "perf_counter", lambda: now[-1])
    watcher = lapped.Watcher(engine, engine.decode(1, 5))
    with watcher.watching():
        watcher.run()
    assert watcher.steps == [{"attention": 3, "feed_forward": 30, "head": 300, "rest": 1000}]
    assert "forward" not in vars(block)


def test_it_follows_decode_and_other_engines_are_skipped_without_converting(tiny_llama):
    assert "breakdown" not in enabled_suites(parse_config({}))
    assert "breakdown" in enabled_suites(parse_config({"breakdown": {"contexts": 8}}))
    ours, other = plan(tiny_llama[1], engines=["xla", "openvino"], decode={"contexts": [16, 8]})
    assert [(point.params["context"], point.outcome) for point in ours.points] == [(8, None), (16, None)]
    assert {point.outcome[0] for point in other.points} == {"skipped"}
    assert not other.products and other.needs is None
