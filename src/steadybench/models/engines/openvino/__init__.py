"""The engine `openvino`."""

from steadybench.plugin.kinds import Engine

ENGINE = Engine("openvino", f"{__name__}.engine:build", formats=())
