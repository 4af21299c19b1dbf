// Given to the compiler with -include, this makes the kernels take the branches of a newer x86-64 CPU, with SIMDe's
// portable functions in place of the instructions. -DSIMULATE_<FLAG> names each feature, as in /proc/cpuinfo.
#pragma once

// The system's headers come first, so that they see the real CPU.
#include <immintrin.h>

#include <random>

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

#if defined(SIMULATE_AVX_VNNI) && !defined(__AVXVNNI__)
#define __AVXVNNI__ 1
#undef _mm256_dpbusd_avx_epi32
#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32
#endif

#if defined(SIMULATE_AVX512BW)
#define __AVX512F__ 1
#define __AVX512BW__ 1
#define __AVX512DQ__ 1
#define __AVX512VL__ 1

// Debian 12's SIMDe gives this alias the wrong arguments.
#undef _mm512_madd_epi16
#define _mm512_madd_epi16 simde_mm512_madd_epi16

// It lacks these conversions, each of which is two of AVX2's.
#define SIMULATED_JOIN(low, high) simde_mm512_inserti64x4(simde_mm512_castsi256_si512(low), high, 1)
#define SIMULATED_HALVES(convert, x) \
  SIMULATED_JOIN((__m256i)convert(_mm256_castsi256_si128(x)), (__m256i)convert(_mm256_extracti128_si256(x, 1)))
#undef _mm512_cvtph_ps
#undef _mm512_cvtepi16_epi32
#undef _mm512_cvtepi8_epi32
#define _mm512_cvtph_ps(x) ((__m512)SIMULATED_HALVES(_mm256_cvtph_ps, x))
#define _mm512_cvtepi16_epi32(x) SIMULATED_HALVES(_mm256_cvtepi16_epi32, x)
#define _mm512_cvtepi8_epi32(x) SIMULATED_JOIN(_mm256_cvtepi8_epi32(x), _mm256_cvtepi8_epi32(_mm_srli_si128(x, 8)))
#endif

#if defined(SIMULATE_AVX512_VNNI)
#define __AVX512VNNI__ 1
#endif

#if defined(SIMULATE_AVX512_BF16)
#define __AVX512BF16__ 1
#endif
