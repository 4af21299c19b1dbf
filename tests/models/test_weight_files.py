import contextlib
import json
import tracemalloc

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_runs import MadeRun, pack
from safetensors.numpy import save

from steadybench import BenchmarkError
from steadybench.models.readers import msgpack_index, safetensors_index
from steadybench.models.readers.msgpack_index import index_msgpack
from steadybench.models.readers.safetensors_index import index_safetensors
from steadybench.models.training_log import last_val_loss

ARRAYS = {"a": np.arange(6, dtype=np.float32).reshape(2, 3), "b": np.ones(300, np.float16)}
FORMATS = {"msgpack": (index_msgpack, pack(ARRAYS)), "safetensors": (index_safetensors, save(ARRAYS))}


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("files") / "weights"


def safetensors_with(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


@pytest.mark.parametrize("kind", FORMATS)
def test_arrays_read_back_and_every_truncation_is_refused(kind, file):
    index, data = FORMATS[kind]
    file.write_bytes(data)
    arrays = index(file)
    np.testing.assert_equal({name: array.read() for name, array in arrays.items()}, ARRAYS)
    for length in range(len(data)):
        file.write_bytes(data[:length])
        with pytest.raises(BenchmarkError, match="truncated"):
            index(file)
    file.write_bytes(b"")
    with pytest.raises(BenchmarkError, match="shrank"):
        arrays["b"].read()


@pytest.mark.parametrize("kind", FORMATS)
def test_damaged_bytes_give_arrays_or_a_plain_error(kind, file):
    index, data = FORMATS[kind]
    generator, refused = np.random.default_rng(0), 0
    for _ in range(2000):
        damaged = np.frombuffer(data, np.uint8).copy()
        damaged[generator.integers(140, size=2)] = generator.choice([*range(256), *b"0123456789[]" * 10], 2)
        file.write_bytes(damaged.tobytes())
        try:
            assert all(array.expect(array.shape).read().size <= len(data) for array in index(file).values())
        except BenchmarkError:
            refused += 1
    assert refused > 500


LEAVES = st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.text() | st.binary()


@given(st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=5), inner)))
def test_any_other_msgpack_value_is_stepped_over(file, value):
    file.write_bytes(pack({"other": value, 7: {"kept": ARRAYS["a"]}, "scalar": msgpack.ExtType(3, b"1234")}))
    np.testing.assert_equal(index_msgpack(file)["7/kept"].read(), ARRAYS["a"])


HUGE = {"dtype": "F32", "shape": [1 << 20, 1 << 20], "data_offsets": [0, 4]}
SMALL = {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}


@pytest.mark.parametrize(
    ("index", "data", "message"),
    [
        (index_msgpack, b"\x81\xa1a" * 100, "nested more than"),
        (index_msgpack, b"\xdf\xff\xff\xff\xff", "truncated"),
        (index_msgpack, b"\x81\xa1a\xc9\xff\xff\xff\xff\x01", "truncated"),
        (
            index_msgpack,
            pack({"a": msgpack.ExtType(1, pack([[1 << 40], "float32", b"1234"]))}),
            "claims shape",
        ),
        (index_safetensors, (1 << 60).to_bytes(8, "little"), "truncated"),
        (index_safetensors, safetensors_with({"a": HUGE}, b"1234"), "claims shape"),
        (index_safetensors, safetensors_with({"a": SMALL, "b": SMALL}, b"1234"), "overlap"),
        (index_safetensors, safetensors_with(b"[" * 100_000), "not a JSON object"),
        (index_safetensors, b"version https://example.invalid/spec/v1\n", "git lfs pull"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_header_that_claims_too_much_allocates_nothing(index, data, message, file):
    file.write_bytes(data)
    tracemalloc.start()
    with pytest.raises(BenchmarkError, match=message):
        index(file)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6


def test_the_stated_limits_apply(file, monkeypatch):
    monkeypatch.setattr(msgpack_index, "MAX_VALUES", 50)
    monkeypatch.setattr(safetensors_index, "MAX_HEADER_BYTES", 50)
    for index, data in ((index_msgpack, pack(MadeRun().tree)), FORMATS["safetensors"]):
        file.write_bytes(data)
        with pytest.raises(BenchmarkError, match=" 50 "):
            index(file)


@pytest.mark.parametrize(
    "log",
    [
        "step,train_loss,val_loss\n0,4.0,4.1\n50,3.0,3.25\n",
        "\ufeffStep,Train_Loss,VAL_LOSS\r\n0,4.0,4.1\r\n\r\n50,3.0,3.25\r\n,,\r\n",
        "val_loss of run 7;;\n\nstep;train_loss;val_loss\n0;4,0;4,1\n50;3,0;3,25\n",
        'sep=,\n"epoch", "val loss"\n1, "3,25"\n2,\n',
        "epoch\tval_loss\n1\t325e-2\n2\t#N/A",
        "val_loss\n4,5\n3,25\n",
        "step,val_loss,ms\n0,3.25,1\nstep,val_loss,ms\n50,2.",
    ],
)
def test_training_logs_as_people_save_them(log, file):
    file.write_bytes(log.encode())
    assert last_val_loss(file) == 3.25


@pytest.mark.parametrize("log", ["", "epoch,val_loss\n", "epoch,val_loss\n1,\n"])
def test_a_log_without_a_loss_has_none(log, file):
    file.write_text(log)
    assert last_val_loss(file) is None


@pytest.mark.parametrize(
    ("log", "message"),
    [
        ("step,loss\n1,2\n", "no `val_loss` column"),
        ("step,val_loss\n1,2.0\n2,nan\n", "line 3: the last `val_loss` is nan"),
        ("step,val_loss\n1,3,25\n", "more cells than the header"),
        ("step,val_loss\n1,high\n", "not a number"),
    ],
)
def test_a_doubtful_log_gives_no_loss_but_its_cause(log, message, file):
    file.write_text(log)
    with pytest.raises(BenchmarkError, match=message):
        last_val_loss(file)


@given(st.text('01.,;\t"\n e-'))
def test_any_log_gives_a_finite_loss_or_a_plain_error(file, body):
    file.write_text("step,val_loss\n" + body)
    with contextlib.suppress(BenchmarkError):
        assert np.isfinite(last_val_loss(file) or 0)
