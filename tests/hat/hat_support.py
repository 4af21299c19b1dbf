"""Writes small HAT packages, and runs their functions in this process."""

import subprocess

from steadybench.files.hashing import FileMemo
from steadybench.files.settings import parse_section
from steadybench.hat.builder import build
from steadybench.hat.package import load_package
from steadybench.hat.settings import SECTION
from steadybench.hat.suite import package_subject
from steadybench.measure.devices import Device
from steadybench.measure.harness import run_case

QUICK = {"min_time_s": 0, "min_batches": 3, "input_sets_mb": 0.05}
INCLUDES = "".join(f"#include <{name}.h>\n" for name in ("stdbool", "stdint", "stdlib", "string", "unistd"))


def _argument(name, logical, declared, usage, extra=""):
    element = declared.replace("*", "").replace("const ", "")
    types = f'logical_type = "{logical}", declared_type = "{declared}", element_type = "{element}"'
    return f'{{name = "{name}", {types}, usage = "{usage}"{extra}}}'


def scalar(name, declared, usage="input"):
    return _argument(name, "element", declared, usage)


def affine(name, declared, shape, strides, usage="input", offset=0):
    extra = f", shape = {shape}, affine_map = {strides}, affine_offset = {offset}"
    return _argument(name, "affine_array", declared, usage, extra)


def runtime(name, declared, size, usage="input"):
    return _argument(name, "runtime_array", declared, usage, f', size = "{size}"')


def function(name, *arguments, returns=None, table="functions"):
    result = scalar("", returns, "output") if returns else _argument("", "void", "void", "output")
    return f'[{table}.{name}]\nname = "{name}"\narguments = [{", ".join(arguments)}]\nreturn = {result}\n'


def write_hat(folder, *tables, link_target="code.so", dependencies=""):
    path = folder / "code.hat"
    links = f'[dependencies]\nlink_target = "{link_target}"\n{dependencies}\n'
    path.write_text("#ifdef TOML\n" + "\n".join([*tables, links]) + "#endif // TOML\n")
    return path


def compile_c(folder, source, output="code.so", flags=("-shared", "-fPIC")):
    command = ["cc", "-O1", "-xc", "-", "-xnone", *flags, "-o", folder / output]
    subprocess.run(command, input=INCLUDES + source, text=True, check=True)


def make_package(folder, source, *tables):
    compile_c(folder, source)
    return write_hat(folder, *tables)


def reference(folder, source):
    """A value for `references`, from the source of a function named `f`."""
    (folder / "reference.py").write_text("import numpy as np\n" + source)
    return f"{folder / 'reference.py'}:f"


def subject_of(path, device="cpu", **settings):
    section = parse_section(QUICK | settings, SECTION)
    return package_subject(load_package(path), section, Device.named(device), FileMemo())


def case_of(path, name=None, device="cpu", **settings):
    subject = subject_of(path, device, **settings)
    point = next(point for point in subject.points if name in (None, point.case))
    return build(subject, Device.named(device))(point)


def time_here(path, name=None, **settings):
    case = case_of(path, name, **settings)
    return run_case(case, case.params[0])
