// Numbers of 16 and 8 bits: rounding floats to them, and reading them as floats.
#pragma once

#include <cmath>

#include "vectors.h"

namespace steady {

enum class BFloat16 : uint16_t {};  // the top half of a float
enum class Float16 : uint16_t {};

STEADY_INLINE float widen(float x) { return x; }
STEADY_INLINE float widen(int8_t x) { return x; }

STEADY_INLINE float widen(BFloat16 x) {
  const uint32_t bits = uint32_t(x) << 16;
  return read_as<float>(&bits);
}

STEADY_INLINE float widen(Float16 x) {
  const uint32_t size = uint32_t(x) & 0x7FFF;
  const uint32_t bits = (size << 13) + ((size < 0x7C00 ? 112 : 224) << 23);  // the last exponent is infinity's
  const float value = size < 0x400 ? size * 0x1p-24f : read_as<float>(&bits);
  return uint32_t(x) >> 15 ? -value : value;
}

// To the nearest, and from a tie to the even one.
STEADY_INLINE void narrow(float x, float& out) { out = x; }

STEADY_INLINE void narrow(float x, BFloat16& out) {
  const uint32_t bits = read_as<uint32_t>(&x);
  out = BFloat16(x != x ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

STEADY_INLINE void narrow(float x, Float16& out) {
  const float size = std::abs(x), small = size + 0.5f;  // whose last bit is that of a subnormal float16
  const uint32_t bits = read_as<uint32_t>(&size), sign = read_as<uint32_t>(&x) >> 16 & 0x8000;
  const uint32_t normal = (bits - (112 << 23) + 0xFFF + (bits >> 13 & 1)) >> 13;
  const uint32_t finite = size < 0x1p-14f ? read_as<uint32_t>(&small) & 0x7FF : std::min(normal, 0x7C00u);
  out = Float16(sign | (x != x ? 0x7E00 : finite));
}

template <typename T>
void narrow_row(const float* __restrict x, int64_t count, T* __restrict out) {
  for (int64_t i = 0; i < count; ++i) narrow(x[i], out[i]);
}

constexpr float kMostCode = 127;

// Whole numbers from -127 to 127, in steps that take `largest` to 127. Returns the step.
STEADY_INLINE float quantise(const float* __restrict x, int64_t count, float largest, int8_t* __restrict out) {
  const float inverse = largest > 0x1p-100f ? kMostCode / largest : 0;
  for (int64_t i = 0; i < count; ++i) {
    const float rounded = x[i] * inverse + kRounder;
    out[i] = read_as<int32_t>(&rounded);
  }
  return largest / kMostCode;
}

// Compared as integers, by which NaN is the largest.
STEADY_INLINE float largest_size(const float* x, int64_t count) {
  int32_t most = 0;
  for (int64_t i = 0; i < count; ++i) most = std::max(most, read_as<int32_t>(x + i) & 0x7FFFFFFF);
  return read_as<float>(&most);
}

template <typename T>
STEADY_INLINE Vec load(const T* from) {
  Vec v{};
  for (int lane = 0; lane < kLanes; ++lane) v[lane] = widen(from[lane]);
  return v;
}

// Compilers make slow code of the loop above.
#if defined(__AVX512BW__)
STEADY_INLINE Vec load(const Float16* from) { return (Vec)_mm512_cvtph_ps(read_as<__m256i>(from)); }
STEADY_INLINE Vec load(const BFloat16* from) {
  return (Vec)((Bits)_mm512_cvtepi16_epi32(read_as<__m256i>(from)) << 16);
}
STEADY_INLINE Vec load(const int8_t* from) {
  return __builtin_convertvector((Ints)_mm512_cvtepi8_epi32(read_as<__m128i>(from)), Vec);
}
#elif defined(__AVX2__) && defined(__F16C__)
STEADY_INLINE Vec load(const Float16* from) { return (Vec)_mm256_cvtph_ps(read_as<__m128i>(from)); }
STEADY_INLINE Vec load(const BFloat16* from) {
  return (Vec)((Bits)_mm256_cvtepi16_epi32(read_as<__m128i>(from)) << 16);
}
STEADY_INLINE Vec load(const int8_t* from) {
  return __builtin_convertvector((Ints)_mm256_cvtepi8_epi32(_mm_cvtsi64_si128(read_as<int64_t>(from))), Vec);
}
#elif defined(__aarch64__)
STEADY_INLINE Vec load(const Float16* from) { return (Vec)vcvt_f32_f16(read_as<float16x4_t>(from)); }
STEADY_INLINE Vec load(const BFloat16* from) { return (Vec)vshll_n_u16(read_as<uint16x4_t>(from), 16); }
STEADY_INLINE Vec load(const int8_t* from) {
  const int8x8_t bytes = vreinterpret_s8_u32(vdup_n_u32(read_as<uint32_t>(from)));
  return (Vec)vcvtq_f32_s32(vmovl_s16(vget_low_s16(vmovl_s8(bytes))));
}
#endif

}  // namespace steady
