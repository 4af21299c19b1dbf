// The kernel map of the tuned CPU path, and the loop that shares work between threads.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <new>
#include <vector>
#ifndef _OPENMP
#include <thread>
#endif

// A tile's output rows, and the input rows around them, stay in the L2 cache through all taps.
constexpr int64_t TILE_ROWS = 256;

// library.py turns these into exceptions.
enum Status : int { OK, REPEATED_VOXEL, OUTSIDE_INT32, KEYS_TOO_WIDE, NO_MEMORY };

struct Pair {
  int32_t in, out;
};

// The pairs of tap j are pairs[starts[j]] up to pairs[starts[j + 1]].
struct Tile {
  std::vector<Pair> pairs;
  std::vector<int32_t> starts;
};

// Every output row belongs to one tile, so threads that take whole tiles never share a row.
struct TiledMap {
  int64_t n_in, n_out, taps;
  int64_t identity_tap = -1;   // the tap that joins each row to itself, in a submanifold map
  std::vector<int32_t> order;  // output rows, tile after tile; empty for 0, 1, 2, ...
  std::vector<Tile> tiles;
  std::vector<int32_t> out_coords;  // generated voxels, until the caller takes them

  TiledMap(int64_t n_in, int64_t n_out, int64_t taps)
      : n_in(n_in), n_out(n_out), taps(taps), tiles((n_out + TILE_ROWS - 1) / TILE_ROWS) {}

  int64_t tile_count() const { return int64_t(tiles.size()); }
  int64_t tile_end(int64_t tile) const { return std::min(n_out, (tile + 1) * TILE_ROWS); }
  int32_t row(int64_t position) const { return order.empty() ? int32_t(position) : order[position]; }
};

// Runs body(0) to body(count - 1), each thread taking the next item when it is free.
template <class Body>
void parallel_for(int64_t count, int threads, const Body& body) {
  std::atomic<int64_t> next{0};
  std::atomic<bool> out_of_memory{false};
  auto drain = [&] {
    try {
      for (int64_t item; (item = next++) < count;) body(item);
    } catch (const std::bad_alloc&) {  // an exception must not leave its thread
      out_of_memory = true;
    }
  };
  if (threads <= 1 || count <= 1) {
    drain();
  } else {
#ifdef _OPENMP
#pragma omp parallel num_threads(threads)
    drain();
#else
    std::vector<std::thread> others;
    for (int64_t t = 1; t < std::min<int64_t>(threads, count); ++t) others.emplace_back(drain);
    drain();
    for (auto& thread : others) thread.join();
#endif
  }
  if (out_of_memory) throw std::bad_alloc();
}

// Runs the body of an exported function, which must not throw into Python.
template <class Body>
int guarded(const Body& body) {
  try {
    body();
    return OK;
  } catch (Status status) {
    return status;
  } catch (const std::bad_alloc&) {
    return NO_MEMORY;
  }
}
