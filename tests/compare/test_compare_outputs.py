"""Fingerprints of outputs, and what their comparison finds."""

import json
from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse

from steadybench.compare.checkpoints import logits_rule
from steadybench.compare.outputs import Rule, compare_outputs
from steadybench.measure.fingerprint import fingerprint
from steadybench.measure.suite import Subject
from steadybench.records.result import plain

LARGE = np.random.default_rng(0).standard_normal((2000, 1000), np.float32)
ROUNDED = LARGE * (1 + 1e-6 * np.random.default_rng(1).standard_normal(LARGE.shape, np.float32))
COORDS = np.arange(12).reshape(3, 4)


@dataclass
class Fit:
    loss: float
    names: set


def sent(output):
    return json.loads(json.dumps(plain(fingerprint(output))))


def found(*pairs, **rule):
    return compare_outputs([[*map(sent, pair)] for pair in pairs], Rule(**rule))


def changed(array, index, by):
    array = array.copy()
    array[index] += by
    return array


def records(last=1.0):
    return [{"id": n, "name": str(n), "score": n / 7} for n in range(500)] + [{"score": last}]


AGREEING = {
    "rounding": (LARGE, ROUNDED),
    "the looser type": (LARGE.astype(np.float16), LARGE.astype(np.float64)),
    "layout": (LARGE, np.asfortranarray(LARGE)),
    "widths": (np.arange(9, dtype=np.int32), list(range(9))),
    "whole floats": (3, 3.0),
    "float32 as a float": (float(np.float32(0.1)), float(np.nextafter(np.float32(0.1), 1))),
    "NaN": (np.array([np.nan, np.inf, 1]), np.array([np.nan, np.inf, 1])),
    "order of keys": ({"a": 1, "b": {2, "x"}}, {"b": {"x", 2}, "a": 1}),
    "dataclass": (Fit(0.1 + 0.2, {"a"}), Fit(0.3, {"a"})),
    "records": (records(), records(1 + 1e-13)),
    "empty": (([], np.zeros((0, 3))), ([], np.zeros((0, 3)))),
    "huge": (7**9000, 7**9000),
    "sparse formats": (sparse.eye(50, format="coo"), sparse.eye(50, format="csc")),
    "order of voxels": tuple(SimpleNamespace(coords=c, feats=c * 0.5) for c in (COORDS, COORDS[::-1])),
}
DIFFERING = {
    "shape (2000, 1000) in A, shape (500, 1000) in B": (LARGE, LARGE[:500]),
    "1 of 1024 blocks, first between [1232, ": (LARGE, changed(LARGE, (1234, 5), 0.1)),
    "1024 blocks": (LARGE, LARGE * 1.001),
    "blocks, first between [0, 0]": (LARGE, LARGE[::-1]),
    "1 of 1024 blocks": (np.arange(10**6), changed(np.arange(10**6), 77, 1)),
    "at [1] it is 2 in A, 2.5 in B": ([1.0, 2.0], [1.0, 2.5]),
    "NaN": (LARGE, changed(LARGE, (3, 3), np.nan)),
    "output['a'][1] is 'x' in A, 'y' in B": ({"a": [None, "x"]}, {"a": [None, "y"]}),
    "output['a'] is missing": ({"a": 1}, {"b": 1}),
    "output.loss is 0.3 in A": (Fit(0.3, set()), Fit(0.31, set())),
    "None in B": (LARGE, None),
    "other values": (records(), records(1.001)),
    "other contents": (b"x" * 99, b"x" * 98 + b"y"),
    "['values']": (sparse.eye(50), sparse.eye(50) * 2),
    "output has other values": (np.array([1 + 1j]), np.array([1 - 1j])),
    "is 1152921504606846976 in A": (2**60, 2**60 + 1),
}


@pytest.mark.parametrize("name", AGREEING)
def test_outputs_that_agree(name):
    finding = found(AGREEING[name])
    assert (finding.outputs, finding.note) == ("same", "")


@pytest.mark.parametrize("words", DIFFERING)
def test_outputs_that_differ(words):
    finding = found(DIFFERING[words])
    assert finding.outputs == "differ" and words in finding.note


@pytest.mark.filterwarnings("ignore:Sparse CSR")
def test_jax_and_torch_arrays_meet_numpys():
    jnp, torch = pytest.importorskip("jax.numpy"), pytest.importorskip("torch")
    values = LARGE[:50]
    tensor = torch.tensor(values, requires_grad=True)
    for other in (jnp.asarray(values), jnp.asarray(values, jnp.bfloat16), tensor, tensor.bfloat16()):
        assert found((values, other)).outputs == "same"
        assert found((values * 2, other)).outputs == "differ"
    assert found((torch.eye(4).to_sparse(), 2 * torch.eye(4).to_sparse_csr())).outputs == "differ"


def test_random_inputs_leave_only_the_sizes_to_compare():
    draw = np.random.default_rng(2).random
    alike = found(*((draw(100), draw(100)) for _ in range(2)))
    assert alike.outputs == "not_compared" and "size agrees" in alike.note
    assert found(*((draw(100), draw(25)) for _ in range(2))).outputs == "differ"
    assert found((draw(10), draw(11)), (draw(12), draw(13))).outputs == "not_compared"
    partly = found(*(({"n": 5, "took": draw()}, {"n": 5, "took": draw()}) for _ in range(2)))
    assert partly.outputs == "same" and "['took']" in partly.note


def test_what_has_no_value_is_not_compared_and_not_touched():
    lazy, values, loop = iter([1, 2]), np.array([np.nan, 1.0]), []
    loop.append(loop)
    for output in (lazy, object(), None, {object(): 1}, [object()]):
        assert found((output, output)).outputs == "not_compared"
    assert found((loop, loop), (values, values)).outputs != "differ"
    assert list(lazy) == [1, 2] and np.isnan(values[0])
    assert compare_outputs([(None, sent(1))], Rule()).outputs == "not_compared"


def test_an_excused_difference_is_not_compared():
    assert found(([1, 2], [2, 1]), excuse="order").outputs == "not_compared"
    assert found(([1, 2], [1, 2]), excuse="order").outputs == "same"


def test_logits_are_judged_by_their_spread():
    logits, noise = LARGE[:30] - 100, LARGE[30:60]
    assert found((logits, (logits + 0.1 * noise)[None]), logits=0.15).outputs == "same"
    assert found((logits, logits + 0.2 * noise), logits=0.15).outputs == "differ"


def test_only_the_same_weights_must_give_the_same_logits():
    identity = {"config": {}, "weights": {"file": "1"}, "engine": "xla", "dtype": "float32"}
    a = Subject("decode", "", "", (), identity)

    def rule(first=a, **changes):
        return logits_rule(first, replace(first, identity={**first.identity, **changes}))

    assert rule(weights={"file": "2"}).never
    assert rule(engine="transformers") == Rule(logits=1e-3)
    assert rule(dtype="bfloat16").logits >= 0.15
    assert rule(dtype="int8").never and rule(engine="native", settings={"cache_type": "int8"}).never
    drawn = replace(a, identity={**identity, "weights": {}})
    assert rule(drawn, engine="transformers").never and not rule(drawn, engine="native").never
