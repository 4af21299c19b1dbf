// Portable SIMD through the vector types of GCC and Clang, at the widest size that the CPU has.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <utility>
#include <vector>

namespace steady {

#if defined(STEADY_LANES)  // lets a test run another CPU's variant
constexpr int kLanes = STEADY_LANES;
#elif defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX2__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;  // NEON, SSE
#endif

using Vec = float __attribute__((vector_size(4 * kLanes)));
using Bits = uint32_t __attribute__((vector_size(4 * kLanes)));
using BFloat16 = uint16_t;  // the top half of a float

constexpr int kCacheLineBytes = 64;

#define STEADY_INLINE inline __attribute__((always_inline))
#define STEADY_UNROLL _Pragma("GCC unroll 16")

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

STEADY_INLINE Vec splat(float x) { return x - Vec{}; }

STEADY_INLINE Vec load(const float* from) {
  Vec v;
  std::memcpy(&v, from, sizeof v);
  return v;
}

STEADY_INLINE void store(float* to, Vec v) { std::memcpy(to, &v, sizeof v); }

// The first `count` lanes; `count` may be more than there are.
STEADY_INLINE Vec load_some(const float* from, int64_t count) {
  if (count >= kLanes) return load(from);
  Vec v{};
  std::memcpy(&v, from, count * sizeof(float));
  return v;
}

STEADY_INLINE void store_some(float* to, Vec v, int64_t count) {
  if (count >= kLanes) return store(to, v);
  std::memcpy(to, &v, count * sizeof(float));
}

STEADY_INLINE float widen(float x) { return x; }

STEADY_INLINE float widen(BFloat16 x) {
  const uint32_t bits = uint32_t{x} << 16;
  float value;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

STEADY_INLINE Vec larger(Vec a, Vec b) { return a < b ? b : a; }

STEADY_INLINE float sum_of(Vec v) {
  float sum = 0;
  for (int lane = 0; lane < kLanes; ++lane) sum += v[lane];
  return sum;
}

STEADY_INLINE float max_of(Vec v) {
  float most = v[0];
  for (int lane = 1; lane < kLanes; ++lane) most = std::max(most, v[lane]);
  return most;
}

// e^x within 2 ulp, as 2^n times a Taylor series. It is 0 below -kLimit, never a slow subnormal.
STEADY_INLINE Vec exp(Vec x) {
  constexpr float kLimit = 80;
  constexpr float kRounder = 12582912;  // 1.5 * 2^23: adding it leaves a whole number in the low bits
  constexpr float kLog2E = 1.44269504f;
  constexpr float kLn2High = 0.693359375f, kLn2Low = -2.12194440e-4f;  // the first has few bits
  const Vec bounded = x > kLimit ? splat(kLimit) : larger(x, splat(-kLimit));
  const Vec rounded = bounded * kLog2E + kRounder;
  const Vec n = rounded - kRounder;
  const Vec rest = bounded - n * kLn2High - n * kLn2Low;
  Vec series = splat(1.f / 5040);
  STEADY_UNROLL
  for (float term : {1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 1.f / 2, 1.f, 1.f}) series = series * rest + term;
  const Vec power = (Vec)(((Bits)rounded + 127) << 23);
  return x < -kLimit ? Vec{} : series * power;
}

// Adds neighbouring runs of `Run` lanes, and packs the sums of `a` before those of `b`. Single lanes are
// packed within each group of four, which is one instruction on every CPU.
template <int Run>
constexpr uint32_t left_addend(int lane) {
  if (Run == 1) return (lane % 4 / 2) * kLanes + lane / 4 * 4 + lane % 2 * 2;
  return lane / Run * 2 * Run + lane % Run;
}

template <int Run, int... Lane>
STEADY_INLINE Vec add_neighbours(Vec a, Vec b, std::integer_sequence<int, Lane...>) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, left_addend<Run>(Lane)...) +
         __builtin_shufflevector(a, b, (left_addend<Run>(Lane) + Run)...);
#else
  constexpr Bits left{left_addend<Run>(Lane)...};
  return __builtin_shuffle(a, b, left) + __builtin_shuffle(a, b, left + Run);
#endif
}

// Lane i of the result is the sum of v[i].
template <int Count = kLanes>
STEADY_INLINE Vec sums_of(const Vec* v) {
  if constexpr (Count == 1) {
    return v[0];
  } else {
    return add_neighbours<(Count <= 4 ? 1 : 4)>(sums_of<Count / 2>(v), sums_of<Count / 2>(v + Count / 2),
                                                std::make_integer_sequence<int, kLanes>{});
  }
}

// Integers, since a prefetch may aim past the end of an array, where a pointer may not go.
STEADY_INLINE uintptr_t address(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }
STEADY_INLINE void prefetch(uintptr_t at) { __builtin_prefetch(reinterpret_cast<const void*>(at)); }

// Aligned working memory that keeps its size between calls.
class Scratch {
 public:
  Vec* vectors(int64_t count) {
    if (static_cast<int64_t>(memory_.size()) < count) memory_.resize(count);
    return memory_.data();
  }
  float* floats(int64_t count) { return reinterpret_cast<float*>(vectors(ceil_div(count, kLanes))); }

 private:
  std::vector<Vec> memory_;
};

}  // namespace steady
