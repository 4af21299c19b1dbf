import contextlib
import random
from collections import Counter

import numpy as np
import pytest
from made_runs import MadeRun
from test_model_engines import ready_points

from steadybench import BenchmarkError, load_checkpoint
from steadybench.measure.devices import Device
from steadybench.models.breakdown import PART_COLUMNS, split
from steadybench.models.breakdown.suite import SUITE
from steadybench.models.decoder import scopes
from steadybench.pipeline.config import parse_config
from steadybench.pipeline.registry import enabled_suites
from steadybench.plugin import PlanContext
from steadybench.traces.scopes import Operation, by_call, placed_operations, until_read


def plan(folder, **config):
    return SUITE.subjects(
        PlanContext(parse_config({"checkpoints": str(folder), **config}), folder.parent / "work"), Device()
    )


class FakeWatcher:
    """Its steps take `parts`. Watching adds `overhead` to the rest, of which a probe would find `known`."""

    def __init__(self, parts, overhead=0.0, known=0.0, slowness=1.0):
        self.parts, self.overhead, self.known = (
            np.array(each) * slowness for each in (parts, [0, 0, 0, overhead], [0, 0, 0, known])
        )
        self.now, self.watched = 0.0, False

    def run(self):
        seconds = self.parts + self.overhead * self.watched
        if self.watched:
            seconds[2] += len(self.steps) == 3  # a pause of the machine
            self.steps.append(split.Watched(seconds, self.known))
        self.now += seconds.sum()

    @contextlib.contextmanager
    def watching(self):
        self.watched = True
        yield
        self.watched = False


@pytest.mark.parametrize("slowness", [1, 1.4])
@pytest.mark.parametrize(("known", "rest_ms"), [(0, 3), (0.0005, 2), (0.0015, 1), (0.0025, 1), (0.005, 0.5)])
def test_drift_pauses_and_the_profiler_are_taken_out_but_nothing_forces_the_sum(slowness, known, rest_ms):
    watcher = FakeWatcher([0.003, 0.005, 0.001, 0.001], 0.002, known, slowness)
    found = split.split(watcher, [0.009, 0.010, 0.013], lambda: watcher.now)
    assert [found[column] for column in PART_COLUMNS] == pytest.approx([3, 5, 1, rest_ms])
    assert found["pct_of_step"] == pytest.approx(90 + 10 * rest_ms)
    assert found["pct_of_step"] + found["profiler_pct"] == pytest.approx(120)


def test_a_part_that_was_not_seen_is_no_zero():
    watcher = FakeWatcher([0, 0.005, 0.001, 0.004])
    with pytest.raises(BenchmarkError, match="no operation of the part attention"):
        split.split(watcher, [0.01], lambda: watcher.now)


def test_each_moment_goes_to_the_operations_that_run_or_to_the_next():
    rng = random.Random(0)
    for _ in range(50):
        starts = rng.sample(range(1, 60), rng.randrange(1, 12))
        spans = [((start, start + rng.randrange(1, 15)), rng.choice("abc")) for start in starts]
        expected = Counter()
        for moment in range(80):
            running = {name for (start, end), name in spans if start <= moment < end}
            later = sorted((start, name) for (start, _), name in spans if start > moment)
            running = running or {later[0][1] if 0 < len(later) < len(spans) else ""}
            expected.update({name: 1 / len(running) for name in running})
        assert next(by_call([(0, 80)], spans, []))[0] == pytest.approx(dict(expected))


def test_time_and_events_are_counted_within_each_call():
    named = [((0, 5), "a"), ((12, 15), "a"), ((18, 25), "b"), ((22, 24), "b"), ((31, 33), "b")]
    first, second = by_call([(10, 20), (30, 40)], named, [3, 12, 13, 18, 39])
    assert first == ({"": 2, "a": 3, "b": 5}, {"": 0, "a": 2, "b": 1})
    assert second == ({"": 8, "b": 2}, {"": 1, "b": 0})


def test_a_threaded_operation_ends_where_its_result_is_read():
    inputs = {"dot": [], "view": ["dot"], "head": ["view"], "beside": []}
    placed = {name: Operation(name, own, None, False) for name, own in inputs.items()}
    runs = [
        ((0, 100), "dot"),
        ((10, 40), "beside"),
        ((31, 99), "head"),
        ((200, 220), "dot"),
        ((230, 240), "head"),
    ]
    assert until_read(runs, placed) == [((0, 31), "dot"), *runs[1:]]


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
    assert all(found[column] >= 0 for column in PART_COLUMNS)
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
    assert [step.seconds.tolist() for step in watcher.steps] == [[3, 30, 300, 1000]]
    assert "forward" not in vars(block)


def test_it_follows_decode_and_other_engines_are_skipped_without_converting(tiny_llama):
    assert "breakdown" not in enabled_suites(parse_config({}))
    assert "breakdown" in enabled_suites(parse_config({"breakdown": {"contexts": 8}}))
    ours, other = plan(tiny_llama[1], engines=["xla", "openvino"], decode={"contexts": [16, 8]})
    assert [(point.params["context"], point.outcome) for point in ours.points] == [(8, None), (16, None)]
    assert {point.outcome[0] for point in other.points} == {"skipped"}
    assert not other.products and other.needs is None
