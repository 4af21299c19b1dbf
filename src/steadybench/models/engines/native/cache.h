// A row of the cache, and what the two kinds of attention share.
//
// A row is one head's key or value, of floats, Float16, BFloat16 or int8_t. An int8_t row ends with its scale, a float.
#pragma once

#include <limits>

#include "narrow.h"

namespace steady {

template <typename Cached>
constexpr int kScaleSize = std::is_same_v<Cached, int8_t> ? sizeof(float) : 0;

template <typename Cached>
void write_row(const float* x, int64_t width, Cached* row) {
  if constexpr (kScaleSize<Cached>) {
    const float scale = quantise(x, width, largest_size(x, width), row);
    std::memcpy(row + width, &scale, sizeof scale);
  } else {
    narrow_row(x, width, row);
  }
}

template <typename Cached>
struct Rows {
  const Cached* data;
  int64_t stride;

  const Cached* row(int64_t index) const { return data + index * stride; }
  Rows from(int64_t index) const { return {row(index), stride}; }
  float scale(int64_t index) const {
    if constexpr (kScaleSize<Cached>) return read_as<float>(row(index + 1) - sizeof(float));
    return 1;
  }
};

// The first `width` values of `count` rows, as whole vectors of floats: in place if they are that already.
template <typename Cached>
Rows<float> as_floats(Rows<Cached> rows, int64_t width, int count, Scratch& scratch) {
  const int64_t whole = width / kLanes * kLanes, padded = ceil_div(width, kLanes) * kLanes;
  if constexpr (std::is_same_v<Cached, float>) {
    if (width == padded) return rows;
  }
  float* copy = scratch.array(count * padded);
  for (int index = 0; index < count; ++index) {
    const Cached* row = rows.row(index);
    const float scale = rows.scale(index);
    float* out = copy + index * padded;
    for (int64_t i = 0; i < whole; i += kLanes) store(out + i, load(row + i) * scale);
    for (int64_t i = whole; i < padded; ++i) out[i] = i < width ? widen(row[i]) * scale : 0;
  }
  return {copy, padded};
}

template <typename Cached>
struct Attention {
  const float* queries;  // [batch][length][kv_heads][group][key_width]
  Rows<Cached> keys;     // [batch][kv_heads][capacity]
  Rows<Cached> values;   // the same; for MLA, the keys again
  float* out;            // [batch][length][kv_heads][group][value_width]
  int64_t batch, length, kv_heads, group, capacity, key_width, value_width;
  int64_t position;  // of the first query
  int64_t window;    // keys that a query sees, its own included
  float scale;
  float softcap;  // unless 0, scores become softcap * tanh(score / softcap)
};

namespace attention {

constexpr float kHidden = -std::numeric_limits<float>::infinity();
constexpr float kNoScoreYet = std::numeric_limits<float>::lowest();  // finite, so that subtracting gives no NaN

STEADY_INLINE Vec capped(Vec score, float cap) { return cap ? cap - 2 * cap / (exp(score * (2 / cap)) + 1) : score; }

}  // namespace attention
}  // namespace steady
