import pytest
from kernel_variants import VARIANTS, Means, Unavailable, real_instructions, run_check, simulated

from steadybench.toolchain.build import NATIVE, compiler, compiler_version

ROUNDS = 19  # one for each count of rows
# The other tests and scripts/check-kernels run the -O3 build. Forced inlining would slow the compiler.
QUICK_BUILD = ["-O0", "-Dalways_inline=unused", "-DSIMDE_NO_INLINE"]


@pytest.mark.skipif(compiler_version(cxx=True) is None, reason="needs a C++ compiler")
def test_odd_sizes_under_address_sanitizer(tmp_path):
    means = Means("this CPU", [*compiler(cxx=True)[0], NATIVE, "-fsanitize=address"])
    assert run_check(means, QUICK_BUILD, tmp_path, ROUNDS).startswith("ok")


@pytest.mark.parametrize("variant", VARIANTS, ids=lambda variant: variant.name)
def test_each_variant_matches_plain_loops(variant, tmp_path):
    needs_bochs = variant.machine == "x86_64" and not variant.on_this_cpu  # too slow for every run
    try:
        means = simulated(variant) if needs_bochs else real_instructions(variant)
    except Unavailable as reason:
        pytest.skip(str(reason))
    assert run_check(means, QUICK_BUILD, tmp_path, ROUNDS).startswith(variant.says)
