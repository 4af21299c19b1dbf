import pytest
import torch

from steadybench.measure.devices import Device

pytest.importorskip("spconv")


def test_the_average_pool_keeps_every_channel(monkeypatch):
    """Only the grouping of rows by batch needs CUDA, so that is stood in for."""
    from steadybench.sparse.backends import spconv

    rows = torch.tensor([[0, 1, 0], [2, 3, 4]]), torch.tensor([2, 3])
    monkeypatch.setattr(spconv.sp_ops, "global_pool_rearrange", lambda coords, batch_size: rows)
    backend = spconv.Spconv(Device(threads=torch.get_num_threads()), {"allow_tf32": False})
    feats = torch.arange(20.0).reshape(5, 4)
    coords = torch.tensor([[row // 2 and 1, row, 0, 0] for row in range(5)], dtype=torch.int32)
    x = backend.tensor(feats, coords, (2, 5, 1, 1))
    means = torch.stack([feats[:2].mean(0), feats[2:].mean(0)])
    torch.testing.assert_close(backend.functions["global_avg_pool"](x), means)
    assert x.features is feats
