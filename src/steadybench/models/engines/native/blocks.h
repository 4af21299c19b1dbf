// The inner product of quantised weights. decoder/blocks.py describes a block, and makes them.
//
// One step of a panel is a block of each of its kPanel columns: first their headers, paired as bfloat16 is in
// tile.h, then the first word of each block's codes, then the second, and so on. So a lane is a column, its four
// codes meet four inputs in one instruction, and no sum crosses lanes.
#pragma once

#include "tile.h"

namespace steady {

constexpr int kBlock = 32;  // weights
constexpr int kGroups = kBlock / 4;
constexpr uint32_t kZeroBits = 0xF;  // of a 4-bit block's header

template <int CodeBits>
struct Block {
  uint8_t codes[kBlock * CodeBits / 8];
  BFloat16 header;
};

struct InputBlock {
  int8_t codes[kGroups][4];
  float scale, sum;  // of the codes
};

// What to fetch meanwhile: `step` bytes for each step, from `offset` bytes after the panel's start.
struct Ahead {
  int64_t offset, step;
};

template <int Step = 1, int... Lane>
STEADY_INLINE Vec mix_lanes(Vec v, std::integer_sequence<int, Lane...> lanes) {
  if constexpr (Step == kLanes) return v;
  else return mix_lanes<2 * Step>(v * Vec{(Lane & Step ? -1.f : 1.f)...} + swapped<Step>(v), lanes);
}

// Times the Hadamard matrix of order 32.
STEADY_INLINE void mix(const float* x, float* out) {
  constexpr int kVectors = kBlock / kLanes;
  Vec v[kVectors];
  STEADY_UNROLL
  for (int i = 0; i < kVectors; ++i) v[i] = mix_lanes(load(x + i * kLanes), std::make_integer_sequence<int, kLanes>{});
  STEADY_UNROLL
  for (int step = 1; step < kVectors; step *= 2) {
    STEADY_UNROLL
    for (int i = 0; i < kVectors; ++i) {
      if (i & step) continue;
      const Vec first = v[i], second = v[i + step];
      v[i] = first + second, v[i + step] = first - second;
    }
  }
  STEADY_UNROLL
  for (int i = 0; i < kVectors; ++i) store(out + i * kLanes, v[i]);
}

inline void narrow_row(const float* x, int64_t count, InputBlock* out) {
  for (; count > 0; count -= kBlock, x += kBlock, ++out) {
    alignas(Vec) float mixed[kBlock];
    if (count < kBlock) std::fill(std::copy_n(x, count, mixed), mixed + kBlock, 0.f);
    mix(count < kBlock ? mixed : x, mixed);
    int8_t* codes = reinterpret_cast<int8_t*>(out->codes);
    out->scale = quantise(mixed, kBlock, largest_size(mixed, kBlock), codes);
    int sum = 0;
    for (int i = 0; i < kBlock; ++i) sum += codes[i];
    out->sum = sum;
  }
}

// A block's groups of four codes lie in `kParts` parts that share no word. Part p has groups p, p + kParts and so on.
template <int CodeBits>
constexpr int kParts = CodeBits == 8 ? 8 : CodeBits == 4 ? 4 : 2;

// A part's group number `index`, of one half of the panel's columns, a byte for each code.
template <int CodeBits>
STEADY_INLINE Bits load_codes(const Block<CodeBits>* step, int half, int64_t part, int index) {
  const auto word = [&](int number) __attribute__((always_inline)) {
    const int64_t place = 1 + 2 * (part + number * kParts<CodeBits>) + half;
    return read_as<Bits>(reinterpret_cast<const char*>(step) + place * sizeof(Bits));
  };
  if constexpr (CodeBits == 8) return word(0);
  if constexpr (CodeBits == 4) return word(0) >> 4 * index & 0x0F0F0F0F;
  if (index < 3) return word(index) & 0x3F3F3F3F;
  return (word(0) >> 6 & 0x03030303) | (word(1) >> 4 & 0x0C0C0C0C) | (word(2) >> 2 & 0x30303030);
}

// A weight is scale * (code - zero).
struct Grid {
  Vec scale, zero;
};

template <int CodeBits>
STEADY_INLINE Grid load_grid(const Block<CodeBits>* step, int half) {
  const Bits header = (Bits)load_panel_row(reinterpret_cast<const BFloat16*>(step)).half[half];
  if constexpr (CodeBits > 4) return {(Vec)header, splat(1 << (CodeBits - 1))};
  const Vec quarters = __builtin_convertvector((Ints)(header >> 16 & kZeroBits), Vec);
  return {(Vec)(header & ~(kZeroBits << 16)), 7.5f - 0.25f * quarters};
}

template <int Rows, int CodeBits>
STEADY_INLINE void add_step(const InputBlock* const* x, int64_t k, const Block<CodeBits>* step,
                            PanelRow* __restrict out) {
  using Dot = ByteDot<CodeBits>;
  Dot dots[2][Rows];
  const auto add = [&](int64_t part, int index) __attribute__((always_inline)) {
    const Bits low = load_codes(step, 0, part, index), high = load_codes(step, 1, part, index);
    STEADY_UNROLL
    for (int row = 0; row < Rows; ++row) {
      const Bits inputs = Bits{} + read_as<uint32_t>(x[row][k].codes[part + index * kParts<CodeBits>]);
      dots[0][row].add(low, inputs), dots[1][row].add(high, inputs);
    }
  };
  if constexpr (Rows == 1) {
    STEADY_UNROLL
    for (int group = 0; group < kGroups; ++group) add(group % kParts<CodeBits>, group / kParts<CodeBits>);
  } else {  // unrolled, GCC puts all products before their sums, and runs out of registers
    STEADY_UNROLL
    for (int index = 0; index < kGroups / kParts<CodeBits>; ++index) {
#pragma GCC unroll 1
      for (int64_t part = 0; part < kParts<CodeBits>; ++part) add(part, index);
    }
  }
  STEADY_UNROLL
  for (int half = 0; half < 2; ++half) {
    const Grid grid = load_grid(step, half);
    STEADY_UNROLL
    for (int row = 0; row < Rows; ++row) {
      const Vec total = __builtin_convertvector(dots[half][row].total(), Vec);
      const Vec centred = total - (grid.zero - float{Dot::kRemoved}) * x[row][k].sum;
      out[row].half[half] += centred * (grid.scale * x[row][k].scale);
    }
  }
}

// Each panel's sums go to `out`, kTileRows apart. The panels are read side by side.
template <int Rows, int CodeBits>
__attribute__((noinline)) void multiply_blocks(const InputBlock* const* rows, const Block<CodeBits>* const* panels,
                                               int count, int64_t steps, Ahead ahead, PanelRow* __restrict out) {
  const InputBlock* x[Rows];
  STEADY_UNROLL
  for (int row = 0; row < Rows; ++row) x[row] = rows[row];
  for (int panel = 0; panel < count; ++panel) std::fill_n(out + panel * kTileRows, Rows, PanelRow{});
  for (int64_t k = 0; k < steps; ++k, ahead.offset += ahead.step) {
    for (int panel = 0; panel < count; ++panel) {
      const uintptr_t next = address(panels[panel]) + ahead.offset;
      for (int64_t byte = 0; byte < ahead.step; byte += kCacheLineBytes) prefetch(next + byte);
      add_step<Rows>(x, k, panels[panel] + k * kPanel, out + panel * kTileRows);
    }
  }
}

}  // namespace steady
