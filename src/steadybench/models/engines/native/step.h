// Attention of one query a sequence. It reads only the keys that the query sees. The softmax runs block by block,
// rescaling its sums whenever the largest score grows. Each key and value is widened once for several queries.
#pragma once

#include "cache.h"
#include "team.h"

namespace steady {
namespace attention {

constexpr int kStepKeys = 64;
constexpr int kStepQueries = kRegisters == 32 ? 4 : 3;  // with four sums each
constexpr int kTasksPerThread = 2;

// A query's softmax so far: its largest score (in every lane), its total weight (over the lanes), its sums.
enum { kMost, kTotal, kSums };

// Fetches the next block in equal parts, so that memory works all through the arithmetic on this one.
class Fetcher {
 public:
  Fetcher(const void* block, int64_t bytes, int64_t parts)
      : at_(address(block) + bytes), step_(ceil_div(bytes, parts)) {}
  STEADY_INLINE void next() {
    for (int64_t byte = 0; byte < step_; byte += kCacheLineBytes) prefetch(at_ + byte);
    at_ += step_;
  }

 private:
  uintptr_t at_;
  int64_t step_;
};

// Some queries of one key/value head, and a block of its rows.
template <typename Cached>
struct StepBlock {
  const Vec* queries;  // [queries][key_vectors]
  Vec* states;         // [queries][kSums + value_vectors]
  Rows<Cached> keys, values;
  int count;
  int64_t key_vectors, value_vectors;
  float softcap;
};

using Scores = Vec[kStepKeys / kLanes];

// Those past the block's count repeat the last.
template <int Queries, typename Cached>
STEADY_INLINE void score_keys(const StepBlock<Cached>& block, Fetcher& fetcher, Scores* scores) {
  for (int first = 0; first < block.count; first += kLanes) {
    Vec fours[Queries][kLanes / 4];
    for (int four = 0; four < kLanes / 4; ++four) {
      fetcher.next();
      const Cached* keys[4];
      STEADY_UNROLL
      for (int key = 0; key < 4; ++key) keys[key] = block.keys.row(std::min(first + 4 * four + key, block.count - 1));
      Vec products[Queries][4] = {};
      for (int64_t i = 0; i < block.key_vectors; ++i) {
        STEADY_UNROLL
        for (int key = 0; key < 4; ++key) {
          const Vec values = load(keys[key] + i * kLanes);
          STEADY_UNROLL
          for (int q = 0; q < Queries; ++q) products[q][key] += values * block.queries[q * block.key_vectors + i];
        }
      }
      STEADY_UNROLL
      for (int q = 0; q < Queries; ++q) fours[q][four] = fold_four(products[q]);
    }
    STEADY_UNROLL
    for (int q = 0; q < Queries; ++q) scores[q][first / kLanes] = join_fours(fours[q]);
  }
}

// Turns one query's scores into the weights of the values, and returns the factor on its sums so far.
template <typename Cached>
STEADY_INLINE Vec weigh(const StepBlock<Cached>& block, const Scores* scales, Vec* scores, Vec* state) {
  const int vectors = ceil_div(block.count, kLanes);
  for (int i = 0; i < vectors; ++i) {
    scores[i] = capped(kScaleSize<Cached> ? scores[i] * scales[0][i] : scores[i], block.softcap);
  }
  for (int key = block.count; key < vectors * kLanes; ++key) scores[key / kLanes][key % kLanes] = kHidden;
  Vec most = state[kMost];
  for (int i = 0; i < vectors; ++i) most = larger(most, scores[i]);
  most = splat(max_of(most));
  const Vec rescale = exp(state[kMost] - most);
  Vec total = state[kTotal] * rescale;
  for (int i = 0; i < vectors; ++i) {
    const Vec weights = exp(scores[i] - most);
    total += weights;
    scores[i] = kScaleSize<Cached> ? weights * scales[1][i] : weights;
  }
  state[kMost] = most, state[kTotal] = total;
  return rescale;
}

// sums = sums * rescale + weights * values, from vector `at` on: `Width` vectors at a time and then fewer.
template <int Queries, int Width, typename Cached>
STEADY_INLINE void add_values(const StepBlock<Cached>& block, const Scores* weights, const Vec* rescale,
                              Fetcher& fetcher, int64_t at) {
  const int64_t state_size = kSums + block.value_vectors;
  for (; at + Width <= block.value_vectors; at += Width) {
    Vec* sums = block.states + kSums + at;
    Vec held[Queries][Width];
    STEADY_UNROLL
    for (int i = 0; i < Queries * Width; ++i) {
      held[i / Width][i % Width] = sums[i / Width * state_size + i % Width] * rescale[i / Width];
    }
    const Cached* row = block.values.data + at * kLanes;
    for (int key = 0; key < block.count; ++key, row += block.values.stride) {
      if (key % 8 == 0) fetcher.next();
      STEADY_UNROLL
      for (int i = 0; i < Width; ++i) {
        const Vec values = load(row + i * kLanes);
        STEADY_UNROLL
        for (int q = 0; q < Queries; ++q) held[q][i] += values * reinterpret_cast<const float*>(weights[q])[key];
      }
    }
    STEADY_UNROLL
    for (int i = 0; i < Queries * Width; ++i) sums[i / Width * state_size + i % Width] = held[i / Width][i % Width];
  }
  if constexpr (Width > 1) add_values<Queries, Width / 2>(block, weights, rescale, fetcher, at);
}

template <int Queries, typename Cached>
__attribute__((noinline)) void add_block(const StepBlock<Cached> block, Fetcher* fetchers) {
  Scores scores[Queries], scales[2];
  Vec rescale[Queries];
  Fetcher next_keys = fetchers[0], next_values = fetchers[1];
  score_keys<Queries>(block, next_keys, scores);
  for (int key = 0; kScaleSize<Cached> && key < kStepKeys; ++key) {
    const int row = std::min(key, block.count - 1);
    reinterpret_cast<float*>(scales[0])[key] = block.keys.scale(row);
    reinterpret_cast<float*>(scales[1])[key] = block.values.scale(row);
  }
  for (int q = 0; q < Queries; ++q) {
    rescale[q] = weigh(block, scales, scores[q], block.states + q * (kSums + block.value_vectors));
  }
  add_values<Queries, 4>(block, scores, rescale, next_values, 0);
  fetchers[0] = next_keys, fetchers[1] = next_values;
}

template <typename Cached>
void add_block(StepBlock<Cached> block, int64_t queries, Fetcher* fetchers) {
  for (int64_t tiles = ceil_div(queries, kStepQueries); tiles > 0; --tiles) {
    const int count = ceil_div(queries, tiles);
    with_constant<kStepQueries>(count, [&](auto size) { add_block<size()>(block, fetchers); });
    queries -= count, block.queries += count * block.key_vectors, block.states += count * (kSums + block.value_vectors);
  }
}

// One key/value head's queries over keys [first, end).
template <typename Cached>
void step_part(const Attention<Cached>& op, int64_t head, int64_t first, int64_t end, Vec* states) {
  thread_local Scratch scratch[3];
  const int64_t key_vectors = ceil_div(op.key_width, kLanes), value_vectors = ceil_div(op.value_width, kLanes);
  const int64_t state_size = kSums + value_vectors, tiles = ceil_div(op.group, kStepQueries);
  Vec* queries = scratch[0].vectors(op.group * key_vectors);
  std::fill_n(states, op.group * state_size, Vec{});
  for (int64_t q = 0; q < op.group; ++q) {
    const float* query = op.queries + (head * op.group + q) * op.key_width;
    for (int64_t i = 0; i < key_vectors; ++i) {
      queries[q * key_vectors + i] = op.scale * load_some(query + i * kLanes, op.key_width - i * kLanes);
    }
    states[q * state_size + kMost] = splat(kNoScoreYet);
  }
  constexpr int64_t kBytes = kStepKeys * sizeof(Cached);
  for (int64_t at = first; at < end; at += kStepKeys) {
    const int count = std::min<int64_t>(kStepKeys, end - at);
    const auto keys = op.keys.from(head * op.capacity + at), values = op.values.from(head * op.capacity + at);
    Fetcher fetchers[] = {{keys.data, kBytes * keys.stride, tiles * kStepKeys / 4},
                          {values.data, values.data == keys.data ? 0 : kBytes * values.stride,
                           tiles * ceil_div(value_vectors, 4) * kStepKeys / 8}};
    const auto add = [&](auto keys, auto values) {
      using Stored = std::decay_t<decltype(*keys.data)>;
      add_block<Stored>({queries, states, keys, values, count, key_vectors, value_vectors, op.softcap}, op.group,
                        fetchers);
    };
    if (op.key_width % kLanes == 0 && op.value_width % kLanes == 0) {
      add(keys, values);
    } else {
      add(as_floats(keys, op.key_width, count, scratch[1]), as_floats(values, op.value_width, count, scratch[2]));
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

}  // namespace attention

// One query a sequence. If there are too few heads to share out, their keys are split too.
// `prepare(head)` is called before a key/value head's queries or rows are read.
template <typename Cached, typename Prepare>
void run_step(const Pool& pool, const Attention<Cached>& op, const Prepare& prepare) {
  using namespace attention;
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
      prepare(head);
      step_part(op, head, first, end, states);
      finish(head, states, 1);
    });
  }
  for (int64_t head = 0; head < heads; ++head) prepare(head);
  const int64_t parts = std::min<int64_t>(blocks, kTasksPerThread * pool.threads);
  Vec* states = own_states.vectors(heads * parts * stride);
  parallel_for(pool, heads * parts, [&](int64_t task) {
    const auto start = [&](int64_t part) { return std::min(end, first + blocks * part / parts * kStepKeys); };
    step_part(op, task / parts, start(task % parts), start(task % parts + 1), states + task * stride);
  });
  for (int64_t head = 0; head < heads; ++head) finish(head, states + head * parts * stride, parts);
}

}  // namespace steady
