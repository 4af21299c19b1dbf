import pandas as pd
import pytest
from test_model_engines import ready_points, subject_of

from steadybench import WrongOutput
from steadybench.models import ranking

WINDOW, TOKEN_BYTES = 4, 2 * 2 * 8 * 4  # in one block


@pytest.fixture(scope="module")
def alternating(save_tiny):
    """Blocks 0 and 2 have the window."""
    return save_tiny("gemma2", head_dim=8, sliding_window=WINDOW, num_hidden_layers=3)[1]


@pytest.mark.parametrize(("suite", "key"), [("decode", "contexts"), ("prefill", "lengths")])
def test_a_window_bounds_the_cache(suite, key, engine, alternating):
    contexts = [3, 4, 5, 14]
    points = ready_points(subject_of(alternating, suite, engine, **{key: contexts}))
    for context, point in zip(contexts, points, strict=True):
        size = (context + 2 * min(context, WINDOW)) * TOKEN_BYTES / 1e6
        assert point.result.checked
        assert point.result.details["kv_cache_mb"] == point.result.details["kv_cache_allocated_mb"] == size
    rows = pd.DataFrame([point.result.details for point in points]).assign(context=contexts, batch_size=1)
    assert set(ranking.cache_kb_per_token(rows)) == {3 * TOKEN_BYTES / 1e3}


@pytest.mark.parametrize(("suite", "key"), [("decode", "contexts"), ("prefill", "lengths")])
def test_a_step_that_does_not_write_its_ring_is_wrong(suite, key, save_tiny, monkeypatch):
    folder = save_tiny("mistral", sliding_window=WINDOW)[1]
    monkeypatch.setattr("jax.lax.dynamic_update_slice", lambda old, *_, **__: old)
    with pytest.raises(WrongOutput, match="disagrees"):
        ready_points(subject_of(folder, suite, **{key: [10]}))


def test_transformers_reports_its_own_cache_for_latent_attention(save_tiny):
    sizes = {
        "q_lora_rank": 8,
        "kv_lora_rank": 8,
        "qk_nope_head_dim": 8,
        "qk_rope_head_dim": 4,
        "v_head_dim": 6,
    }
    folder = save_tiny("deepseek_v3", num_key_value_heads=4, first_k_dense_replace=2, **sizes)[1]
    (point,) = ready_points(subject_of(folder, "decode", "transformers", contexts=[9]))
    assert point.result.details["kv_cache_mb"] == point.result.details["kv_cache_allocated_mb"]
