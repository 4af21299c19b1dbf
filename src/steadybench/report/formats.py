"""A row's dtype and real format, as people read them."""

STORED = "stored"  # the dtype of a ready-made file
SPELLINGS = {
    **dict.fromkeys(("f32", "fp32"), "float32"),
    **dict.fromkeys(("f16", "fp16"), "float16"),
    "bf16": "bfloat16",
}


def usual_name(name: str) -> str:
    """Engines spell one type in several ways."""
    return SPELLINGS.get(name.lower(), name.lower())


def with_format(dtype: str, format: str) -> str:
    """What was asked for, and what ran if that is something else: `int4 (Q4_K_M)`."""
    if not format or usual_name(format) == usual_name(dtype):
        return dtype
    return format if dtype in (STORED, "") else f"{dtype} ({format})"
