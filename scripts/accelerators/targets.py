"""Devices that are not there, described well enough for their compilers."""

from dataclasses import dataclass
from typing import Any

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30


@dataclass(frozen=True)
class Gpu:
    """From NVIDIA's data sheets and its table of compute capabilities."""

    capability: tuple[int, int]
    memory: int
    cores: int
    float_units: int  # of a core
    threads: int  # of a core
    shared: int  # the most for a block
    l2: int
    bandwidth: float
    ghz: float
    kind = "cuda"

    def describe(self) -> str:
        """XLA's `GpuTargetConfigProto`, as text."""
        major, minor = self.capability
        fields = {
            "core_count": self.cores,
            "fpus_per_core": self.float_units,
            "clock_rate_ghz": self.ghz,
            "device_memory_size": self.memory,
            "memory_bandwidth": int(self.bandwidth),
            "l2_cache_size": self.l2,
            "shared_memory_per_block": 48 * KIB,
            "shared_memory_per_block_optin": self.shared,
            "shared_memory_per_core": self.shared + KIB * (major >= 8),
            "threads_per_warp": 32,
            "threads_per_block_limit": 1024,
            "threads_per_core_limit": self.threads,
            **{f"registers_per_{part}_limit": 64 * KIB for part in ("core", "block")},
            **{f"block_dim_limit_{axis}": 2 ** (31 if axis == "x" else 16) - 1 for axis in "xyz"},
            "cuda_compute_capability": f"{{major: {major} minor: {minor}}}",
        }
        info = " ".join(f"{name}: {value}" for name, value in fields.items())
        versions = "dnn_version_info {major: 9 minor: 12} runtime_version {major: 13}"
        return f'gpu_device_info {{{info}}} platform_name: "CUDA" {versions}'

    def device(self) -> Any:
        import jax
        from jax._src import xla_bridge
        from jax._src.cudnn import fused_attention_stablehlo as cudnn
        from jax.experimental import topologies

        (device,) = topologies.get_topology_desc(
            "absent", "cuda", target_config=self.describe(), topology="1x1x1"
        ).devices
        # While it lowers, JAX asks the machine's own GPU these things.
        usual, local = xla_bridge.canonicalize_platform, xla_bridge.local_devices
        xla_bridge.canonicalize_platform = lambda name: "cuda" if name in ("cuda", "gpu") else usual(name)
        jax.local_devices = lambda *given, backend=None: [device] if backend == "gpu" else local(*given)
        cudnn.check_compute_capability = lambda least: self.capability >= tuple(map(int, least.split(".")))
        return device


@dataclass(frozen=True)
class Tpu:
    topology: str
    memory: int
    kind = "tpu"

    def device(self) -> Any:
        from jax.experimental import topologies

        return topologies.get_topology_desc(self.topology, "tpu").devices[0]


TARGETS: dict[str, Gpu | Tpu] = {
    "H100": Gpu((9, 0), 79 * GIB, 132, 128, 2048, 227 * KIB, 50 * MIB, 3.35e12, 1.98),
    "A100": Gpu((8, 0), 39 * GIB, 108, 64, 2048, 163 * KIB, 40 * MIB, 1.555e12, 1.41),
    "L4": Gpu((8, 9), 22 * GIB, 58, 128, 1536, 99 * KIB, 48 * MIB, 300e9, 2.04),
    "T4": Gpu((7, 5), 14 * GIB, 40, 64, 1024, 64 * KIB, 4 * MIB, 320e9, 1.59),
    "v5e": Tpu("v5e:2x2", 15 * GIB),
}
