// Moves a matrix between its plain form, [columns][steps] weights, and panels, [panels][steps][kPanel].
//
// A weight here is a float, a BFloat16, a Pair or a Block. Only tile.h, blocks.h and this file know the layout.
#pragma once

#include "blocks.h"

namespace steady {

template <typename Weight>
struct Traits {
  using Input = float;              // what it multiplies
  static constexpr int kValues = 1;  // in one weight, and in one input
};
template <>
struct Traits<Pair> {
  using Input = Pair;
  static constexpr int kValues = 2;
};
template <int CodeBits>
struct Traits<Block<CodeBits>> {
  using Input = InputBlock;
  static constexpr int kValues = kBlock;
};

template <typename Weight>
using InputOf = typename Traits<Weight>::Input;

template <typename Weight>
constexpr bool kIsQuantised = std::is_same_v<InputOf<Weight>, InputBlock>;

template <typename Weight>
constexpr int64_t steps_of(int64_t depth) {
  return ceil_div(depth, Traits<Weight>::kValues);
}

// Where a column's 16 bits lie in a panel's row.
constexpr int paired_place(int lane) { return lane % kLanes * 2 + lane / kLanes; }

template <typename Weight>
constexpr int place_of(int lane) {
  return std::is_same_v<Weight, BFloat16> ? paired_place(lane) : lane;
}

template <typename Weight>
void put(const Weight& weight, int lane, Weight* step) {
  step[place_of<Weight>(lane)] = weight;
}

template <int CodeBits>
void put(const Block<CodeBits>& block, int lane, Block<CodeBits>* step) {
  char* bytes = reinterpret_cast<char*>(step);
  std::memcpy(bytes + 2 * paired_place(lane), &block.header, 2);
  for (int word = 0; word < CodeBits; ++word) {
    std::memcpy(bytes + sizeof(Bits) + 4 * (word * kPanel + lane), block.codes + 4 * word, 4);
  }
}

template <typename Weight>
void get(const Weight* step, int lane, float* out) {
  *out = widen(step[place_of<Weight>(lane)]);
}

inline void get(const Pair* step, int lane, float* out) {
  for (int i = 0; i < 2; ++i) out[i] = widen(step[lane].values[i]);
}

template <int CodeBits>
void get(const Block<CodeBits>* step, int lane, float* out) {
  const int half = lane / kLanes, own = lane % kLanes;
  const Grid grid = load_grid(step, half);
  for (int group = 0; group < kGroups; ++group) {
    const uint32_t codes = load_codes(step, half, group % kParts<CodeBits>, group / kParts<CodeBits>)[own];
    for (int i = 0; i < 4; ++i) out[4 * group + i] = grid.scale[own] * ((codes >> 8 * i & 0xFF) - grid.zero[own]);
  }
  mix(out, out);
}

// A stack of matrices of `columns` columns each, which are counted through the whole stack.
template <typename Weight>
struct Panels {
  Weight* data;
  int64_t columns, depth;

  Weight* panel_of(int64_t column) const {
    const int64_t panel = column / columns * ceil_div(columns, kPanel) + column % columns / kPanel;
    return data + panel * steps_of<Weight>(depth) * kPanel;
  }

  void write(int64_t column, const Weight* plain) const {
    Weight* panel = panel_of(column);
    const int lane = column % columns % kPanel;
    for (int64_t k = 0; k < steps_of<Weight>(depth); ++k) put(plain[k], lane, panel + k * kPanel);
  }

  void read(int64_t column, float* out) const {
    constexpr int kValues = Traits<Weight>::kValues;
    const Weight* step = panel_of(column);
    const int lane = column % columns % kPanel;
    for (int64_t i = 0; i < depth; i += kValues, step += kPanel) {
      float values[kValues];
      get(step, lane, values);
      std::copy_n(values, std::min<int64_t>(kValues, depth - i), out + i);
    }
  }

  // From `matrices` plain ones that lie at the start of `data`, with no gap between their columns. It goes
  // backwards, since a panel never starts before its columns did.
  void pack_in_place(int64_t matrices) const {
    const int64_t steps = steps_of<Weight>(depth), bytes = depth * sizeof(Weight) / Traits<Weight>::kValues;
    std::vector<Weight> plain(steps * kPanel);
    for (int64_t end = matrices * columns; end > 0;) {
      const int64_t count = (end - 1) % columns % kPanel + 1, first = end - count;
      for (int64_t i = 0; i < count; ++i) {
        std::memcpy(&plain[i * steps], reinterpret_cast<const char*>(data) + (first + i) * bytes, bytes);
      }
      Weight* panel = panel_of(first);
      for (int64_t k = 0; k < steps; ++k) {
        for (int i = 0; i < kPanel; ++i) put(i < count ? plain[i * steps + k] : Weight{}, i, panel + k * kPanel);
      }
      end = first;
    }
  }
};

}  // namespace steady
