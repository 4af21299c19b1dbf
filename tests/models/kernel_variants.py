"""Builds kernel_check.cc for each instruction set that the kernels tell apart, and finds a way to run it."""

import platform
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from steadybench.models.engines.native import library
from steadybench.toolchain.build import NoCompiler, compiler
from steadybench.toolchain.cpu import cpu_flags

CHECK = Path(__file__).with_name("kernel_check.cc")
SIMULATION = Path(__file__).with_name("simulated_x86.h")
BOCHS = Path(__file__).parents[2] / "scripts" / "bochs-run"
MACHINE = platform.machine().replace("arm64", "aarch64")


@dataclass(frozen=True)
class Variant:
    name: str
    machine: str
    flags: str
    features: str  # as in /proc/cpuinfo
    emulated_cpu: str  # one with little more than these features, so that a stray instruction faults
    says: str  # how the check's line must start, which shows that it took this variant's branches

    @property
    def on_this_cpu(self) -> bool:
        return self.machine == MACHINE and set(self.features.split()) <= cpu_flags()


AVX2 = "avx2 fma f16c bmi2"
AVX512 = f"{AVX2} avx512f avx512bw avx512cd avx512dq avx512vl"
VNNI = f"{AVX512} avx512_vnni"
BF16 = f"{VNNI} avx512_bf16"
# fmt: off
VARIANTS = (
    Variant("x86-64", "x86_64", "-march=x86-64", "", "",
            "ok: 4 lanes, portable, widened"),
    Variant("avx2", "x86_64", "-march=haswell", AVX2, "corei7_haswell_4770",
            "ok: 8 lanes, AVX2, widened"),
    Variant("avx-vnni", "x86_64", "-march=haswell -mavxvnni", f"{AVX2} avx_vnni", "arrow_lake",
            "ok: 8 lanes, AVX-VNNI, widened"),
    Variant("avx512", "x86_64", "-march=skylake-avx512", AVX512, "corei7_skylake_x",
            "ok: 16 lanes, AVX-512, widened"),
    Variant("avx512-vnni", "x86_64", "-march=cascadelake", VNNI, "tigerlake",
            "ok: 16 lanes, AVX-512 VNNI, widened"),
    Variant("avx512-bf16", "x86_64", "-march=cooperlake", BF16, "sapphire_rapids",
            "ok: 16 lanes, AVX-512 VNNI, AVX-512 BF16"),
    Variant("neon", "aarch64", "-march=armv8-a", "", "cortex-a72",
            "ok: 4 lanes, portable, widened"),
    Variant("neon-dot", "aarch64", "-march=armv8.2-a+dotprod", "asimddp", "neoverse-n1",
            "ok: 4 lanes, NEON dot product, widened"),
)
# fmt: on


class Unavailable(Exception):
    """This machine cannot build or run a variant."""


@dataclass(frozen=True)
class Means:
    name: str
    build: Sequence[str]
    launcher: Sequence[str] = ()


def compiler_for(variant: Variant) -> list[str]:
    if variant.machine != MACHINE:
        cross = f"{variant.machine}-linux-gnu-g++"
        if not shutil.which(cross):
            raise Unavailable(f"needs Debian's g++-{variant.machine.replace('_', '-')}-linux-gnu")
        return [cross]
    try:
        command = compiler(cxx=True)[0]
    except NoCompiler as error:
        raise Unavailable(str(error)) from error
    if not accepts([*command, *variant.flags.split()]):
        raise Unavailable(f"needs a compiler that knows {variant.flags}")
    return command


def accepts(command: Sequence[str], source: str = "") -> bool:
    probe = subprocess.run([*command, "-E", "-xc++", "-"], input=source, capture_output=True, text=True)
    return probe.returncode == 0


def real_instructions(variant: Variant) -> Means:
    build = [*compiler_for(variant), *variant.flags.split()]
    if variant.on_this_cpu:
        return Means("this CPU", build)
    if variant.machine == "aarch64":
        if not shutil.which("qemu-aarch64"):
            raise Unavailable("needs Debian's qemu-user")
        launcher = ["qemu-aarch64", "-cpu", variant.emulated_cpu]
        return Means(f"QEMU's {variant.emulated_cpu}", [*build, "-static"], launcher)
    if (sys.platform, MACHINE) != ("linux", "x86_64"):
        raise Unavailable("needs Linux on x86-64")
    return Means(f"Bochs's {variant.emulated_cpu}", [*build, "-static"], [str(BOCHS), variant.emulated_cpu])


def simulated(variant: Variant) -> Means:
    """The variant's source on an AVX2 CPU."""
    if MACHINE != "x86_64" or not set(AVX2.split()) <= cpu_flags():
        raise Unavailable("needs a CPU with AVX2")
    command = compiler_for(variant)
    if not accepts(command, "#if !__has_include(<simde/x86/avx512/dpbf16.h>)\n#error\n#endif\n"):
        raise Unavailable("needs Debian's libsimde-dev")
    features = [f"-DSIMULATE_{feature.upper()}" for feature in variant.features.split()]
    return Means("SIMDe", [*command, "-march=haswell", "-Wno-psabi", "-include", str(SIMULATION), *features])


def run_check(means: Means, flags: Sequence[str], folder: Path, rounds: int) -> str:
    """What the check printed, after its exit status if it failed."""
    program = folder / "check"
    subprocess.run(
        [*means.build, *flags, *library.FLAGS, f"-I{library.FOLDER}", CHECK, "-o", program], check=True
    )
    ran = subprocess.run([*means.launcher, program, str(rounds)], stdout=subprocess.PIPE, text=True)
    return (f"exit status {ran.returncode}: " if ran.returncode else "") + ran.stdout.strip()
