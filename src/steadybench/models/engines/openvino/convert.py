"""A checkpoint is exported once, in float32. Each other format is made from that."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import openvino as ov
from openvino import opset13 as ops
from openvino._offline_transformations import compress_model_transformation

from steadybench.errors import BenchmarkError, Unsupported
from steadybench.measure.remote import how_it_ended
from steadybench.models.engines.openvino import export_script, exporter, graph
from steadybench.plugin.kinds import Source

GROUP_SIZES = (128, 64, 32, 16)  # the first is NNCF's default
_WHOLE_ROW = -1
_KEPT = (graph.MODEL_FILE, "openvino_model.bin", "config.json", "generation_config.json")
_NARROW = {"f16": (ov.Type.f16, np.float16), "bf16": (ov.Type.bf16, ml_dtypes.bfloat16)}


def export(source: Source, out: Path) -> None:
    from steadybench.models.engines.staging import staged

    with staged(source, out) as folder:
        done = subprocess.run(
            [sys.executable, "-P", export_script.__file__, exporter.packages(), folder, out],
            env=os.environ | {"HF_HUB_OFFLINE": "1"},
            stdout=subprocess.PIPE,  # only its verdict; the libraries write to the log
            text=True,
            errors="replace",
        )
    verdict = done.stdout.strip().rpartition("\n")[2]
    if done.returncode == export_script.UNSUPPORTED:
        raise Unsupported(verdict)
    if done.returncode:
        cause = verdict if done.returncode == export_script.FAILED else f"it {how_it_ended(done.returncode)}"
        raise BenchmarkError(
            f"{source.config_path.parent}: optimum-intel could not export it ({cause}). See the log, or use "
            "another engine."
        )
    for path in out.iterdir():
        if path.name not in _KEPT:  # such as an empty tokenizer that it makes up
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def _exported(source: Source) -> ov.Model:
    assert source.converted
    return graph.read([source.converted / graph.MODEL_FILE])


def _save(model: ov.Model, source: Source, out: Path) -> None:
    assert source.converted
    ov.save_model(model, out / graph.MODEL_FILE, compress_to_fp16=False)
    for path in source.converted.glob("*config.json"):
        shutil.copyfile(path, out / path.name)


def _widened_on_use(constant: ov.op.Constant) -> ov.Output:
    """Compiling folds a plain Convert away. Only this pass gives Python one that is marked to stay."""
    given = ops.parameter([2], np.float32)
    product = ops.multiply(given, np.array([2, 3], np.float32))
    compress_model_transformation(ov.Model([ops.result(product)], [given]))
    convert = product.input_value(1).get_node()
    convert.input(0).replace_source_output(constant.output(0))
    convert.set_friendly_name(f"{constant.get_friendly_name()}/widened")
    convert.validate_and_infer_types()
    return convert.output(0)


def narrow(source: Source, out: Path, kind: str) -> None:
    """Only the matrices, as optimum does with a 16-bit checkpoint: RoPE's frequencies need their 32 bits."""
    model, (own_type, numpy_type) = _exported(source), _NARROW[kind]
    for weight in graph.weights(model):
        if weight.is_matrix:
            values = weight.stored.data.astype(numpy_type)
            if not np.isfinite(values).all() and np.isfinite(weight.stored.data).all():
                raise Unsupported(f"the weights are too large for {kind}")
            tensor = ov.Tensor(own_type, weight.stored.shape)
            tensor.data.view(np.uint16)[...] = values.view(np.uint16)
            constant = ov.op.Constant(tensor)
            constant.set_friendly_name(weight.stored.get_friendly_name())
            weight.output.replace(_widened_on_use(constant))
    _save(model, source, out)


def compress(source: Source, out: Path, mode: str) -> None:
    import nncf

    model, group_size = _exported(source), None
    if mode.startswith("int4"):
        rows = {each.row_length for each in graph.weights(model) if each.is_matrix and not each.is_table}
        group_size = next((size for size in GROUP_SIZES if not any(row % size for row in rows)), _WHOLE_ROW)
    model = nncf.compress_weights(model, mode=nncf.CompressWeightsMode(mode), group_size=group_size)
    # The export asks for a float16 cache. Like optimum, leave that of a quantised model to OpenVINO.
    options = model.get_rt_info("runtime_options").value
    model.set_rt_info(
        {name: each for name, each in options.items() if name != "KV_CACHE_PRECISION"}, "runtime_options"
    )
    _save(model, source, out)
