// The inner product of every kernel: a few rows times one panel, held in registers.
//
// A panel is kPanel columns of a matrix, stored [depth][kPanel], so that it is read in one sequential pass.
// In bfloat16, column c shares a 32-bit word with column c + kLanes: a shift gives one vector, a mask the other.
#pragma once

#include "vectors.h"

namespace steady {

constexpr int kPanel = 2 * kLanes;
// Two sums a row, two weights and one input must fit in 16 registers (AVX2), or in 32 (AVX-512, NEON).
#if defined(__AVX512F__) || defined(__aarch64__) || STEADY_LANES == 16
constexpr int kTileRows = 8;
#else
constexpr int kTileRows = 6;
#endif

struct PanelRow {
  Vec half[2];
};

// Memory to fetch meanwhile: `step` bytes further for each row of the panel.
struct Lookahead {
  uintptr_t at;
  int64_t step;
};

STEADY_INLINE PanelRow load_panel_row(const float* from) { return {load(from), load(from + kLanes)}; }

STEADY_INLINE PanelRow load_panel_row(const BFloat16* from) {
  Bits pairs;
  std::memcpy(&pairs, from, sizeof pairs);
  return {(Vec)(pairs << 16), (Vec)(pairs & 0xFFFF0000)};
}

template <int Rows, typename Weight>
__attribute__((noinline)) void multiply_rows(const float* const* rows, int64_t row_step, const Weight* panel,
                                             int64_t depth, Lookahead ahead, PanelRow* out) {
  // With few rows, separate sums keep a multiply-add from waiting for the one before.
  constexpr int kChains = Rows == 1 ? 4 : Rows == 2 ? 2 : 1;
  constexpr int kStride = 4;
  constexpr int kLines = ceil_div(kStride * kPanel * sizeof(Weight), kCacheLineBytes);
  Vec low[kChains][Rows] = {}, high[kChains][Rows] = {};
  const float* x[Rows];
  STEADY_UNROLL
  for (int row = 0; row < Rows; ++row) x[row] = rows[row];
  const auto add = [&](int64_t k, int chain) __attribute__((always_inline)) {
    const PanelRow weights = load_panel_row(panel + k * kPanel);
    STEADY_UNROLL
    for (int row = 0; row < Rows; ++row) {
      const Vec input = splat(x[row][k * row_step]);
      low[chain][row] += input * weights.half[0];
      high[chain][row] += input * weights.half[1];
    }
  };
  const int64_t line_step = ahead.step * kStride / kLines;
  int64_t k = 0;
  for (; k + kStride <= depth; k += kStride) {
    STEADY_UNROLL
    for (int line = 0; line < kLines; ++line) prefetch(ahead.at += line_step);
    STEADY_UNROLL
    for (int i = 0; i < kStride; ++i) add(k + i, i % kChains);
  }
  for (; k < depth; ++k) add(k, 0);
  STEADY_UNROLL
  for (int row = 0; row < Rows; ++row) {
    STEADY_UNROLL
    for (int chain = 1; chain < kChains; ++chain) low[0][row] += low[chain][row], high[0][row] += high[chain][row];
    out[row] = {low[0][row], high[0][row]};
  }
}

// out[r] = sum over k of rows[r][k * row_step] * panel[k], for `count` rows, at most kTileRows.
template <typename Weight, int Rows = kTileRows>
STEADY_INLINE void multiply_tile(int count, const float* const* rows, int64_t row_step, const Weight* panel,
                                 int64_t depth, Lookahead ahead, PanelRow* out) {
  if (count == Rows) return multiply_rows<Rows>(rows, row_step, panel, depth, ahead, out);
  if constexpr (Rows > 1) multiply_tile<Weight, Rows - 1>(count, rows, row_step, panel, depth, ahead, out);
}

}  // namespace steady
