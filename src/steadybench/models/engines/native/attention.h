// Causal attention of a prompt, over the keys that each query sees. Its softmax runs block by block, as in step.h.
#pragma once

#include "step.h"
#include "tile.h"

namespace steady {
namespace attention {

constexpr int kPromptKeys = 96;  // a multiple of kTileRows for every CPU

// out[r] = rows r, r + 1, ... (`spacing` apart) times the panel, for any number of rows.
inline void multiply_all(const float* rows, int64_t count, int64_t spacing, int64_t row_step, const PanelRow* panel,
                         int64_t depth, PanelRow* out) {
  for (int64_t done = 0; done < count; done += kTileRows) {
    const int tile = std::min<int64_t>(kTileRows, count - done);
    const float* inputs[kTileRows];
    for (int i = 0; i < tile; ++i) inputs[i] = rows + (done + i) * spacing;
    multiply_tile(tile, inputs, row_step, reinterpret_cast<const float*>(panel), depth,
                  Lookahead{address(panel), 0}, out + done);
  }
}

// kPanel consecutive queries of one key/value head. Each has a lane, so the softmax never crosses lanes.
template <typename Cached>
void prompt_part(const Attention<Cached>& op, int64_t head, int64_t first_query) {
  thread_local Scratch scratch[3];
  const int count = std::min<int64_t>(kPanel, op.length * op.group - first_query);
  const int64_t rows = op.key_width + 2 * op.value_width + kPromptKeys;
  PanelRow* queries = reinterpret_cast<PanelRow*>(scratch[0].vectors(2 * rows));
  PanelRow *sums = queries + op.key_width, *added = sums + op.value_width, *scores = added + op.value_width;
  std::fill(queries, added, PanelRow{});
  const auto token_of = [&](int lane) { return (first_query + std::min(lane, count - 1)) / op.group; };
  const auto row_of = [&](int lane) {
    const int64_t token = head / op.kv_heads * op.length + token_of(lane);
    return (token * op.kv_heads + head % op.kv_heads) * op.group + (first_query + lane) % op.group;
  };
  const int64_t first_position = op.position + token_of(0), end = op.position + token_of(count - 1) + 1;
  PanelRow later{};  // each query's position less the first one's
  for (int lane = 0; lane < kPanel; ++lane) later.half[lane / kLanes][lane % kLanes] = token_of(lane) - token_of(0);
  for (int lane = 0; lane < count; ++lane) {
    const float* query = op.queries + row_of(lane) * op.key_width;
    for (int64_t i = 0; i < op.key_width; ++i) queries[i].half[lane / kLanes][lane % kLanes] = op.scale * query[i];
  }
  PanelRow most{splat(kNoScoreYet), splat(kNoScoreYet)}, total{}, rescale;
  for (int64_t at = std::max<int64_t>(0, first_position + 1 - op.window); at < end; at += kPromptKeys) {
    const int block = std::min<int64_t>(kPromptKeys, end - at);
    const int64_t slot = head * op.capacity + at;
    const Rows<float> keys = as_floats(op.keys.from(slot), op.key_width, block, scratch[1]);
    const Rows<float> values = as_floats(op.values.from(slot), op.value_width, block, scratch[2]);
    multiply_all(keys.data, block, keys.stride, 1, queries, op.key_width, scores);
    for (int half = 0; half < 2; ++half) {
      Vec new_most = most.half[half];
      for (int key = 0; key < block; ++key) {
        const Vec back = later.half[half] + float(first_position - at - key);
        Vec& score = scores[key].half[half];
        score = ((back < 0) | (back >= float(op.window))) ? splat(kHidden) : capped(score, op.softcap);
        new_most = larger(new_most, score);
      }
      rescale.half[half] = exp(most.half[half] - new_most);
      most.half[half] = new_most;
      Vec sum = total.half[half] * rescale.half[half];
      for (int key = 0; key < block; ++key) sum += scores[key].half[half] = exp(scores[key].half[half] - new_most);
      total.half[half] = sum;
    }
    multiply_all(values.data, op.value_width, 1, values.stride, scores, block, added);
    for (int64_t i = 0; i < op.value_width; ++i) {
      for (int half = 0; half < 2; ++half) {
        sums[i].half[half] = sums[i].half[half] * rescale.half[half] + added[i].half[half];
      }
    }
  }
  for (int lane = 0; lane < count; ++lane) {
    float* out = op.out + row_of(lane) * op.value_width;
    const float inverse = 1 / total.half[lane / kLanes][lane % kLanes];
    for (int64_t i = 0; i < op.value_width; ++i) out[i] = sums[i].half[lane / kLanes][lane % kLanes] * inverse;
  }
}

}  // namespace attention

template <typename Cached>
void run_attention(const Pool& pool, const Attention<Cached>& op) {
  if (op.length == 1) return run_step(pool, op, [](int64_t) {});
  const int64_t parts = ceil_div(op.length * op.group, kPanel);
  parallel_for(pool, op.batch * op.kv_heads * parts,
               [&](int64_t task) { attention::prompt_part(op, task / parts, task % parts * kPanel); });
}

}  // namespace steady
