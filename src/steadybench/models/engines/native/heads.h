// All of a step between its two products: norms of the queries and keys, rotary positions, the write to the
// cache, and attention. decoder/attention.py does the same in plain JAX.
#pragma once

#include "norm.h"
#include "step.h"

namespace steady {

struct Heads {
  const float* projected;                // [batch][queries, keys, values][width]
  const float *query_scale, *key_scale;  // [width], of RMS norms; null for none
  const float *cos, *sin;                // [turned]; the first of a pair has the negative sine
  int64_t turned;                        // leading elements of a head
  bool adjacent_pairs;
  float eps;
  int64_t place;  // in the cache, of the new key and value
};

inline float* place_head(const Heads& heads, const float* x, int64_t width, const float* scale, float* __restrict out) {
  thread_local Scratch normed;
  if (scale) x = normalise(x, width, scale, nullptr, heads.eps, normed.array(width));
  const float *cos = heads.cos, *sin = heads.sin;
  const int64_t half = heads.turned / 2;
  const auto turn = [&](int64_t a, int64_t b) {
    out[a] = x[a] * cos[a] + x[b] * sin[a], out[b] = x[b] * cos[b] + x[a] * sin[b];
  };
  if (heads.adjacent_pairs) {
    for (int64_t i = 0; i < half; ++i) turn(2 * i, 2 * i + 1);
  } else {
    for (int64_t i = 0; i < half; ++i) turn(i, half + i);
  }
  std::copy(x + heads.turned, x + width, out + heads.turned);
  return out;
}

// `op` has no queries yet, and its rows are written to.
template <typename Cached>
void run_heads(const Pool& pool, const Heads& heads, Attention<Cached> op) {
  thread_local Scratch scratch;
  const int64_t width = op.key_width, query_heads = op.kv_heads * op.group;
  float* queries = scratch.array(op.batch * query_heads * width);
  op.queries = queries;
  run_step(pool, op, [&](int64_t head) {
    thread_local Scratch key;
    const float* projected = heads.projected + head / op.kv_heads * (query_heads + 2 * op.kv_heads) * width;
    const int64_t own = head % op.kv_heads, row = head * op.capacity + heads.place;
    for (int64_t q = 0; q < op.group; ++q) {
      const float* query = projected + (own * op.group + q) * width;
      place_head(heads, query, width, heads.query_scale, queries + (head * op.group + q) * width);
    }
    projected += (query_heads + own) * width;
    const float* placed = place_head(heads, projected, width, heads.key_scale, key.array(width));
    write_row(placed, width, const_cast<Cached*>(op.keys.row(row)));
    write_row(projected + op.kv_heads * width, width, const_cast<Cached*>(op.values.row(row)));
  });
}

}  // namespace steady
