"""A HAT package: its functions, what they need from the machine, and the files they live in."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from steadybench.errors import BenchmarkError
from steadybench.hat.document import field, list_field, parse_document, read_source
from steadybench.hat.signature import Function, parse_function, parse_kernel

MAX_FUNCTIONS = 10_000
UNTIMED_MARKS = ("Initialize", "_debug_check_allclose")


@dataclass(frozen=True)
class Target:
    """Empty text or zero means no requirement."""

    os: str = ""
    architecture: str = ""
    extensions: tuple[str, ...] = ()
    cpu_runtime: str = ""
    gpu_instruction_set: str = ""
    gpu_global_memory_kb: int = 0
    gpu_shared_memory_kb: int = 0


@dataclass(frozen=True)
class Package:
    path: Path
    names: tuple[str, ...]  # of every function, in the file's order
    functions: Mapping[str, Function]
    faults: Mapping[str, str]  # functions whose description cannot be used, with the reason
    target: Target
    link_target: str
    other_builds: tuple[str, ...]  # the same code as another kind of library
    deploy_files: tuple[str, ...]
    dependencies: tuple[str, ...]

    def function(self, name: str) -> Function:
        """The function of exactly that name."""
        if name in self.faults:
            raise BenchmarkError(f"{self.path}: function {name}: {self.faults[name]}.")
        if name not in self.functions:
            known = ", ".join(self.names[:20]) or "none"
            raise BenchmarkError(f"{self.path}: no function is named {name!r}. It has: {known}.")
        return self.functions[name]


def untimed_reason(name: str) -> str | None:
    """Why a function of this name is a helper and not a benchmark, if it is."""
    mark = next((mark for mark in UNTIMED_MARKS if mark in name), None)
    return mark and f"functions with {mark} in their name are not timed"


def load_package(path: Path) -> Package:
    """Reads the description. It runs nothing, and a faulty function spoils only itself."""
    document = parse_document(read_source(path)[0], path)
    if "functions" not in document and "device_functions" not in document:
        raise BenchmarkError(f"{path}: has no [functions] table, so it is not a HAT file.")
    try:
        return _package(path, document)
    except BenchmarkError as error:
        raise BenchmarkError(f"{path}: {error}.") from None


def _package(path: Path, document: Mapping[str, Any]) -> Package:
    hosts = field(document, "functions", dict, {})
    kernels = field(document, "device_functions", dict, {})
    if len(hosts) + len(kernels) > MAX_FUNCTIONS:
        raise BenchmarkError(f"over {MAX_FUNCTIONS} functions. Split the package")
    launched = {str(table.get("launches")) for table in hosts.values() if isinstance(table, dict)}
    names = (*hosts, *(name for name in kernels if name not in launched and name not in hosts))
    functions, faults = {}, {}
    for name in names:
        try:
            if name in hosts:
                functions[name] = parse_function(name, hosts[name], kernels)
            else:
                functions[name] = parse_kernel(name, kernels[name])
        except BenchmarkError as error:
            faults[name] = str(error)

    links = field(document, "dependencies", dict, {})
    builds = field(links, "auxiliary", dict, {})
    needed = (field(entry, "target_file", str, "") for entry in list_field(links, "dynamic", dict))
    package = Package(
        path=path,
        names=names,
        functions=functions,
        faults=faults,
        target=_target(field(field(document, "target", dict, {}), "required", dict, {})),
        link_target=field(links, "link_target", str, ""),
        other_builds=tuple(filter(None, (field(builds, k, str, "") for k in ("dynamic", "static")))),
        deploy_files=list_field(links, "deploy_files", str),
        dependencies=tuple(filter(None, needed)),
    )
    files = (package.link_target, *package.other_builds, *package.deploy_files)
    if any("\0" in name for name in (*files, *package.dependencies)):
        raise BenchmarkError("a file name in [dependencies] holds a NUL character")
    return package


def _target(required: Mapping[str, Any]) -> Target:
    cpu, gpu = field(required, "CPU", dict, {}), field(required, "GPU", dict, {})
    return Target(
        os=field(required, "os", str, "").strip().lower(),
        architecture=field(cpu, "architecture", str, "").strip().lower(),
        extensions=list_field(cpu, "extensions", str),
        cpu_runtime=field(cpu, "runtime", str, "").lower(),
        gpu_instruction_set=field(gpu, "instruction_set_version", str, ""),
        gpu_global_memory_kb=field(gpu, "min_global_memory_KB", int, 0),
        gpu_shared_memory_kb=field(gpu, "min_shared_memory_KB", int, 0),
    )
