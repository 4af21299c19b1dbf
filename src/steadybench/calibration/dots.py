"""The peaks of a CPU's dot-product instructions, from the loop of dots.c."""

import ctypes
from collections.abc import Set
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from steadybench.calibration.kernels import GIVEN_LOOP, Kernels
from steadybench.calibration.peak import peak_case
from steadybench.errors import SkipCase
from steadybench.measure.case import BenchmarkCase
from steadybench.toolchain.build import shared_library
from steadybench.toolchain.cpu import cpu_flags

SOURCE = Path(__file__).with_name("dots.c")
ITEM_BITS = {"int8": 8, "bfloat16": 16}
# Units that can outrun the instructions below, and that no other case measures.
FASTER_UNITS = {"int8": {"amx_int8", "i8mm", "sve", "sme"}}


@dataclass(frozen=True)
class Instruction:
    dtype: str
    feature: str  # as Linux spells it
    name: str
    bits: int

    @property
    def flag(self) -> str:
        return f"-D{self.name.upper()}_{self.bits}"

    @property
    def products(self) -> int:
        return self.bits // ITEM_BITS[self.dtype]

    def total(self, chains: int, steps: int, product: int, multiplier: int) -> int:
        """What one call of the loop must return, given the constants of dots.c."""
        starts = range(1, chains + 1)
        if self.name == "vpmaddubsw":
            # Its step is a multiply-with-carry in base 256, and so a multiplication modulo this.
            modulus = 256 * multiplier - 1
            return (
                self.bits // 16 * sum(start * pow(multiplier, steps, modulus) % modulus for start in starts)
            )
        return self.bits // 32 * sum(starts) + self.products * chains * steps * product


INSTRUCTIONS = (  # the fastest first
    Instruction("int8", "avx512_vnni", "vpdpbusd", 512),
    Instruction("int8", "avx512bw", "vpmaddubsw", 512),
    Instruction("int8", "avx_vnni", "vpdpbusd", 256),
    Instruction("int8", "avx2", "vpmaddubsw", 256),
    Instruction("int8", "asimddp", "sdot", 128),
    Instruction("bfloat16", "avx512_bf16", "vdpbf16ps", 512),
)


def best_instruction(dtype: str, features: Set[str]) -> Instruction:
    """Raises SkipCase if none is a ceiling for this CPU."""
    if faster := sorted(features & FASTER_UNITS.get(dtype, set())):
        raise SkipCase(
            f"this CPU has {faster[0]}, which may be faster and is not measured: {dtype} has no peak"
        )
    for instruction in INSTRUCTIONS:
        if instruction.dtype == dtype and instruction.feature in features:
            return instruction
    raise SkipCase(f"this CPU lists no {dtype} dot product that can be measured")


def dot_case(kernels: Kernels, dtype: str) -> BenchmarkCase:
    """Raises BuildError where the compiler lacks the instruction. Its library is its own, so no other peak is lost."""
    instruction = best_instruction(dtype, cpu_flags())
    library = ctypes.CDLL(str(shared_library("dots", [SOURCE], [instruction.flag])))
    chains, steps, product, multiplier = (
        ctypes.c_int.in_dll(library, name).value for name in ("chains", "steps", "product", "multiplier")
    )
    expected = [instruction.total(chains, steps, product, multiplier)] * kernels.threads

    def run(calls: int) -> tuple[float, np.ndarray]:
        return kernels.run(GIVEN_LOOP, calls, np.empty(0, np.uint64), library.dot_loop)

    return peak_case(
        lambda: run(1)[1],
        lambda totals: totals.tolist() == expected,
        {"flops": 2 * instruction.products * chains * steps * kernels.threads},
        {"method": f"native, {instruction.bits}-bit {instruction.name}"},
        timer=lambda calls: run(calls)[0],
    )
