// The dot instructions of each CPU, of which the compiler's target chooses one.
//
// In a ByteDot, each lane of `codes` holds four unsigned weights of CodeBits bits, a byte each, and each lane of
// `inputs` four signed bytes from -127 to 127. It sums the products of each lane, over at most 8 vectors.
#pragma once

#include "narrow.h"

namespace steady {

#if defined(__AVX512BW__) && defined(__AVX512VNNI__)
#define STEADY_BYTE_DOT "AVX-512 VNNI"
STEADY_INLINE Ints add_bytes(Ints sum, Bits codes, Bits inputs) {
  return (Ints)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)codes, (__m512i)inputs);
}
#elif defined(__AVX512BW__)
#define STEADY_BYTE_DOT "AVX-512"
#define STEADY_PAIRWISE
using Shorts = int16_t __attribute__((vector_size(4 * kLanes)));
STEADY_INLINE Shorts byte_pairs(Bits a, Bits b) { return (Shorts)_mm512_maddubs_epi16((__m512i)a, (__m512i)b); }
STEADY_INLINE Ints short_pairs(Shorts a, Shorts b) { return (Ints)_mm512_madd_epi16((__m512i)a, (__m512i)b); }
#elif defined(__AVXVNNI__)
#define STEADY_BYTE_DOT "AVX-VNNI"
STEADY_INLINE Ints add_bytes(Ints sum, Bits codes, Bits inputs) {
  return (Ints)_mm256_dpbusd_avx_epi32((__m256i)sum, (__m256i)codes, (__m256i)inputs);
}
#elif defined(__AVX2__)
#define STEADY_BYTE_DOT "AVX2"
#define STEADY_PAIRWISE
using Shorts = int16_t __attribute__((vector_size(4 * kLanes)));
STEADY_INLINE Shorts byte_pairs(Bits a, Bits b) { return (Shorts)_mm256_maddubs_epi16((__m256i)a, (__m256i)b); }
STEADY_INLINE Ints short_pairs(Shorts a, Shorts b) { return (Ints)_mm256_madd_epi16((__m256i)a, (__m256i)b); }
#elif defined(__aarch64__) && defined(__ARM_FEATURE_DOTPROD)
#define STEADY_BYTE_DOT "NEON dot product"
#define STEADY_SIGNED_CODES
STEADY_INLINE Ints add_bytes(Ints sum, Bits codes, Bits inputs) {
  return (Ints)vdotq_s32((int32x4_t)sum, (int8x16_t)codes, (int8x16_t)inputs);
}
#else
#define STEADY_BYTE_DOT "portable"
#define STEADY_PAIRWISE
using Shorts = int16_t __attribute__((vector_size(4 * kLanes)));
STEADY_INLINE Shorts byte_pairs(Bits a, Bits b) {
  return ((Shorts)a & 0xFF) * ((Shorts)(b << 8) >> 8) + ((Shorts)(a >> 8) & 0xFF) * ((Shorts)b >> 8);
}
STEADY_INLINE Ints short_pairs(Shorts a, Shorts b) {
  return ((Ints)((Bits)a << 16) >> 16) * ((Ints)((Bits)b << 16) >> 16) + ((Ints)a >> 16) * ((Ints)b >> 16);
}
#endif

#if defined(STEADY_PAIRWISE)
using Bytes = int8_t __attribute__((vector_size(4 * kLanes)));
using UnsignedBytes = uint8_t __attribute__((vector_size(4 * kLanes)));

// x, negated where `signs` is negative. Where that is 0, it may be anything.
STEADY_INLINE Bits with_signs(Bits x, Bits signs) {
#if defined(__AVX2__) && !defined(__AVX512BW__)
  return (Bits)_mm256_sign_epi8((__m256i)x, (__m256i)signs);
#else
  return (Bits)((Bytes)signs < 0 ? -(UnsignedBytes)x : (UnsignedBytes)x);
#endif
}

// Two products must fit in 16 bits, so an 8-bit code is centred and hands its sign to the input.
template <int CodeBits>
struct ByteDot {
  static constexpr int kRemoved = CodeBits == 8 ? 128 : 0;  // from each code
  STEADY_INLINE void add(Bits codes, Bits inputs) {
    const Bits centred = codes ^ 0x80808080;
    if constexpr (kRemoved) codes = with_signs(centred, centred), inputs = with_signs(inputs, centred);
    sum += short_pairs(byte_pairs(codes, inputs), Shorts{} + 1);
  }
  STEADY_INLINE Ints total() const { return sum; }
  Ints sum{};
};

// All 16 products of nibbles fit.
template <>
struct ByteDot<4> {
  static constexpr int kRemoved = 0;
  STEADY_INLINE void add(Bits codes, Bits inputs) { sum += byte_pairs(codes, inputs); }
  STEADY_INLINE Ints total() const { return short_pairs(sum, Shorts{} + 1); }
  Shorts sum{};
};
#else
template <int CodeBits>
struct ByteDot {
#if defined(STEADY_SIGNED_CODES)
  static constexpr int kRemoved = CodeBits == 8 ? 128 : 0;
#else
  static constexpr int kRemoved = 0;
#endif
  STEADY_INLINE void add(Bits codes, Bits inputs) {
    sum = add_bytes(sum, kRemoved ? codes ^ 0x80808080 : codes, inputs);
  }
  STEADY_INLINE Ints total() const { return sum; }
  Ints sum{};
};
#endif

// Two neighbouring bfloat16 values of a row.
struct Pair {
  BFloat16 values[2];
};

// Intel's CPUs with AMX have the instruction too, but run it at about half the rate of float32's.
#if defined(__AVX512BW__) && defined(__AVX512BF16__) && !defined(__AMX_BF16__)
#define STEADY_BFLOAT16_DOT "AVX-512 BF16"
using BFloat16Weight = Pair;
STEADY_INLINE Vec add_product(Vec sum, Pair input, Vec weights) {
  return (Vec)_mm512_dpbf16_ps((__m512)sum, (__m512bh)weights, (__m512bh)(Bits{} + read_as<uint32_t>(&input)));
}
#else
#define STEADY_BFLOAT16_DOT "widened"
using BFloat16Weight = BFloat16;
#endif

inline void narrow_row(const float* x, int64_t count, Pair* out) {
  out[(count - 1) / 2] = {};
  narrow_row(x, count, reinterpret_cast<BFloat16*>(out));
}

}  // namespace steady
