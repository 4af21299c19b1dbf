// Portable SIMD through the vector types of GCC and Clang, at the widest size that the CPU has.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>
#include <vector>

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace steady {

#if defined(__AVX512BW__)
constexpr int kLanes = 16;
#elif defined(__AVX2__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;  // NEON, SSE
#endif
#if defined(__AVX512BW__) || defined(__aarch64__)
constexpr int kRegisters = 32;
#else
constexpr int kRegisters = 16;
#endif

using Vec = float __attribute__((vector_size(4 * kLanes)));
using Bits = uint32_t __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));

constexpr int kCacheLineBytes = 64;

#define STEADY_INLINE inline __attribute__((always_inline))
#define STEADY_UNROLL _Pragma("GCC unroll 16")

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

template <typename To>
STEADY_INLINE To read_as(const void* from) {
  To value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

STEADY_INLINE Vec splat(float x) { return x - Vec{}; }

STEADY_INLINE Vec load(const float* from) { return read_as<Vec>(from); }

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

STEADY_INLINE Vec larger(Vec a, Vec b) { return a < b ? b : a; }

template <int Step, int... Lane>
STEADY_INLINE Vec swapped(Vec v, std::integer_sequence<int, Lane...>) {
#if defined(__clang__)
  return __builtin_shufflevector(v, v, (Lane ^ Step)...);
#else
  return __builtin_shuffle(v, Bits{(Lane ^ Step)...});
#endif
}

// Each run of `Step` lanes changes places with its neighbour.
template <int Step>
STEADY_INLINE Vec swapped(Vec v) {
  return swapped<Step>(v, std::make_integer_sequence<int, kLanes>{});
}

template <int Step = kLanes / 2>
STEADY_INLINE float sum_of(Vec v) {
  if constexpr (Step == 0) return v[0];
  else return sum_of<Step / 2>(v + swapped<Step>(v));
}

template <int Step = kLanes / 2>
STEADY_INLINE float max_of(Vec v) {
  if constexpr (Step == 0) return v[0];
  else return max_of<Step / 2>(larger(v, swapped<Step>(v)));
}

// Adding it to a small float leaves the nearest whole number in the low bits.
constexpr float kRounder = 12582912;  // 1.5 * 2^23

// e^x within 2 ulp, as 2^n times a Taylor series. It is 0 below -kLimit, never a slow subnormal.
STEADY_INLINE Vec exp(Vec x) {
  constexpr float kLimit = 80;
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

// Two steps to a vector whose lane i is the sum of vector i: first four vectors at a time, then those results.
STEADY_INLINE Vec fold_four(const Vec* v) {
  constexpr std::make_integer_sequence<int, kLanes> lanes;
  return add_neighbours<1>(add_neighbours<1>(v[0], v[1], lanes), add_neighbours<1>(v[2], v[3], lanes), lanes);
}

template <int Count = kLanes / 4>
STEADY_INLINE Vec join_fours(const Vec* v) {
  if constexpr (Count == 1) {
    return v[0];
  } else {
    return add_neighbours<4>(join_fours<Count / 2>(v), join_fours<Count / 2>(v + Count / 2),
                             std::make_integer_sequence<int, kLanes>{});
  }
}

// Calls body(std::integral_constant<int, count>), for a count from 1 to Most.
template <int Most, typename Body>
STEADY_INLINE void with_constant(int count, const Body& body) {
  if (count == Most) return body(std::integral_constant<int, Most>{});
  if constexpr (Most > 1) with_constant<Most - 1>(count, body);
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
  template <typename T = float>
  T* array(int64_t count) {
    return reinterpret_cast<T*>(vectors(ceil_div(count * sizeof(T), sizeof(Vec))));
  }

 private:
  std::vector<Vec> memory_;
};

}  // namespace steady
