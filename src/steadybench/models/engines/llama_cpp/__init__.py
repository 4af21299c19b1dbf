"""The engine `llama.cpp`."""

from steadybench.plugin.kinds import Engine

ENGINE = Engine("llama.cpp", f"{__name__}.engine:build", formats=())
