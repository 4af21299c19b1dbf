"""Which tiles the Pallas kernel can use on each kind of device. Shapes and tiles are (n, k, m)."""

from collections.abc import Sequence

ELEMENT_BYTES = {"float32": 4, "bfloat16": 2, "float16": 2}
DEFAULT_TILES = {"cpu": (512, 512, 512), "tpu": (512, 512, 512), "cuda": (128, 32, 128)}

BUFFERS = 2  # the next tiles load while the current ones multiply
TPU_VECTOR_MEMORY_BYTES = 16 << 20  # the least that any generation grants a kernel
TPU_SUBLANES, TPU_LANES = 8, 128
GPU_SHARED_MEMORY_BYTES = 99 << 10  # the least for a block on Ampere and later
GPU_ACCUMULATOR_ELEMENTS = 128 * 256  # half of a block's 64K registers
GPU_SMALLEST_TILE = 16  # Triton's smallest product
GPU_LEAST_CAPABILITY = 8.0  # XLA has Triton only from Ampere on


def spell(sizes: Sequence[int]) -> str:
    return "x".join(map(str, sizes))


def fitted(tiles: Sequence[int], shape: Sequence[int], kind: str) -> tuple[int, ...]:
    """No tile is larger than its matrix needs."""
    if kind == "cuda":
        shape = [max(GPU_SMALLEST_TILE, 1 << (size - 1).bit_length()) for size in shape]
    return tuple(map(min, tiles, shape))


def padded(shape: Sequence[int], tiles: Sequence[int]) -> tuple[int, ...]:
    return tuple(-(-size // tile) * tile for size, tile in zip(shape, tiles, strict=True))


def why_unfit(tiles: Sequence[int], shape: Sequence[int], dtype: str, kind: str) -> str | None:
    """Lowering lets oversized tiles through, and the device's compiler then fails obscurely."""
    n, k, m = tiles
    operand_bytes = BUFFERS * (n * k + k * m) * ELEMENT_BYTES[dtype]
    if kind == "cuda":
        if any(tile < GPU_SMALLEST_TILE or tile.bit_count() != 1 for tile in tiles):
            return f"GPU tiles must be powers of two from {GPU_SMALLEST_TILE}"
        if operand_bytes > GPU_SHARED_MEMORY_BYTES or n * m > GPU_ACCUMULATOR_ELEMENTS:
            return f"tiles of {spell(tiles)} do not fit a GPU block; try {spell(DEFAULT_TILES[kind])}"
    if kind == "tpu":
        steps = (TPU_SUBLANES, TPU_LANES, TPU_LANES)
        if dtype == "float16":
            return "a TPU does not multiply float16"
        if any(tile % step and tile != size for tile, size, step in zip(tiles, shape, steps, strict=True)):
            return f"TPU tiles must be multiples of {spell(steps)}, or span their matrix"
        # The result's buffers, its float32 accumulator and one step's product, and the operands as values.
        result_bytes = n * m * (BUFFERS * ELEMENT_BYTES[dtype] + 2 * ELEMENT_BYTES["float32"])
        if operand_bytes * (BUFFERS + 1) // BUFFERS + result_bytes > TPU_VECTOR_MEMORY_BYTES:
            return (
                f"tiles of {spell(tiles)} do not fit a TPU's vector memory; try {spell(DEFAULT_TILES[kind])}"
            )
    return None
