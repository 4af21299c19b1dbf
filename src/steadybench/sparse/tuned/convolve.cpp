// Convolution and its weight gradient on a tiled map, in float32.
//
// Both kernels keep a block of 6 x 2 vectors of sums in registers and read feature rows where
// they lie, so there is no gather buffer and no scatter pass. The output channels are a multiple
// of LANES; the caller pads them.
#include <cstring>
#include <type_traits>
#ifdef __linux__
#include <sys/mman.h>
#endif

#include "tiled_map.h"

namespace {

#if defined(__AVX512F__)
constexpr int LANES = 16;
#elif defined(__AVX__)
constexpr int LANES = 8;
#else
constexpr int LANES = 4;
#endif
// 12 sums, 2 weights and 1 broadcast value fill 15 of AVX2's 16 registers.
constexpr int BLOCK_ROWS = 6;
constexpr int PANEL = 2 * LANES;
constexpr int64_t FLOATS_PER_CACHE_LINE = 16;
// The weight gradient reads a run of pairs once for each block, so their rows must stay in L1.
constexpr int64_t GRADIENT_RUN_FLOATS = 5120;
constexpr int64_t MIN_GRADIENT_RUN = 16, MAX_GRADIENT_RUN = 128;
// Two blocks of arithmetic take about as long as a read from main memory.
constexpr int64_t PREFETCH_PAIRS = 2 * BLOCK_ROWS;
constexpr uintptr_t HUGE_PAGE_BYTES = 2 << 20;

typedef float Vector __attribute__((vector_size(LANES * sizeof(float))));
typedef float UnalignedVector __attribute__((vector_size(LANES * sizeof(float)), aligned(4), may_alias));

inline Vector load(const float* from) { return *reinterpret_cast<const UnalignedVector*>(from); }
inline void store(float* to, Vector value) { *reinterpret_cast<UnalignedVector*>(to) = value; }

// The sums only stay in registers if the loops over them are unrolled.
#define UNROLLED _Pragma("GCC unroll 8")

struct Matrix {
  float* data;
  int64_t columns;
  float* row(int64_t index) const { return data + index * columns; }
  void prefetch(int64_t index) const {
    for (int64_t c = 0; c < columns; c += FLOATS_PER_CACHE_LINE) __builtin_prefetch(row(index) + c);
  }
};

// A large output is fresh from the kernel, and faulting it in 4 kB at a time can cost as much as
// the arithmetic. NumPy gives the same advice for its arrays.
void prefer_huge_pages([[maybe_unused]] const float* begin, [[maybe_unused]] const float* end) {
#ifdef MADV_HUGEPAGE
  const uintptr_t first = (uintptr_t(begin) + HUGE_PAGE_BYTES - 1) & -HUGE_PAGE_BYTES;
  const uintptr_t last = uintptr_t(end) & -HUGE_PAGE_BYTES;
  if (first < last) madvise(reinterpret_cast<void*>(first), last - first, MADV_HUGEPAGE);
#endif
}

// Calls body(first, rows) over `count` rows, with `rows` a compile-time constant.
template <class Body>
inline void for_each_block(int64_t count, const Body& body) {
  int64_t first = 0;
  auto take = [&](auto rows) {
    body(first, rows);
    first += rows;
  };
  while (first < count) {
    const int64_t left = count - first;
    // Fewer than four rows cannot hide the latency of an FMA, so 7 and 8 are split evenly.
    switch (left == 7 || left == 8 ? 4 : std::min<int64_t>(left, BLOCK_ROWS)) {
      case 6: take(std::integral_constant<int, 6>()); break;
      case 5: take(std::integral_constant<int, 5>()); break;
      case 4: take(std::integral_constant<int, 4>()); break;
      case 3: take(std::integral_constant<int, 3>()); break;
      case 2: take(std::integral_constant<int, 2>()); break;
      default: take(std::integral_constant<int, 1>());
    }
  }
}

// to[r][column...] (+)= from[r] * panel, for ROWS rows. The panel is (c_in, VECTORS).
template <int ROWS, int VECTORS, bool ADD>
[[gnu::always_inline]] inline void multiply_panel(const float* const* from, int64_t c_in, const float* panel,
                                                  float* const* to, int64_t column) {
  Vector sums[ROWS][VECTORS];
  UNROLLED for (int r = 0; r < ROWS; ++r)
    UNROLLED for (int v = 0; v < VECTORS; ++v) sums[r][v] = Vector{};
#pragma GCC unroll 4
  for (int64_t c = 0; c < c_in; ++c) {
    Vector weights[VECTORS];
    UNROLLED for (int v = 0; v < VECTORS; ++v) weights[v] = load(panel + (c * VECTORS + v) * LANES);
    UNROLLED for (int r = 0; r < ROWS; ++r)
      UNROLLED for (int v = 0; v < VECTORS; ++v) sums[r][v] += from[r][c] * weights[v];
  }
  UNROLLED for (int r = 0; r < ROWS; ++r)
    UNROLLED for (int v = 0; v < VECTORS; ++v) {
      float* at = to[r] + column + v * LANES;
      store(at, ADD ? sums[r][v] + load(at) : sums[r][v]);
    }
}

// Inlined into its callers, this runs out of registers for the row pointers.
template <int ROWS, bool ADD>
[[gnu::noinline]] void multiply_block(const Pair* pairs, const Pair* ahead, Matrix in, const float* panels,
                                      Matrix out) {
  const float* from[ROWS];
  float* to[ROWS];
  UNROLLED for (int r = 0; r < ROWS; ++r) {
    from[r] = in.row(pairs[r].in);
    to[r] = out.row(pairs[r].out);
  }
  int64_t column = 0;
  for (; column + PANEL <= out.columns; column += PANEL) {
    // A panel's worth at a time: asking for whole rows at once would fill the queue of misses.
    UNROLLED for (int r = 0; r < ROWS; ++r) {
      __builtin_prefetch(in.row(ahead[r].in) + column);
      if (!ADD) __builtin_prefetch(out.row(ahead[r].out) + column);  // later taps find it cached
    }
    multiply_panel<ROWS, 2, ADD>(from, in.columns, panels + column * in.columns, to, column);
  }
  if (column < out.columns) multiply_panel<ROWS, 1, ADD>(from, in.columns, panels + column * in.columns, to, column);
}

template <bool ADD>
void multiply_pairs(const Pair* pairs, int64_t count, Matrix in, const float* panels, Matrix out) {
  for_each_block(count, [&](int64_t first, auto rows) {
    constexpr int ROWS = decltype(rows)::value;
    multiply_block<ROWS, ADD>(pairs + first, pairs + std::min(first + PREFETCH_PAIRS, count - ROWS), in, panels, out);
  });
}

// Reorders (taps, Cin, Cout) weights so that each panel of columns is read in one sweep.
std::vector<Vector> pack_panels(const float* weight, int64_t taps, int64_t c_in, int64_t c_out) {
  std::vector<Vector> packed;
  packed.reserve(taps * c_in * c_out / LANES);
  for (int64_t tap = 0; tap < taps; ++tap)
    for (int64_t column = 0; column < c_out; column += PANEL)
      for (int64_t c = 0; c < c_in; ++c)
        for (int64_t at = column; at < std::min(c_out, column + PANEL); at += LANES)
          packed.push_back(load(weight + (tap * c_in + c) * c_out + at));
  return packed;
}

struct PairRows {
  const float *in, *grad;
};

// sum[channel...][column...] += in[channel...] x grad[column...], over pairs.
template <int ROWS, int VECTORS>
inline void correlate_block(const PairRows* pairs, int64_t count, int64_t channel, int64_t column, Matrix sum) {
  Vector sums[ROWS][VECTORS];
  UNROLLED for (int r = 0; r < ROWS; ++r)
    UNROLLED for (int v = 0; v < VECTORS; ++v) sums[r][v] = Vector{};
  for (int64_t p = 0; p < count; ++p) {
    const float* values = pairs[p].in + channel;
    Vector grads[VECTORS];
    UNROLLED for (int v = 0; v < VECTORS; ++v) grads[v] = load(pairs[p].grad + column + v * LANES);
    UNROLLED for (int r = 0; r < ROWS; ++r)
      UNROLLED for (int v = 0; v < VECTORS; ++v) sums[r][v] += values[r] * grads[v];
  }
  UNROLLED for (int r = 0; r < ROWS; ++r) {
    float* to = sum.row(channel + r) + column;
    UNROLLED for (int v = 0; v < VECTORS; ++v) store(to + v * LANES, sums[r][v] + load(to + v * LANES));
  }
}

void correlate_pairs(const Pair* pairs, int64_t count, Matrix in, Matrix grad, Matrix sum) {
  const int64_t run = std::clamp(GRADIENT_RUN_FLOATS / (in.columns + grad.columns), MIN_GRADIENT_RUN, MAX_GRADIENT_RUN);
  PairRows located[MAX_GRADIENT_RUN];
  for (int64_t first = 0; first < count; first += run) {
    const int64_t length = std::min(run, count - first);
    for (int64_t p = 0; p < length; ++p) {
      const Pair pair = pairs[first + p];
      located[p] = {in.row(pair.in), grad.row(pair.out)};
      in.prefetch(pair.in);
      grad.prefetch(pair.out);
    }
    for_each_block(in.columns, [&](int64_t channel, auto rows) {
      constexpr int ROWS = decltype(rows)::value;
      int64_t column = 0;
      for (; column + PANEL <= grad.columns; column += PANEL)
        correlate_block<ROWS, 2>(located, length, channel, column, sum);
      if (column < grad.columns) correlate_block<ROWS, 1>(located, length, channel, column, sum);
    });
  }
}

}  // namespace

extern "C" {

int vector_lanes() { return LANES; }

// out (n_out, c_out) = the convolution of feats (n_in, c_in) with weight (taps, c_in, c_out).
int convolve(const TiledMap* map, float* feats, int64_t c_in, const float* weight, float* result,
             int64_t c_out, int threads) {
  return guarded([&] {
    const Matrix in{feats, c_in}, out{result, c_out};
    prefer_huge_pages(out.row(0), out.row(map->n_out));
    const std::vector<Vector> packed = pack_panels(weight, map->taps, c_in, c_out);
    auto panels = [&](int64_t tap) { return reinterpret_cast<const float*>(packed.data()) + tap * c_in * c_out; };
    parallel_for(map->tile_count(), threads, [&](int64_t t) {
      const Tile& tile = map->tiles[t];
      auto pairs = [&](int64_t tap) { return tile.pairs.data() + tile.starts[tap]; };
      auto count = [&](int64_t tap) { return tile.starts[tap + 1] - tile.starts[tap]; };
      // The identity tap writes every row, which saves clearing them first.
      const int64_t identity = map->identity_tap;
      if (identity >= 0) {
        multiply_pairs<false>(pairs(identity), count(identity), in, panels(identity), out);
      } else {
        for (int64_t i = t * TILE_ROWS; i < map->tile_end(t); ++i)
          std::memset(out.row(map->row(i)), 0, c_out * sizeof(float));
      }
      for (int64_t tap = 0; tap < map->taps; ++tap)
        if (tap != identity) multiply_pairs<true>(pairs(tap), count(tap), in, panels(tap), out);
    });
  });
}

// Adds the weight gradient into `parts` zeroed arrays (taps, c_in, c_out), for the caller to sum.
// Each part has fixed tiles, so the result does not depend on how threads are scheduled.
int weight_gradient(const TiledMap* map, float* feats, int64_t c_in, float* grads, int64_t c_out,
                    float* sums, int parts) {
  return guarded([&] {
    const Matrix in{feats, c_in}, grad{grads, c_out};
    const int64_t tiles = map->tile_count();
    parallel_for(parts, parts, [&](int64_t part) {
      for (int64_t t = tiles * part / parts; t < tiles * (part + 1) / parts; ++t) {
        const Tile& tile = map->tiles[t];
        for (int64_t tap = 0; tap < map->taps; ++tap) {
          const Matrix sum{sums + (part * map->taps + tap) * c_in * c_out, c_out};
          correlate_pairs(tile.pairs.data() + tile.starts[tap], tile.starts[tap + 1] - tile.starts[tap], in, grad, sum);
        }
      }
    });
  });
}
}
