import pytest

from steadybench.models.engines.limits import max_context, sliding_window


@pytest.mark.parametrize(
    ("config", "window"),
    [
        ({}, None),
        ({"model_type": "mistral"}, 4096),
        ({"model_type": "mistral", "sliding_window": None}, None),
        ({"model_type": "llama", "sliding_window": 8}, None),
        ({"model_type": "qwen2", "sliding_window": 8}, None),
        ({"model_type": "qwen2", "sliding_window": 8, "use_sliding_window": True}, 8),
        ({"sliding_window": 8, "layer_types": ["full_attention"]}, None),
        ({"model_type": "mistral3", "text_config": {"model_type": "mistral", "sliding_window": 8}}, 8),
    ],
)
def test_only_a_window_that_a_layer_uses_counts(config, window):
    assert sliding_window(config) == window


def test_the_max_context_is_the_language_models():
    assert max_context({"max_position_embeddings": 77, "text_config": {"max_position_embeddings": 64}}) == 64
    assert max_context({"max_position_embeddings": -1, "n_positions": 32}) == 32
    assert max_context({"text_config": None}) is None
