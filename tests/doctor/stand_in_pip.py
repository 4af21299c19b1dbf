"""Takes pip's place in an empty environment. It writes only the files by which builds are told apart."""

import os
import shutil
import sys
from pathlib import Path

PACKAGES = Path(__file__).parent
CUDAS = {"cpu": None, "cu126": "12.6", "cu129": "12.9", "cu130": "13.0"}


def remove(name):
    for folder in PACKAGES.glob(f"{name.replace('-', '_')}-*.dist-info"):
        shutil.rmtree(folder)


def add(name, version, record=""):
    remove(name)
    (folder := PACKAGES / f"{name.replace('-', '_')}-{version}.dist-info").mkdir()
    (folder / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    (folder / "RECORD").write_text(record)


def add_torch(version):
    public, _, tag = version.partition("+")
    add("torch", version)
    (PACKAGES / "torch").mkdir(exist_ok=True)
    (PACKAGES / "torch" / "__init__.py").touch()
    cuda = CUDAS[tag] if tag else "12.8" if public == "2.10.0" else "13.0"
    (PACKAGES / "torch" / "version.py").write_text(f"cuda: Optional[str] = {cuda!r}\n")


def install(words):
    if "--index-url" in words and os.environ.get("NO_TORCH_INDEX"):
        sys.exit("no route to the index")
    for word in words:
        version = word.removeprefix("torch").lstrip("=")
        if word.startswith("torch==") and not (PACKAGES / f"torch-{version}.dist-info").exists():
            if "+cu" in version and "--index-url" not in words:
                sys.exit("no matching distribution")
            add_torch(version)
        if word.startswith("jax[cuda"):
            add("jaxlib", "0.10.2")
            add(f"jax-cuda{word[8:10]}-plugin", "0.10.2")
            add(f"nvidia-cudnn-cu{word[8:10]}", "9")
        if word == "jax[cuda13]" or word.startswith(".[test"):
            add("nvidia-cuda-nvrtc", "13", "nvidia/cu13/lib/libnvrtc.so.13,,\n")


def main(words):
    if "--constraint" in words:
        pins = Path(words.pop(words.index("--constraint") + 1)).read_text()
        if "torch==2.10.0" in words and "\ntorch==" in pins:
            sys.exit("conflicting requirements")
    words = [word for word in words if word not in ("--disable-pip-version-check", "--progress-bar", "off")]
    if words != ["--version"]:
        with (PACKAGES / "calls").open("a") as file:
            print(*words, file=file)
    if words[0] == "install":
        install(words)
    for name in words[2:] if words[0] == "uninstall" else ():
        remove(name)


main(sys.argv[1:])
