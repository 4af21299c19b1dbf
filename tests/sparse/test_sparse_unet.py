"""The UNet: its check, and its time by layer."""

from importlib.util import find_spec

import pandas as pd
import pytest
from test_sparse_catalogue import restore_threads, run  # noqa: F401

from steadybench.sparse import layers
from steadybench.sparse.backends.builtin import Builtin

NAMES = ["stem", "down1", "encoder1", "down2", "encoder2", "up2", "decoder2", "up1", "decoder1", "head"]


@pytest.mark.parametrize("backend", ["builtin", "spconv"])
def test_it_passes_on_odd_and_flat_ranges_and_splits_its_time(backend):
    if backend != "builtin" and not find_spec(backend):
        pytest.skip(f"{backend} is not installed")
    for layout in ("line", "block3"):
        result = run(groups="unet", backends=backend, layouts=layout, sizes=301)["unet", "cold_op"]
        assert (result.status, result.checked, result.workload["n_out"]) == ("ok", True, 301)
        assert sum(result.details[f"layer_{name}_pct"] for name in NAMES) == pytest.approx(100)


@pytest.mark.parametrize("spoilt", range(13))
def test_one_lost_tap_in_any_convolution_is_caught(spoilt, monkeypatch):
    real, made = Builtin.convolution, []

    def convolution(self, kind, weight, dataflow):
        made.append(weight := weight.clone())
        weight[len(weight) // 2] *= len(made) - 1 != spoilt
        return real(self, kind, weight, dataflow)

    monkeypatch.setattr(Builtin, "convolution", convolution)
    assert run(groups="unet", modes="cold_op")["unet", "cold_op"].status == "wrong" and len(made) == 13


def test_the_table_has_a_row_for_each_layer_and_they_add_up_to_the_timed_call():
    point = {
        "case": "unet",
        "device": "cpu",
        "backend": "builtin",
        "mode": "hot_op",
        "layout": "$a$.ply",
        "n": 8,
    }
    point |= {"channels": 4, "dtype": "float32", "median_ms": 8.0, "layers_sum_pct": 50.0, "hardware": "x"}
    sparse = pd.DataFrame([point | {"layer_stem_pct": 20, "layer_head_pct": 60}, point | {"case": "relu"}])
    table = layers.table(sparse)
    assert table[["layer", "layer_ms", "share_pct"]].to_numpy().tolist() == [["stem", 2, 25], ["head", 6, 75]]
    figure = layers.plot(table)
    assert [bar.get_width() for bar in figure.axes[0].patches] == [2, 6]
    assert any("At 1 of the points" in text.get_text() for text in figure.texts)
    assert layers.table(sparse[["case"]]).empty
