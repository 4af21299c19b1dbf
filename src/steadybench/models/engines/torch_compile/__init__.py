"""The engine `torch-compile`."""

from steadybench.plugin.kinds import Engine

ENGINE = Engine("torch-compile", f"{__name__}.engine:build", formats=())
