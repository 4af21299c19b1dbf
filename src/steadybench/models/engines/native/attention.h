// Causal attention over a cache. It reads only the keys that a query sees: up to its position, within its
// window. The softmax runs block by block, rescaling its sums whenever the largest score grows.
#pragma once

#include <cmath>
#include <limits>
#include <type_traits>

#include "team.h"
#include "tile.h"

namespace steady {

template <typename Cached>
struct Attention {
  const float* queries;  // [batch][length][kv_heads][group][key_width]
  const Cached* keys;    // [batch][kv_heads][capacity][key_width]
  const Cached* values;  // [batch][kv_heads][capacity][value_stride]; for MLA, the keys again
  float* out;            // [batch][length][kv_heads][group][value_width]
  int64_t batch, length, kv_heads, group, capacity, key_width, value_width, value_stride;
  int64_t position;  // of the first query
  int64_t window;    // keys that a query sees, its own included
  float scale;
  float softcap = 0;  // unless 0, scores become softcap * tanh(score / softcap)
};

namespace attention {

constexpr int kStepKeys = 32;    // a block of keys and values of a common size fills half of L1
constexpr int kPromptKeys = 96;  // a multiple of kTileRows for every CPU
constexpr int kTasksPerThread = 2;
constexpr float kHidden = -std::numeric_limits<float>::infinity();
constexpr float kNoScoreYet = std::numeric_limits<float>::lowest();  // finite, so that subtracting gives no NaN

STEADY_INLINE Vec capped(Vec score, float cap) { return cap ? cap - 2 * cap / (exp(score * (2 / cap)) + 1) : score; }

struct Rows {
  const float* data;
  int64_t stride;
};

// `count` rows of the cache as `padded_count` rows of whole float vectors: in place if they are that already.
template <typename Cached>
Rows as_floats(const Cached* rows, int64_t stride, int64_t width, int count, int padded_count, Scratch& scratch) {
  const int64_t padded_width = ceil_div(width, kLanes) * kLanes;
  if constexpr (std::is_same_v<Cached, float>) {
    if (count == padded_count && width == padded_width) return {rows, stride};
  }
  float* __restrict copy = scratch.floats(padded_count * padded_width);
  if (count < padded_count || width < padded_width) std::fill_n(copy, padded_count * padded_width, 0.f);
  for (int64_t row = 0; row < count; ++row) {
    for (int64_t i = 0; i < width; ++i) copy[row * padded_width + i] = widen(rows[row * stride + i]);
  }
  return {copy, padded_width};
}

// Fetches a block in equal parts, so that memory works all through the arithmetic on the block before.
class Fetcher {
 public:
  Fetcher(uintptr_t at, int64_t bytes, int64_t parts)
      : at_(at), end_(at + bytes), lines_(ceil_div(bytes, parts * kCacheLineBytes)) {}
  STEADY_INLINE void next() {
    for (int64_t line = 0; line < lines_ && at_ < end_; ++line, at_ += kCacheLineBytes) prefetch(at_);
  }

 private:
  uintptr_t at_, end_;
  int64_t lines_;
};

STEADY_INLINE Vec score_keys(const Vec* query, int64_t vectors, const float* keys, int64_t stride) {
  Vec products[kLanes] = {};
  for (int64_t i = 0; i < vectors; ++i) {
    STEADY_UNROLL
    for (int key = 0; key < kLanes; ++key) products[key] += query[i] * load(keys + key * stride + i * kLanes);
  }
  return sums_of(products);
}

// sums = sums * rescale + weights * values, `Width` vectors at a time and then fewer.
template <int Width = 8>
STEADY_INLINE void add_values(const float* weights, Rows values, float rescale, Vec* sums, int64_t vectors) {
  for (; vectors >= Width; vectors -= Width, sums += Width, values.data += Width * kLanes) {
    Vec held[Width];
    STEADY_UNROLL
    for (int i = 0; i < Width; ++i) held[i] = sums[i] * rescale;
    for (int key = 0; key < kStepKeys; ++key) {
      STEADY_UNROLL
      for (int i = 0; i < Width; ++i) held[i] += weights[key] * load(values.data + key * values.stride + i * kLanes);
    }
    STEADY_UNROLL
    for (int i = 0; i < Width; ++i) sums[i] = held[i];
  }
  if constexpr (Width > 1) add_values<Width / 2>(weights, values, rescale, sums, vectors);
}

// A query's softmax so far: its largest score (in every lane), its total weight (over the lanes), its sums.
enum { kMost, kTotal, kSums };

// One key/value head's queries over keys [first, end). `states` has kSums + value vectors for each query.
template <typename Cached>
void step_part(const Attention<Cached>& op, int64_t head, int64_t first, int64_t end, Vec* states) {
  constexpr int kScoreVectors = kStepKeys / kLanes;
  thread_local Scratch scratch[3];
  const int64_t key_vectors = ceil_div(op.key_width, kLanes), value_vectors = ceil_div(op.value_width, kLanes);
  const int64_t state_size = kSums + value_vectors;
  Vec* queries = scratch[0].vectors(op.group * key_vectors);
  std::fill_n(states, op.group * state_size, Vec{});
  for (int64_t q = 0; q < op.group; ++q) {
    const float* query = op.queries + (head * op.group + q) * op.key_width;
    for (int64_t i = 0; i < key_vectors; ++i) {
      queries[q * key_vectors + i] = op.scale * load_some(query + i * kLanes, op.key_width - i * kLanes);
    }
    states[q * state_size + kMost] = splat(kNoScoreYet);
  }
  const int64_t key_bytes = kStepKeys * op.key_width * sizeof(Cached);
  const int64_t value_bytes = op.values == op.keys ? 0 : kStepKeys * op.value_stride * sizeof(Cached);
  for (int64_t at = first; at < end; at += kStepKeys) {
    const int count = std::min<int64_t>(kStepKeys, end - at);
    const Cached* cached_keys = op.keys + (head * op.capacity + at) * op.key_width;
    const Cached* cached_values = op.values + (head * op.capacity + at) * op.value_stride;
    Fetcher next_keys(address(cached_keys) + key_bytes, key_bytes, op.group * kScoreVectors);
    Fetcher next_values(address(cached_values) + value_bytes, value_bytes, op.group * kScoreVectors);
    const Rows keys = as_floats(cached_keys, op.key_width, op.key_width, count, kStepKeys, scratch[1]);
    const Rows values = as_floats(cached_values, op.value_stride, op.value_width, count, kStepKeys, scratch[2]);
    for (int64_t q = 0; q < op.group; ++q) {
      Vec* state = states + q * state_size;
      alignas(Vec) float scores[kStepKeys];
      for (int key = 0; key < kStepKeys; key += kLanes) {
        next_keys.next();
        next_values.next();
        const Vec raw = score_keys(queries + q * key_vectors, key_vectors, keys.data + key * keys.stride, keys.stride);
        store(scores + key, capped(raw, op.softcap));
      }
      std::fill(scores + count, scores + kStepKeys, kHidden);
      Vec most = state[kMost];
      for (int key = 0; key < kStepKeys; key += kLanes) most = larger(most, load(scores + key));
      most = splat(max_of(most));
      const Vec rescale = exp(state[kMost] - most);
      state[kMost] = most;
      state[kTotal] *= rescale;
      for (int key = 0; key < kStepKeys; key += kLanes) {
        const Vec weights = exp(load(scores + key) - most);
        state[kTotal] += weights;
        store(scores + key, weights);
      }
      add_values(scores, values, rescale[0], state + kSums, value_vectors);
    }
  }
}

// Joins the states that `parts` ranges of keys left for one query, `stride` vectors apart.
inline void finish_query(const Vec* states, int64_t parts, int64_t stride, int64_t width, float* out) {
  Vec most = states[kMost], total{};
  for (int64_t part = 1; part < parts; ++part) most = larger(most, states[part * stride + kMost]);
  const auto rescale = [&](int64_t part) { return exp(states[part * stride + kMost] - most); };
  for (int64_t part = 0; part < parts; ++part) total += rescale(part) * states[part * stride + kTotal];
  const float inverse = 1 / sum_of(total);
  std::fill_n(out, width, 0.f);
  for (int64_t part = 0; part < parts; ++part) {
    const float share = rescale(part)[0] * inverse;
    const float* sums = reinterpret_cast<const float*>(states + part * stride + kSums);
    for (int64_t i = 0; i < width; ++i) out[i] += share * sums[i];
  }
}

// One query a sequence. If there are too few heads to share out, their keys are split too.
template <typename Cached>
void step(const Pool& pool, const Attention<Cached>& op) {
  thread_local Scratch own_states;
  const int64_t heads = op.batch * op.kv_heads, end = op.position + 1, first = std::max<int64_t>(0, end - op.window);
  const int64_t blocks = ceil_div(end - first, kStepKeys), state_size = kSums + ceil_div(op.value_width, kLanes);
  const int64_t stride = op.group * state_size;
  const auto finish = [&](int64_t head, const Vec* states, int64_t parts) {
    for (int64_t q = 0; q < op.group; ++q) {
      float* out = op.out + (head * op.group + q) * op.value_width;
      finish_query(states + q * state_size, parts, stride, op.value_width, out);
    }
  };
  if (pool.threads == 1 || heads >= 2 * kTasksPerThread * pool.threads || blocks == 1) {
    return parallel_for(pool, heads, [&](int64_t head) {
      thread_local Scratch scratch;
      Vec* states = scratch.vectors(stride);
      step_part(op, head, first, end, states);
      finish(head, states, 1);
    });
  }
  const int64_t parts = std::min<int64_t>(blocks, kTasksPerThread * pool.threads);
  Vec* states = own_states.vectors(heads * parts * stride);
  parallel_for(pool, heads * parts, [&](int64_t task) {
    const auto start = [&](int64_t part) { return std::min(end, first + blocks * part / parts * kStepKeys); };
    step_part(op, task / parts, start(task % parts), start(task % parts + 1), states + task * stride);
  });
  for (int64_t head = 0; head < heads; ++head) finish(head, states + head * parts * stride, parts);
}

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
    const Rows keys = as_floats(op.keys + slot * op.key_width, op.key_width, op.key_width, block, block, scratch[1]);
    const Rows values =
        as_floats(op.values + slot * op.value_stride, op.value_stride, op.value_width, block, block, scratch[2]);
    multiply_all(keys.data, block, keys.stride, 1, queries, op.key_width, scores);
    for (int half = 0; half < 2; ++half) {
      Vec new_most = most.half[half];
      for (int key = 0; key < block; ++key) {
        const Vec back = later.half[half] + float(first_position - at - key);
        Vec& score = scores[key].half[half];
        score = (back < 0) | (back >= float(op.window)) ? splat(kHidden) : capped(score, op.softcap);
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
  if (op.length == 1) return attention::step(pool, op);
  const int64_t parts = ceil_div(op.length * op.group, kPanel);
  parallel_for(pool, op.batch * op.kv_heads * parts,
               [&](int64_t task) { attention::prompt_part(op, task / parts, task % parts * kPanel); });
}

}  // namespace steady
