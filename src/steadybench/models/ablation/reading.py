"""From `architectures.base` to a config, whether it is inline, in a file or on the Hub. No weights are read."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from steadybench.errors import BenchmarkError
from steadybench.files.text import read_settings
from steadybench.measure.suite import Json
from steadybench.models import hub, lookalikes, run_keys
from steadybench.models.ablation.base import ORIGIN, Base, cause_of
from steadybench.models.ablation.dantinox import KEYS, DantinoxBase
from steadybench.models.ablation.huggingface import FRIENDLY, HuggingFaceBase
from steadybench.models.ablation.settings import plain_value
from steadybench.models.configs import read_json_config, read_run_config, regular
from steadybench.models.hub_names import Reference
from steadybench.models.readers import dantinox_config, huggingface
from steadybench.models.readers.hf_families import FAMILIES
from steadybench.models.weight_files import RUN_WEIGHTS, entries, some

_DANTINOX_TYPES = ("none", "autoregressive", "diffusion", "elf")
_JSON = "config.json"
_HOW = "Give a DantinoX config.yaml, a Hugging Face config.json, the folder of one, or hf:ORG/NAME."


def read_base(given: str | Json) -> Base:
    try:
        return _from_file(_located(given)) if isinstance(given, str) else _inline(dict(given))
    except BenchmarkError as error:
        raise BenchmarkError(f"`architectures.base`: {cause_of(error)}") from error


def _is_huggingface(values: Json) -> bool:
    return str(values.get("model_type")).strip().lower() not in _DANTINOX_TYPES


def _located(given: str) -> Path:
    if hub.is_hub_name(given):
        return _fetched(given)
    path = Path(os.path.expanduser(given))
    if not os.path.exists(path):
        raise BenchmarkError(f"{given} does not exist (looked from {Path.cwd()}). {_HOW}")
    if not path.is_dir():
        return path
    files = entries(path)
    run_config = files.get("config.yaml") or files.get("config.yml")
    if _JSON in files and (not run_config or _is_huggingface(read_json_config(files[_JSON]))):
        return files[_JSON]  # a trainer's own config.yaml may lie beside it
    if not run_config:
        raise BenchmarkError(f"{given} holds no config. {_HOW}")
    return run_config


def _fetched(entry: str) -> Path:
    reference = Reference.parse(entry)
    if reference is None or reference.is_file:
        raise BenchmarkError(f"{entry}: not the name of a model. Write hf:ORG/NAME.")
    name = reference.below(_JSON)
    try:
        path = reference.cached(name) or reference.download([name]) / name
    except Exception as error:  # the client's errors share no base class across its releases
        cause = " ".join(str(error).split())[:300]
        raise BenchmarkError(
            f"{entry}: its {_JSON} could not be downloaded ({cause}). Check the name and the network."
        ) from error
    if not path.is_file():
        raise BenchmarkError(f"{entry}: no {_JSON} was found. Check the name and the network.")
    return path


def _from_file(path: Path) -> Base:
    is_json = path.suffix.lower() == ".json"
    content = read_json_config(path) if is_json else read_settings(regular(path))
    if _is_huggingface(content):
        try:
            return _huggingface(path, content if is_json else plain_value(content))
        except ValueError as error:
            raise BenchmarkError(f"{path}: {error}.") from error
    values = read_run_config(path)
    if values.keys().isdisjoint(KEYS):
        raise BenchmarkError(f"{path}: it describes no model. {_HOW}")
    _require_model_type(path, values)
    if entries(path.parent).keys().isdisjoint(RUN_WEIGHTS):  # a trainer's own config has no slips
        run_keys.review(path, values)
    named = dantinox_config.run_options(path, values).values
    return DantinoxBase({key: value for key, value in named.items() if key not in run_keys.SHORT_NAMES})


def _inline(values: dict[str, Any]) -> Base:
    if _is_huggingface(values):
        base = _huggingface(ORIGIN, values)
        if friendly := [key for key in values if key in FRIENDLY and base.model_type in FAMILIES]:
            raise BenchmarkError(
                f"a Hugging Face config has no `{friendly[0]}`. Use its own keys here, or move that one to `vary`."
            )
        return base
    flat: dict[str, Any] = {}
    for key, value in values.items():  # DantinoX's files have sections, which it merges
        section = value if isinstance(value, dict) else {key: value}
        if twice := [name for name in section if flat.get(name, section[name]) != section[name]]:
            raise BenchmarkError(f"`{twice[0]}` is given twice. Keep one.")
        flat |= section
    _require_model_type(ORIGIN, flat)
    if unknown := [key for key in flat if key not in run_keys.KNOWN and key not in KEYS]:
        lookalikes.refuse(ORIGIN, lookalikes.meant(unknown, KEYS))
        names = some([f"`{key:.60}`" for key in unknown])
        raise BenchmarkError(f"DantinoX does not know {names}. Correct or remove each.")
    lookalikes.refuse(ORIGIN, run_keys.of_flow_matching(flat))
    dantinox_config.run_options(ORIGIN, flat)
    if "top_k_mlp" in flat:  # then `top_k` is for sampling
        flat.pop("top_k", None)
    return DantinoxBase(flat)


def _require_model_type(path: Path, values: Json) -> None:
    if own := [key for key in ("num_attention_heads", "num_hidden_layers") if key in values]:
        raise BenchmarkError(
            f"{path}: `{own[0]}` is a key of Hugging Face, whose configs name their family. Add `model_type: llama`."
        )


def _huggingface(path: Path, values: Json) -> HuggingFaceBase:
    base = HuggingFaceBase(values)
    if base.model_type in FAMILIES:
        huggingface.require_as_meant(path, base.values)
    return base
