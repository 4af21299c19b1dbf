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
#endif

#if defined(SIMULATE_AVX512_VNNI)
#define __AVX512VNNI__ 1
#endif

#if defined(SIMULATE_AVX512_BF16)
#define __AVX512BF16__ 1
#endif
