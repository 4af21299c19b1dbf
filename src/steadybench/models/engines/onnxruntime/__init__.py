"""The engine `onnxruntime`."""

from steadybench.plugin.kinds import Engine

ENGINE = Engine("onnxruntime", f"{__name__}.engine:build", formats=())
