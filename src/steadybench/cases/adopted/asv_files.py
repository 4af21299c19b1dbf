"""Imports a module of an asv suite, and finds its benchmarks by asv's rules."""

import importlib
import importlib.util
import inspect
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from steadybench.cases.adopted.kinds import ASV_NAME, benchmark_dir, project_of
from steadybench.measure.source_only import SourceOnlyLoader, import_local_modules_from_source


def _root_of(path: Path) -> Path:
    """The suite's top package: the `benchmark_dir` of an asv.conf.json above, or else the outermost."""
    for root in map(benchmark_dir, path.parents):
        if root and root in path.parents:
            return root
    root = path.parent
    while (root / "__init__.py").is_file() and (root.parent / "__init__.py").is_file():
        root = root.parent
    return root


def _import_root(root: Path) -> str:
    """By its path, and not from the search path, where a suite's `signal.py` or `io.py` would shadow a library."""
    name, file = re.sub(r"\W", "_", root.name), root / "__init__.py"
    if not file.is_file() or name in sys.modules or name in sys.stdlib_module_names:
        name = f"steadybench_user_{name}"
    spec = ModuleSpec(name, None, is_package=True)
    if file.is_file():
        spec = (
            importlib.util.spec_from_file_location(name, file, loader=SourceOnlyLoader(name, str(file)))
            or spec
        )
    spec.submodule_search_locations = [str(root)]
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    if file.is_file() and spec.loader:
        spec.loader.exec_module(module)
    return name


def import_module(path: Path) -> ModuleType:
    import_local_modules_from_source()
    root = _root_of(path)
    is_package = (root / "__init__.py").is_file()
    sys.path += [str(project_of(path)), str(root.parent)] if is_package else [str(project_of(path))]
    sys.path[:0] = [] if is_package else [str(path.parent)]
    parts = path.relative_to(root).with_suffix("").parts
    package = importlib.import_module(".".join([_import_root(root), *parts[:-1]]))
    if path.stem == "__init__":
        return package
    try:
        return _import_into(package, path)
    except ModuleNotFoundError as error:
        if not (path.parent / f"{error.name}.py").is_file():
            raise
    sys.path.append(str(path.parent))  # it imports a neighbour as a script would
    return _import_into(package, path)


def _import_into(package: ModuleType, path: Path) -> ModuleType:
    name = f"{package.__name__}.{path.stem.replace('.', '_')}"
    if name not in sys.modules:  # the package may have imported it
        spec = importlib.util.spec_from_file_location(name, path, loader=SourceOnlyLoader(name, str(path)))
        assert spec is not None and spec.loader is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


class Sources:
    """A benchmark's function, a new instance of its class and its module, where attributes are sought in turn."""

    def __init__(self, module: ModuleType, owner: type | None, attribute: str) -> None:
        self.instance = owner() if owner else None
        self.function = getattr(self.instance if owner else module, attribute)
        self._all = [self.function, *([self.instance] if owner else []), module]

    def get(self, name: str, default: Any = None) -> Any:
        return next(
            (value for each in self._all if (value := getattr(each, name, None)) is not None), default
        )

    def hooks(self, name: str) -> list[Any]:
        """The innermost first. asv takes `setUp` for `setup`."""
        found = (getattr(each, key) for each in self._all for key in dir(each) if key.lower() == name)
        return list(filter(callable, found))


@dataclass(frozen=True)
class Benchmark:
    name: str
    kind: str  # time, timeraw, peakmem, mem or track
    module: ModuleType
    owner: type | None
    attribute: str

    @property
    def group(self) -> str:
        return self.owner.__name__ if self.owner else ""

    def sources(self) -> Sources:
        return Sources(self.module, self.owner, self.attribute)


def benchmarks_in(module: ModuleType) -> Iterator[Benchmark]:
    for name, value in list(vars(module).items()):
        if name.startswith("_"):
            continue
        owner = value if inspect.isclass(value) and not inspect.isabstract(value) else None
        for attribute in dir(owner) if owner else [name]:
            function = inspect.getattr_static(owner, attribute, None) if owner else value
            function = function.__func__ if isinstance(function, staticmethod | classmethod) else function
            if not inspect.isfunction(function):
                continue
            own_name = getattr(function, "benchmark_name", None)
            if kind := ASV_NAME.match(own_name.rpartition(".")[2] if own_name else attribute):
                whole = own_name or (f"{name}.{attribute}" if owner else name)
                yield Benchmark(whole, (kind[1] or kind[2]).lower(), module, owner, attribute)
