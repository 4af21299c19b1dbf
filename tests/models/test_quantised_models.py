"""The engine `transformers`: its scores, its narrower dtypes, and quantised folders."""

import numpy as np
import pytest
from deployed import open_in

from steadybench.plugin.logits import prompt

torch = pytest.importorskip("torch")


@pytest.mark.parametrize(
    ("family", "options"),
    [("llama", {}), ("mistral", {"sliding_window": 5}), ("mamba", {"state_size": 4})],
)
def test_scores_in_pieces_are_those_of_one_pass(save_tiny, tmp_path, monkeypatch, family, options):
    monkeypatch.setattr("steadybench.models.engines.hf_transformers._SCORED_TOKENS", 7)
    model, folder = save_tiny(family, **options)
    tokens = prompt(53, 17)
    pieces = list(open_in(folder, tmp_path, "transformers").scores(tokens))
    assert max(map(len, pieces)) == 7
    expected = model(torch.tensor(tokens[None]).long()).logits[0].detach().numpy()
    np.testing.assert_allclose(np.concatenate(pieces), expected, atol=1e-3)


def test_float16_runs_and_says_so(tiny_llama, tmp_path):
    engine = open_in(tiny_llama[1], tmp_path, "transformers", "float16")
    assert engine.validate()["check"]
    call = engine.decode(2, 9)
    call.check(call.run())
    assert (call.details["format"], call.details["bits_per_weight"]) == ("float16", 16)
