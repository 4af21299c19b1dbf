"""Whether this machine has the operating system and the CPU that a package requires."""

import platform
import re
from dataclasses import dataclass

from steadybench.hat.package import Target
from steadybench.toolchain.cpu import cpu_flags

_ARCHITECTURES = {"amd64": "x8664", "x64": "x8664", "arm64": "aarch64", "armv8": "aarch64"}

# Features that LLVM and the kernel name differently, after `_plain`. Any one name suffices.
_KERNEL_NAMES = {
    "64bit": ("lm",),
    "aesni": ("aes",),
    "avx512": ("avx512f",),
    "bmi": ("bmi1",),
    "crc": ("crc32",),
    "crc32": ("sse42",),
    "dotprod": ("asimddp",),
    "evex512": ("avx512f",),
    "fma3": ("fma",),
    "fparmv8": ("fp",),
    "fullfp16": ("fphp",),
    "lse": ("atomics",),
    "lzcnt": ("abm",),
    "neon": ("asimd",),
    "pclmul": ("pclmulqdq",),
    "prfchw": ("3dnowprefetch",),
    "rdrnd": ("rdrand",),
    "sahf": ("lahflm",),
    "sha": ("shani",),
    "sse3": ("pni",),
    "x87": ("fpu",),
}
# A default Accera build lists every feature of its host. No compiler emits these for a
# computation, and kernels and hypervisors often hide them.
_SYSTEM_FEATURES = {
    *(
        "cldemote",
        "clzero",
        "enqcmd",
        "fsgsbase",
        "hreset",
        "invpcid",
        "kl",
        "lwp",
        "mwaitx",
        "pconfig",
        "pku",
    ),
    *("ptwrite", "rdpid", "rdpru", "sgx", "shstk", "uintr", "waitpkg", "wbnoinvd", "widekl"),
    *("xsave", "xsavec", "xsaveopt", "xsaves"),
    *("clflushopt", "clwb", "hle", "movdir64b", "movdiri", "rdseed", "rtm", "serialize", "tsxldtrk"),
}


@dataclass(frozen=True)
class Host:
    os: str
    architecture: str
    features: frozenset[str]  # empty where the system does not list them


def this_host() -> Host:
    system = platform.system().lower()
    name = "macos" if system == "darwin" else system
    return Host(name, platform.machine(), cpu_flags())


def unmet_requirements(target: Target, host: Host) -> list[str]:
    """One phrase for each requirement that the host does not meet."""
    unmet = []
    if target.os and target.os != host.os:
        unmet.append(f"it needs {target.os}, and this is {host.os}")
    if target.architecture and _family(target.architecture) != _family(host.architecture):
        unmet.append(f"it needs an {target.architecture} CPU, and this is {host.architecture}")
    elif host.features and (missing := _missing_features(target, host)):
        unmet.append(f"this CPU lacks {', '.join(missing)}")
    return unmet


def refusal(unmet: list[str]) -> str:
    return f"{'; '.join(unmet)}. If the file asks for more than its code uses, set `check_target` to false."


def _missing_features(target: Target, host: Host) -> list[str]:
    present = {_plain(feature) for feature in host.features} | _SYSTEM_FEATURES
    listed = (name for entry in target.extensions for name in re.split(r"[,\s]+", entry))
    # LLVM writes "-feature" for one that the code does not use.
    required = dict.fromkeys(name.lstrip("+") for name in listed if not name.startswith("-"))
    return [
        name
        for name in required
        if (plain := _plain(name)) and present.isdisjoint([plain, *_KERNEL_NAMES.get(plain, ())])
    ]


def _plain(name: str) -> str:
    return re.sub(r"[._-]", "", name.lower())


def _family(architecture: str) -> str:
    return _ARCHITECTURES.get(_plain(architecture), _plain(architecture))
