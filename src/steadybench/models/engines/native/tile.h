// The inner product of floats: a few rows times one panel, held in registers.
//
// A panel is kPanel columns of a matrix, stored [depth][kPanel], so that it is read in order.
// In bfloat16, column c shares a 32-bit word with column c + kLanes: a shift gives one vector, a mask the other.
// For the bfloat16 dot product, a word is instead a Pair of one column, and so is each input.
#pragma once

#include "dots.h"
#include "narrow.h"

namespace steady {

constexpr int kPanel = 2 * kLanes;
constexpr int kTileRows = kRegisters == 32 ? 8 : 6;  // two sums a row, two weights and one input must fit

struct PanelRow {
  Vec half[2];
};

// For a panel that is in cache: other memory to fetch meanwhile, `step` bytes for each row of the panel.
struct Lookahead {
  uintptr_t at;
  int64_t step;
};

// The same, and the panel's floats are kept for the next tiles.
struct Widening : Lookahead {
  PanelRow* floats;
};

// For a panel that is read once, from memory. One sequential stream gets about 70% of a core's bandwidth, so
// several parts of the panel are read side by side.
struct Streaming {};

// Volatile, or GCC may read it again for every row, which costs a tenth of the speed.
STEADY_INLINE PanelRow load_panel_row(const void* from) {
  using Stored = float __attribute__((vector_size(sizeof(Vec)), may_alias));
  const volatile Stored* vectors = static_cast<const Stored*>(from);
  return {vectors[0], vectors[1]};
}

STEADY_INLINE PanelRow load_panel_row(const BFloat16* from) {
  const Bits pairs = read_as<Bits>(from);
  return {(Vec)(pairs << 16), (Vec)(pairs & 0xFFFF0000)};
}

STEADY_INLINE Vec add_product(Vec sum, float input, Vec weights) { return sum + splat(input) * weights; }

template <int Rows, typename Input, typename Weight, typename Reading>
__attribute__((noinline)) void multiply_rows(const Input* const* rows, int64_t row_step, const Weight* panel,
                                             int64_t depth, Reading reading, PanelRow* out) {
  // With few rows, separate sums keep a multiply-add from waiting for the one before.
  constexpr int kChains = Rows == 1 ? 4 : Rows == 2 ? 2 : 1;
  constexpr int kRowBytes = kPanel * sizeof(Weight);
  Vec low[kChains][Rows] = {}, high[kChains][Rows] = {};
  const Input* x[Rows];
  STEADY_UNROLL
  for (int row = 0; row < Rows; ++row) x[row] = rows[row];
  const auto add = [&](int64_t k, int chain) __attribute__((always_inline)) {
    const PanelRow weights = load_panel_row(panel + k * kPanel);
    if constexpr (std::is_same_v<Reading, Widening>) {
      reading.floats[k].half[0] = weights.half[0], reading.floats[k].half[1] = weights.half[1];
    }
    STEADY_UNROLL
    for (int row = 0; row < Rows; ++row) {
      const Input input = x[row][std::is_same_v<Reading, Streaming> ? k : k * row_step];
      low[chain][row] = add_product(low[chain][row], input, weights.half[0]);
      high[chain][row] = add_product(high[chain][row], input, weights.half[1]);
    }
  };
  int64_t k = 0;
  if constexpr (std::is_same_v<Reading, Streaming>) {
    constexpr int kStreams = Rows == 1 ? 4 : 2;
    constexpr int kRowsAhead = 16;
    // With the least arithmetic the loads run far enough ahead by themselves, and a prefetch only slows them.
    constexpr bool kPrefetches = Rows > 1 || sizeof(Weight) < sizeof(float);
    const int64_t length = depth / kStreams;
    for (; k < length; ++k) {
      // At its end, a stream goes on to the same part of the next panel.
      const int64_t ahead = k + kRowsAhead + (k + kRowsAhead < length ? 0 : depth - length);
      STEADY_UNROLL
      for (int stream = 0; stream < kStreams; ++stream) {
        STEADY_UNROLL
        for (int byte = 0; kPrefetches && byte < kRowBytes; byte += kCacheLineBytes) {
          prefetch(address(panel) + (stream * length + ahead) * kRowBytes + byte);
        }
        add(stream * length + k, stream % kChains);
      }
    }
    k *= kStreams;
  } else {
    constexpr int kStride = 4;
    constexpr int kLines = ceil_div(kStride * kRowBytes / 2, kCacheLineBytes);  // `step` is at most half a row
    const int64_t line_step = reading.step * kStride / kLines;
    for (; k + kStride <= depth; k += kStride) {
      STEADY_UNROLL
      for (int line = 0; line < kLines; ++line) prefetch(reading.at += line_step);
      STEADY_UNROLL
      for (int i = 0; i < kStride; ++i) add(k + i, i % kChains);
    }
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
// When streaming, `row_step` must be 1.
template <typename Input, typename Weight, typename Reading>
STEADY_INLINE void multiply_tile(int count, const Input* const* rows, int64_t row_step, const Weight* panel,
                                 int64_t depth, Reading reading, PanelRow* out) {
  with_constant<kTileRows>(count,
                           [&](auto size) { multiply_rows<size()>(rows, row_step, panel, depth, reading, out); });
}

}  // namespace steady
