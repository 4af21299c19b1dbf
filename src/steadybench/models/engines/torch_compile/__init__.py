"""The engine `torch-compile`: transformers with a static cache, under torch.compile."""

from steadybench.files.settings import Setting, choice
from steadybench.models.engines import ATTENTION, TORCH_DTYPES
from steadybench.models.engines.installed import absent
from steadybench.plugin.kinds import Engine
from steadybench.toolchain.build import compiler_version

_MODES = ("auto", "default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")

ENGINE = Engine(
    "torch-compile",
    f"{__name__}.engine:build",
    ("torch", "transformers", "torchao", "triton"),
    formats=("huggingface", "peft"),
    devices=("cpu", "cuda"),
    identity=lambda device: {"compiler": compiler_version(cxx=True)},
    dtypes=TORCH_DTYPES,
    settings={
        "mode": Setting(
            "auto", choice(*_MODES), "torch.compile's; auto is reduce-overhead on a GPU, else default"
        ),
        "attention": ATTENTION,
    },
    missing=lambda source, device: absent("transformers"),
    compile_s=120.0,
    forks=False,  # Inductor is told of its cache by an environment variable
)
