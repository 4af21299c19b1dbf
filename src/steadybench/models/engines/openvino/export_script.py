"""Runs in the exporter's environment, and imports nothing of ours. Arguments: its packages, the model, the result."""

import json
import sys
import traceback
from pathlib import Path

UNSUPPORTED, FAILED = 3, 4  # exit codes. The last line of the output says why
TASK = "text-generation-with-past"


def _why_not(folder: Path) -> str | None:
    import transformers
    from optimum.exporters.tasks import TasksManager
    from packaging.version import Version

    written = json.loads((folder / "config.json").read_bytes())
    kind, version = written["model_type"], transformers.__version__
    try:
        recipe = TasksManager.get_supported_tasks_for_model_type(
            kind, "openvino", library_name="transformers"
        )[TASK]
    except KeyError:
        return f"optimum-intel does not export the architecture {kind}"
    low, high = (
        getattr(recipe.func, f"{end}_TRANSFORMERS_VERSION", None) or version for end in ("MIN", "MAX")
    )
    if kind not in transformers.CONFIG_MAPPING or not Version(str(low)) <= Version(version) <= Version(
        str(high)
    ):
        return f"optimum-intel does not export the architecture {kind} with its transformers {version}"
    read = transformers.AutoConfig.from_pretrained(folder).to_dict()
    if not _holds(read.get("rope_parameters"), written.get("rope_parameters")):
        return f"the exporter's transformers {version} reads this model's rope_parameters differently"
    return None


def _holds(read: object, written: object) -> bool:
    """Defaults may have been added."""
    if isinstance(written, dict):
        return isinstance(read, dict) and all(_holds(read.get(key), value) for key, value in written.items())
    return written is None or read == written


def _export(folder: str, out: str) -> None:
    import optimum.exporters.openvino.model_configs  # noqa: F401  (registers the architectures)
    from optimum.exporters.openvino import main_export
    from optimum.intel import OVConfig

    if reason := _why_not(Path(folder)):
        print(f"\n{reason}", flush=True)
        sys.exit(UNSUPPORTED)
    # Without a dtype, it quantises a model of over a billion weights.
    main_export(
        folder,
        out,
        TASK,
        ov_config=OVConfig(dtype="fp32"),
        library_name="transformers",
        local_files_only=True,
    )


if __name__ == "__main__":
    sys.path.insert(0, sys.argv[1])
    try:
        _export(*sys.argv[2:])
    except Exception as error:
        traceback.print_exc()
        print(f"\n{type(error).__name__}: {' '.join(str(error).split()):.300}")
        sys.exit(FAILED)
