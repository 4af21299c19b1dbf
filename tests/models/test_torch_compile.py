"""The engine `torch-compile`. Inductor is slow, so all tests but one stop at Dynamo's graph."""

import numpy as np
import pytest
from deployed import open_in, planned

from steadybench.errors import SkipCase, WrongOutput
from steadybench.measure.scratch import SCRATCH
from steadybench.plugin.logits import prompt
from steadybench.toolchain.build import compiler_version

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(compiler_version(cxx=True) is None, reason="needs a C++ compiler")


@pytest.fixture(autouse=True)
def restored_dynamo():
    import torch._dynamo

    with torch._dynamo.config.patch(recompile_limit=8):
        yield
    torch.compiler.reset()


@pytest.fixture
def backend(monkeypatch):
    """Counts its graphs, and gives their outputs to `spoil`."""
    compile_ = torch.compile

    def backend(graph, inputs):
        backend.graphs += 1
        return lambda *given: [backend.spoil(each) for each in graph(*given)]

    backend.graphs, backend.spoil = 0, lambda output: output
    monkeypatch.setattr(
        torch, "compile", lambda function, mode, **rest: compile_(function, backend=backend, **rest)
    )
    return backend


@pytest.fixture(scope="module")
def llama(save_tiny):
    return save_tiny("llama", num_hidden_layers=1)[1]


def test_inductor_compiles_a_step_once_for_all_workers(llama, tmp_path, monkeypatch):
    monkeypatch.setattr(SCRATCH, "folder", tmp_path / "scratch")
    counters = torch._dynamo.utils.counters
    for cold in (True, False):
        monkeypatch.setattr(SCRATCH, "cold", cold)
        counters.clear()
        call = open_in(llama, tmp_path, "torch-compile").decode(3, 9)
        call.check(call.run())
        counts = counters["inductor"]
        assert (counts["fxgraph_cache_miss"], counts["fxgraph_cache_hit"]) == (cold, not cold)
        assert (call.details["compile_ms"] is not None) == cold


@pytest.mark.parametrize(
    ("family", "options"), [("mistral", {"sliding_window": 5}), ("mamba", {"state_size": 4})]
)
def test_repeated_calls_are_right_with_windows_and_states(backend, save_tiny, tmp_path, family, options):
    engine = open_in(save_tiny(family, num_hidden_layers=1, **options)[1], tmp_path, "torch-compile")
    for make in (lambda: engine.prefill(7), lambda: engine.decode(3, 9)):
        call = make()
        call.run()
        call.check(call.run())
    assert "moves on" in call.details["note"]
    assert backend.graphs == 2


def test_a_wrong_program_is_caught_and_none_is_compiled_again(backend, llama, tmp_path):
    engine = open_in(llama, tmp_path, "torch-compile")
    call = engine.decode(2, 1)
    call.check(call.run())
    backend.spoil = lambda output: output * 1.01
    with pytest.raises(WrongOutput, match="uncompiled model"):
        call.check(call.run())
    engine.eager.model.config.num_hidden_layers = 0  # a guard of the program
    with pytest.raises(SkipCase, match="again in a timed call"):
        call.run()
    assert backend.graphs == 1


def test_a_graph_break_is_skipped(backend, llama, tmp_path):
    engine = open_in(llama, tmp_path, "torch-compile")
    engine.eager.model.model.embed_tokens.register_forward_hook(lambda *_: torch._dynamo.graph_break())
    with pytest.raises(SkipCase, match="cannot compile this model whole"):
        engine.prefill(2)


def test_one_program_scores_texts_of_any_length(backend, save_tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("steadybench.models.engines.hf_transformers.SCORED_TOKENS", 7)
    model, folder = save_tiny("mistral", num_hidden_layers=1, sliding_window=5)
    engine = open_in(folder, tmp_path, "torch-compile")
    for tokens in (prompt(53, 17), prompt(53, 9)[::-1].copy()):
        expected = model(torch.tensor(tokens[None]).long()).logits[0].detach().numpy()
        np.testing.assert_allclose(np.concatenate(list(engine.scores(tokens))), expected, atol=1e-3)
    assert backend.graphs == 1


def test_the_compiler_is_in_the_key_and_needed(llama, tmp_path, monkeypatch):
    assert planned(llama, tmp_path, "torch-compile").base.identity["compiler"] == compiler_version(cxx=True)
    monkeypatch.setenv("CXX", str(tmp_path / "none"))
    with pytest.raises(SkipCase, match="no working C\\+\\+ compiler"):
        open_in(llama, tmp_path, "torch-compile")
