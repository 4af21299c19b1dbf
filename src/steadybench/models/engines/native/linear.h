// y = residual + activation(norm(x) * W + bias), for weights in panels (see panels.h).
#pragma once

#include <cmath>
#include <numeric>

#include "norm.h"
#include "panels.h"
#include "team.h"

namespace steady {

enum class Activation : int32_t { kNone, kSilu, kGelu, kRelu, kSigmoid };  // as in ops.py

// Pointers other than x, weight and y may be null.
template <typename Weight>
struct Linear {
  const float* x;         // [x_rows][depth]; each serves y_rows / x_rows consecutive rows of y
  const Weight* weight;   // [matrices][gated ? 2 : 1][panels][panel_size]
  const float* bias;      // [matrices][gated ? 2 : 1][columns]
  const float* scale;     // [depth]: normalise x first
  const float* shift;     // [depth]: with it a LayerNorm, without it an RMSNorm
  const float* residual;  // [y_rows][columns]
  const int32_t* choice;  // [y_rows]: the matrix of each row; one that no row chooses is not read
  float* y;               // [y_rows][columns]
  int64_t x_rows, y_rows, depth, columns;
  float eps;
  Activation activation;
  bool gated;  // y = activation(first half) * second half
};

namespace linear {

constexpr int64_t kRowBlockBytes = 320 << 10;   // of x, which stays in L2 while the weights stream past
constexpr int64_t kParallelProducts = 1 << 15;  // fewer take less time than handing them over
constexpr int64_t kInputRowsPerTask = 8;
constexpr int kTilesWorthWidening = 6;  // a bfloat16 panel once, and not for each
constexpr int kStreams = 4;            // quantised panels that a task reads at once
constexpr int kStreamBytesAhead = 768;
constexpr float kUnevenness = 1.07f;  // of the threads' shares, that more streams are worth

// Consecutive entries of the row order that use one matrix.
struct RowBlock {
  int64_t matrix, first, count;
};

STEADY_INLINE Vec activate(Activation activation, Vec x) {
  constexpr float kGeluSlope = 1.59576912f, kGeluCubic = 0.044715f;  // 2 sqrt(2 / pi); the tanh form
  switch (activation) {
    case Activation::kSilu: return x / (1 + exp(-x));
    case Activation::kGelu: return x / (1 + exp(-kGeluSlope * x * (1 + kGeluCubic * x * x)));
    case Activation::kRelu: return larger(x, Vec{});
    case Activation::kSigmoid: return 1 / (1 + exp(-x));
    default: return x;
  }
}

// A tile's rows of one panel. `main` is overwritten.
template <typename Weight>
void finish_tile(const Linear<Weight>& op, int64_t matrix, const int32_t* rows, int count, int64_t first_column,
                 PanelRow* __restrict main, const PanelRow* gate) {
  const float* bias = op.bias ? op.bias + matrix * (1 + op.gated) * op.columns : nullptr;
  for (int half = 0; half < 2; ++half) {
    const int64_t columns = op.columns, column = first_column + half * kLanes, left = columns - column;
    if (left <= 0) break;
    const auto each = [&](const auto& change) __attribute__((always_inline)) {
      for (int i = 0; i < count; ++i) change(main[i].half[half], i);
    };
    if (bias) each([added = load_some(bias + column, left)](Vec& y, int) { y += added; });
    if (op.activation != Activation::kNone) each([kind = op.activation](Vec& y, int) { y = activate(kind, y); });
    if (op.gated) {
      const Vec added = bias ? load_some(bias + columns + column, left) : Vec{};
      each([&](Vec& y, int i) { y *= gate[i].half[half] + added; });
    }
    if (const float* residual = op.residual) {
      each([&](Vec& y, int i) { y += load_some(residual + rows[i] * columns + column, left); });
    }
    each([&, out = op.y + column](Vec& y, int i) { store_some(out + rows[i] * columns, y, left); });
  }
}

// Tile number `tile` of `tiles`, times each of `count` panels.
template <typename Weight>
STEADY_INLINE void multiply(int rows, const InputOf<Weight>* const* inputs, const Weight* const* panels, int count,
                            int64_t steps, int64_t tile, int64_t tiles, PanelRow* sums) {
  constexpr int64_t kStepBytes = kPanel * sizeof(Weight);
  const int64_t share = ceil_div(kStepBytes, tiles);  // of the next panel, which each tile fetches
  const Ahead next{steps * (kStepBytes + tile * share), share};
  if constexpr (kIsQuantised<Weight>) {
    const Ahead ahead = tiles == 1 ? Ahead{kStreamBytesAhead, kStepBytes} : next;
    with_constant<kTileRows>(rows,
                             [&](auto size) { multiply_blocks<size()>(inputs, panels, count, steps, ahead, sums); });
  } else {
    for (int i = 0; i < count; ++i, sums += kTileRows) {
      const Lookahead ahead{address(panels[i]) + next.offset, share};
      if (tiles == 1) {
        multiply_tile(rows, inputs, 1, panels[i], steps, Streaming{}, sums);
        continue;
      }
      if constexpr (std::is_same_v<Weight, BFloat16>) {
        if (tiles >= kTilesWorthWidening) {
          thread_local Scratch scratch;
          PanelRow* floats = scratch.array<PanelRow>(count * steps) + i * steps;
          if (tile == 0) multiply_tile(rows, inputs, 1, panels[i], steps, Widening{ahead, floats}, sums);
          else multiply_tile(rows, inputs, 1, reinterpret_cast<const float*>(floats), steps, ahead, sums);
          continue;
        }
      }
      multiply_tile(rows, inputs, 1, panels[i], steps, ahead, sums);
    }
  }
}

// Panels `first`, `first + stride` and so on.
template <typename Weight>
void run_panels(const Linear<Weight>& op, const InputOf<Weight>* x, const int32_t* order, const RowBlock& block,
                int64_t first, int64_t stride) {
  const int64_t panels = ceil_div(op.columns, kPanel), steps = steps_of<Weight>(op.depth);
  const int64_t tiles = ceil_div(block.count, kTileRows);
  const int32_t fan_out = op.y_rows / op.x_rows, halves = 1 + op.gated;
  const Weight* weights[kStreams];
  int streams = 0;
  for (int64_t panel = first; panel < panels; panel += stride) {
    for (int half = 0; half < halves; ++half) {
      weights[streams++] = op.weight + ((block.matrix * halves + half) * panels + panel) * steps * kPanel;
    }
  }
  for (int64_t tile = 0, done = 0; tile < tiles; ++tile) {
    const int count = ceil_div(block.count - done, tiles - tile);  // even tiles: 16 rows are 6 + 5 + 5
    const int32_t* rows = order + block.first + done;
    const InputOf<Weight>* inputs[kTileRows];
    for (int i = 0; i < count; ++i) inputs[i] = x + (fan_out == 1 ? rows[i] : rows[i] / fan_out) * steps;
    for (int i = 0; i < count && tiles > 1; ++i) {
      for (size_t byte = 0; byte < sizeof(PanelRow); byte += kCacheLineBytes) {
        const int64_t at = (rows[i] * op.columns + first * kPanel) * sizeof(float) + byte;
        prefetch(address(op.y) + at);
        if (op.residual) prefetch(address(op.residual) + at);
      }
    }
    PanelRow sums[kStreams][kTileRows];
    multiply(count, inputs, weights, streams, steps, tile, tiles, sums[0]);
    for (int64_t at = 0, panel = first; at < streams; at += halves, panel += stride) {
      finish_tile(op, block.matrix, rows, count, panel * kPanel, sums[at], op.gated ? sums[at + 1] : nullptr);
    }
    done += count;
  }
}

// A core reads memory faster from several places at once, and a quantised panel is too short to be split for that.
// So a task takes panels that lie far apart: as many as leave the threads even shares.
template <typename Weight>
int64_t tasks_of_block(const Linear<Weight>& op, int64_t blocks, int threads) {
  const int64_t panels = ceil_div(op.columns, kPanel);
  if (!kIsQuantised<Weight> || op.y_rows > blocks * kTileRows) return panels;
  const auto busiest = [&](int each) { return ceil_div(blocks * ceil_div(panels, each), threads) * each; };
  int each = kStreams / (1 + op.gated);
  while (busiest(each) > kUnevenness * busiest(1)) --each;
  return ceil_div(panels, each);
}

// The rows of x, normalised and in the form that the weights multiply.
template <typename Weight>
const InputOf<Weight>* inputs_of(const Pool& pool, const Linear<Weight>& op) {
  constexpr bool kAreFloats = std::is_same_v<InputOf<Weight>, float>;
  if constexpr (kAreFloats) {
    if (!op.scale) return op.x;
  }
  thread_local Scratch scratch;
  const int64_t steps = steps_of<Weight>(op.depth);
  auto* inputs = scratch.array<InputOf<Weight>>(op.x_rows * steps);
  parallel_for(pool, ceil_div(op.x_rows, kInputRowsPerTask), [&](int64_t task) {
    for (int64_t row = task * kInputRowsPerTask; row < std::min(op.x_rows, (task + 1) * kInputRowsPerTask); ++row) {
      const float* x = op.x + row * op.depth;
      if constexpr (kAreFloats) {
        normalise(x, op.depth, op.scale, op.shift, op.eps, inputs + row * steps);
      } else {
        thread_local Scratch normed;
        if (op.scale) x = normalise(x, op.depth, op.scale, op.shift, op.eps, normed.array(op.depth));
        narrow_row(x, op.depth, inputs + row * steps);
      }
    }
  });
  return inputs;
}

// Orders the rows by matrix, and cuts them into blocks of even size.
template <typename Weight>
void plan_rows(const Linear<Weight>& op, std::vector<int32_t>& order, std::vector<RowBlock>& blocks) {
  const auto matrix_of = [&](int32_t row) { return op.choice ? op.choice[row] : 0; };
  order.resize(op.y_rows);
  std::iota(order.begin(), order.end(), 0);
  if (op.choice) {
    std::sort(order.begin(), order.end(),
              [&](int32_t a, int32_t b) { return std::pair(op.choice[a], a) < std::pair(op.choice[b], b); });
  }
  const int64_t row_bytes = steps_of<Weight>(op.depth) * sizeof(InputOf<Weight>);
  const int64_t most_tiles = std::max<int64_t>(4, kRowBlockBytes / (row_bytes * kTileRows));
  blocks.clear();
  for (int64_t first = 0, end = 0; first < op.y_rows; first = end) {
    const int64_t matrix = matrix_of(order[first]);
    while (end < op.y_rows && matrix_of(order[end]) == matrix) ++end;
    const int64_t tiles = ceil_div(end - first, kTileRows);
    const int64_t size = kTileRows * ceil_div(tiles, ceil_div(tiles, most_tiles));
    for (int64_t at = first; at < end; at += size) blocks.push_back({matrix, at, std::min(size, end - at)});
  }
}

}  // namespace linear

template <typename Weight>
void run_linear(const Pool& pool, const Linear<Weight>& op) {
  using namespace linear;
  thread_local std::vector<int32_t> own_order;
  thread_local std::vector<RowBlock> own_blocks;
  const InputOf<Weight>* x = inputs_of(pool, op);
  plan_rows(op, own_order, own_blocks);
  // Named through pointers: in a helper, the thread_local names would mean the helper's own.
  const int32_t* order = own_order.data();
  const RowBlock* blocks = own_blocks.data();
  const int64_t tasks = tasks_of_block(op, own_blocks.size(), pool.threads);
  const Pool alone{1, nullptr};
  const bool is_small = op.y_rows * op.depth * op.columns < kParallelProducts;
  parallel_for(is_small ? alone : pool, own_blocks.size() * tasks,
               [&](int64_t task) { run_panels(op, x, order, blocks[task / tasks], task % tasks, tasks); });
}

}  // namespace steady
