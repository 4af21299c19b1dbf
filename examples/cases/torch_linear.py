"""The full form of a case: a backward pass, a count of work and a check of its own."""

import torch

from steadybench import BenchmarkCase


def setup(params):
    torch.manual_seed(0)
    return torch.nn.Linear(512, 512, bias=False), torch.randn(params["batch"], 512)


@torch.no_grad()
def forward(prepared):
    layer, x = prepared
    return layer(x)


def backward(prepared):
    layer, x = prepared
    return torch.autograd.grad(layer(x).sum(), layer.weight)


def check(params, fixture, prepared, output):
    layer, x = fixture
    if isinstance(output, tuple):  # the backward mode's gradients
        return torch.allclose(output[0], x.sum(0).expand(512, 512), atol=1e-3)
    return torch.allclose(output.double(), x.double() @ layer.weight.double().T, atol=1e-3)


CASES = [
    BenchmarkCase(
        name="linear",
        group="layers",
        params=({"batch": 64},),
        setup=setup,
        prepare=lambda fixture: fixture,
        run=forward,
        backward=backward,
        metrics=lambda params, *_: {"rows": params["batch"]},
        units=("rows",),
        modes=("hot_op", "backward"),
        check=check,
    )
]
