"""Kernel time, from real CPU traces and from accelerator traces built to the profilers' layouts."""

import gzip
import json

import jax
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from steadybench.errors import BenchmarkError
from steadybench.measure.devices import Device
from steadybench.measure.profiler import kernel_seconds
from steadybench.traces.kernels import trace_kernel_seconds, union_ns
from steadybench.traces.read import read_events

KERNEL, COPY = {"kernel_details": "regs:32", "hlo_module": "jit_f"}, {"memcpy_details": "size:8"}
HOST = {"/host:CPU": {"python": [("PjitFunction(f)", 0, 900, {})]}}
# {plane: {line: [(name, start_us, duration_us, stats)]}}
GPU = HOST | {
    "/device:GPU:0": {
        "Stream #7(Compute)": [("gemm", 10, 30, KERNEL), ("gemm", 100, 30, KERNEL)],
        "Stream #8(Compute,MemcpyH2D)": [("add", 30, 20, KERNEL), ("MemcpyH2D", 60, 9, COPY)],
        "XLA Ops": [("dot", 10, 200, KERNEL)],
    }
}
TPU_CORE = {
    "XLA Modules": [("jit_f(1)", 10, 40, {}), ("jit_f(1)", 70, 40, {})],
    "XLA Ops": [("dot", 5, 200, {})],
}
TPU = HOST | {"/device:TPU:0": TPU_CORE, "/device:TPU:1": TPU_CORE}
CPU = {
    "/host:CPU": {
        "python": [("PjitFunction(f)", 0, 900, {}), ("while", 10, 50, {"hlo_op": "while"})],
        "tf_XLAEigen/1": [("add", 20, 10, {"hlo_op": "add"}), ("dot", 100, 1, {"hlo_op": "dot", "_p": 7})],
        "tf_XLAEigen/2": [("end: dot", 129, 1, {"_c": 7})],
    }
}


def write_xplane(path, planes):
    def plane_text(name, lines):
        events = [event for line in lines.values() for event in line]
        ids = {
            key: n for n, key in enumerate({*(e[0] for e in events), *(k for e in events for k in e[3])}, 1)
        }

        def stat(key, value):
            kind = "int64_value" if isinstance(value, int) else "str_value"
            return f"stats {{ metadata_id: {ids[key]} {kind}: {json.dumps(value)} }}"

        def event(name, start, length, stats):
            times = f"offset_ps: {start * 10**6} duration_ps: {length * 10**6}"
            return (
                f"events {{ metadata_id: {ids[name]} {times} {' '.join(stat(*s) for s in stats.items())} }}"
            )

        parts = [
            f'lines {{ name: "{line}" {" ".join(event(*e) for e in own)} }}' for line, own in lines.items()
        ]
        for kind in ("event", "stat"):
            parts += [
                f'{kind}_metadata {{ key: {n} value {{ id: {n} name: "{key}" }} }}' for key, n in ids.items()
            ]
        return f'planes {{ name: "{name}" {" ".join(parts)} }}'

    text = " ".join(plane_text(*plane) for plane in planes.items())
    (path / "host.xplane.pb").write_bytes(jax.profiler.ProfileData.text_proto_to_serialized_xspace(text))


def write_chrome(path, planes):
    entries = []
    for pid, (plane, lines) in enumerate(planes.items()):
        entries.append({"ph": "M", "pid": pid, "name": "process_name", "args": {"name": plane}})
        for tid, (line, events) in enumerate(lines.items()):
            where = {"pid": pid, "tid": tid}
            entries.append({"ph": "M", **where, "name": "thread_name", "args": {"name": line}})
            for name, start, length, stats in events:
                args = {key: str(value) for key, value in stats.items() if key not in ("_p", "_c")}
                entries.append(
                    {"ph": "X", **where, "name": name, "ts": start, "dur": length}
                    | ({"args": args} if args else {})
                )
    (path / "host.trace.json.gz").write_bytes(
        gzip.compress(json.dumps({"traceEvents": [*entries, {}]}).encode())
    )


@pytest.mark.parametrize("write", [write_xplane, write_chrome])
@pytest.mark.parametrize(
    ("planes", "kind", "microseconds"), [(GPU, "cuda", 70), (TPU, "tpu", 80), (CPU, "cpu", 80)]
)
def test_nothing_is_counted_twice(tmp_path, write, planes, kind, microseconds):
    write(tmp_path, planes)
    assert (
        trace_kernel_seconds(tmp_path, kind)
        == trace_kernel_seconds(tmp_path)
        == pytest.approx(microseconds / 1e6)
    )


def test_a_torch_gpu_trace_counts_kernels_alone(tmp_path):
    spans = [("cpu_op", 900, 0, 500), ("gpu_user_annotation", 0, 5, 300), ("gpu_memcpy", 0, 5, 5)]
    spans += [("kernel", 0, 10, 30), ("kernel", 0, 30, 20), ("cuda_runtime", 900, 1, 400)]
    entries = [
        {"ph": "X", "cat": cat, "pid": pid, "tid": 7, "ts": ts, "dur": dur} for cat, pid, ts, dur in spans
    ]
    (tmp_path / "t.json").write_text(json.dumps({"traceEvents": entries}))
    assert trace_kernel_seconds(tmp_path / "t.json") == pytest.approx(40e-6)


def test_cpu_work_is_not_reported_as_a_gpus(tmp_path):
    write_xplane(tmp_path, CPU)
    with pytest.raises(BenchmarkError, match="no cuda kernel"):
        trace_kernel_seconds(tmp_path, "cuda")


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(0, 50))))
def test_the_union_is_the_time_covered(spans):
    assert union_ns(spans) == len({tick for span in spans for tick in range(*span)})


JSON = st.recursive(
    st.none() | st.integers() | st.floats() | st.sampled_from(["X", "M", "process_name", "cpu_op"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["traceEvents", "ph", "ts", "dur", "pid", "name", "args", "cat"]), inner
        )
    ),
)


@given(
    content=JSON.map(lambda value: json.dumps(value).encode()) | st.binary(),
    suffix=st.sampled_from([".json", ".pb"]),
)
def test_a_damaged_trace_is_a_clear_error(tmp_path_factory, content, suffix):
    path = tmp_path_factory.getbasetemp() / f"fuzzed{suffix}"
    path.write_bytes(content)
    try:
        assert trace_kernel_seconds(path) > 0
    except BenchmarkError as error:
        assert "fuzzed" in str(error)


def jax_call():
    x = jax.numpy.ones((128, 128))
    scan = jax.jit(lambda x: jax.lax.scan(lambda y, _: (jax.numpy.tanh(y @ x), None), x, length=5)[0])
    return lambda: scan(x).block_until_ready()


def torch_call():
    x = torch.ones(256, 256)
    return lambda: torch.matmul(x, x)


@pytest.mark.parametrize(("framework", "make"), [("jax", jax_call), ("torch", torch_call)])
def test_a_real_trace_is_kept_and_its_kernels_fit_inside_it(tmp_path, framework, make):
    call, trace = make(), tmp_path / "kept" / "t.json.gz"
    call()
    seconds = kernel_seconds(call, 3, framework, Device(), trace)
    work = [event for event in read_events(trace) if "hlo_op" in event.stats or event.category == "cpu_op"]
    assert 0 < trace_kernel_seconds(trace) < sum(event.end_ns - event.start_ns for event in work) / 1e9
    runs = {event.stats["run_id"] for event in work if "run_id" in event.stats}
    assert len(runs) + sum(event.name == "aten::mm" for event in work) == 3  # none of the warm-up
    assert seconds == pytest.approx(trace_kernel_seconds(trace), rel=0.01)


@pytest.mark.parametrize("framework", ["jax", "torch"])
def test_no_kernel_is_an_error_and_not_zero(framework):
    with pytest.raises(BenchmarkError, match="saw no cpu kernel"):
        kernel_seconds(lambda: None, 2, framework, Device(), None)
