// Builds kernel maps by sorting packed voxel keys and scanning them in step.
//
// A key is a voxel's position in a bounding box, z fastest. Moving by a tap adds a constant to
// it, so sorted voxels stay sorted, and one pass over two sorted lists finds all of a tap's pairs.
#include <array>
#include <cstring>

#include "tiled_map.h"

namespace {

using Wide = unsigned __int128;
using Cell = std::array<int64_t, 4>;  // batch, x, y, z

// 2048 counters stay in the L1 cache.
constexpr int RADIX_BITS = 11;
// Enough pieces that threads finish together, few enough that scratch space is seldom allocated.
constexpr int64_t PIECES_PER_THREAD = 4;

// Along an axis, tap u ties `coarse` to the fine cell coarse * stride - padding + u * dilation.
struct Axis {
  int64_t size, stride, padding, dilation;
  int64_t fine(int64_t coarse, int64_t u) const { return coarse * stride - padding + u * dilation; }
};

struct Geometry {
  Axis axis[3];
  int64_t taps() const { return axis[0].size * axis[1].size * axis[2].size; }
  Cell fine(Cell cell, bool last_tap) const {
    for (int a = 0; a < 3; ++a) cell[a + 1] = axis[a].fine(cell[a + 1], last_tap ? axis[a].size - 1 : 0);
    return cell;
  }
  bool centred() const {
    return std::all_of(axis, axis + 3, [](const Axis& a) {
      return a.stride == 1 && a.size % 2 == 1 && 2 * a.padding == a.dilation * (a.size - 1);
    });
  }
};

struct Voxels {
  const int32_t* coords;
  int64_t count;
  bool swap_xz = false;
  Cell operator[](int64_t row) const {
    const int32_t* c = coords + 4 * row;
    return {c[0], c[swap_xz ? 3 : 1], c[2], c[swap_xz ? 1 : 3]};
  }
  // Whether x changes more often than z from one row to the next.
  bool run_along_x() const {
    int64_t votes = 0;
    for (const int32_t* c = coords + 4; c < coords + 4 * count; c += 4) votes += (c[1] != c[-3]) - (c[3] != c[-1]);
    return votes > 0;
  }
};

struct Box {
  Cell low, high;

  explicit Box(const Cell& cell) : low(cell), high(cell) {}
  explicit Box(Voxels voxels) : Box(voxels[0]) {
    for (int64_t row = 1; row < voxels.count; ++row) include(voxels[row]);
  }
  void include(const Cell& cell) {
    for (int c = 0; c < 4; ++c) {
      low[c] = std::min(low[c], cell[c]);
      high[c] = std::max(high[c], cell[c]);
    }
  }
  uint64_t extent(int c) const { return uint64_t(high[c] - low[c] + 1); }
  Wide cells() const {
    Wide total = 1;
    for (int c = 0; c < 4; ++c) {
      if (total > ~Wide(0) / extent(c)) throw KEYS_TOO_WIDE;
      total *= extent(c);
    }
    return total;
  }
  // Keys are below cells(), so the largest value of the type is free to end a list.
  bool fits_64_bits() const { return cells() <= UINT64_MAX; }
  template <class Key>
  Key key(const Cell& cell) const {
    Key packed = 0;
    for (int c = 0; c < 4; ++c) packed = packed * extent(c) + uint64_t(cell[c] - low[c]);
    return packed;
  }
};

template <class Key>
struct Entry {
  Key key;
  int32_t row, tap;
};

// A stable radix sort, whose time is linear in the entries.
template <class Key>
void sort_entries(std::vector<Entry<Key>>& entries, const Box& box) {
  auto by_key = [](const Entry<Key>& a, const Entry<Key>& b) { return a.key < b.key; };
  if (std::is_sorted(entries.begin(), entries.end(), by_key)) return;  // as any layer's output is
  int bits = 0;
  for (Wide largest = box.cells() - 1; largest; largest >>= 1) ++bits;
  const int passes = (bits + RADIX_BITS - 1) / RADIX_BITS, width = (bits + passes - 1) / passes;
  const size_t mask = (size_t(1) << width) - 1;
  std::vector<Entry<Key>> other(entries.size());
  std::vector<size_t> next(mask + 2);
  for (int shift = 0; shift < bits; shift += width) {
    std::fill(next.begin(), next.end(), 0);
    for (const auto& entry : entries) ++next[(size_t(entry.key >> shift) & mask) + 1];
    for (size_t digit = 0; digit <= mask; ++digit) next[digit + 1] += next[digit];
    for (const auto& entry : entries) other[next[size_t(entry.key >> shift) & mask]++] = entry;
    entries.swap(other);
  }
}

// The voxels in ascending order of key, and then one entry with a key above them all.
template <class Key, class Place>
std::vector<Entry<Key>> sorted_voxels(Voxels voxels, const Box& box, const Place& place) {
  std::vector<Entry<Key>> entries;
  entries.reserve(voxels.count + 1);
  for (int64_t row = 0; row < voxels.count; ++row)
    entries.push_back({box.key<Key>(place(voxels[row])), int32_t(row), 0});
  sort_entries(entries, box);
  for (int64_t i = 1; i < voxels.count; ++i)
    if (entries[i].key == entries[i - 1].key) throw REPEATED_VOXEL;
  entries.push_back({~Key(0), -1, 0});
  return entries;
}

const auto in_place = [](const Cell& cell) { return cell; };

// Finds a tile's pairs for one column of taps, those that differ only in z, in a single pass.
// Tap u of the column appends at ends[u * step]. A query's key plus `offset` is its first cell.
template <class Key>
void scan_column(const Entry<Key>* query, const Entry<Key>* last_query, Key offset, const Axis z,
                 const std::vector<Entry<Key>>& inputs, Pair** ends, int64_t step) {
  const Key reach = Key((z.size - 1) * z.dilation);
  const Entry<Key>* input = &*std::lower_bound(
      inputs.begin(), inputs.end(), query->key + offset,
      [](const Entry<Key>& entry, Key key) { return entry.key < key; });
  for (; query != last_query; ++query) {
    const Key first = query->key + offset;
    input += input->key < first;  // the usual single step, without a branch to mispredict
    while (input->key < first) ++input;
    for (const Entry<Key>* near = input; near->key <= first + reach; ++near) {
      uint64_t u = uint64_t(near->key - first);
      if (z.dilation > 1) {
        if (u % z.dilation) continue;
        u /= z.dilation;
      }
      *ends[u * step]++ = {near->row, query->row};
    }
  }
}

template <class Key>
void match(TiledMap& map, Voxels coarse, Voxels fine, const Geometry& geometry, const Box& box,
           int threads) {
  const auto inputs = sorted_voxels<Key>(fine, box, in_place);
  auto first_tap = [&](const Cell& cell) { return geometry.fine(cell, false); };
  // A submanifold map asks about its own voxels, moved by a constant: one sort serves both sides.
  const bool submanifold = map.identity_tap >= 0;
  const auto others = submanifold ? std::vector<Entry<Key>>() : sorted_voxels<Key>(coarse, box, first_tap);
  const auto& queries = submanifold ? inputs : others;
  const Key origin = submanifold ? box.key<Key>(first_tap(fine[0])) - box.key<Key>(fine[0]) : 0;

  map.order.resize(coarse.count);
  for (int64_t i = 0; i < coarse.count; ++i) map.order[i] = queries[i].row;

  const Axis &x = geometry.axis[0], &y = geometry.axis[1], &z = geometry.axis[2];
  auto callers_tap = [&](int64_t ux, int64_t uy, int64_t uz) {
    return fine.swap_xz ? (uz * y.size + uy) * x.size + ux : (ux * y.size + uy) * z.size + uz;
  };
  const int64_t z_tap_step = callers_tap(0, 0, 1);
  const int64_t pieces = std::min(map.tile_count(), PIECES_PER_THREAD * threads);
  parallel_for(pieces, threads, [&](int64_t piece) {
    std::vector<Pair> found(map.taps * TILE_ROWS);
    std::vector<Pair*> ends(map.taps);
    for (int64_t t = map.tile_count() * piece / pieces; t < map.tile_count() * (piece + 1) / pieces; ++t) {
      for (int64_t tap = 0; tap < map.taps; ++tap) ends[tap] = &found[tap * TILE_ROWS];
      for (int64_t ux = 0; ux < x.size; ++ux)
        for (int64_t uy = 0; uy < y.size; ++uy) {
          const Key column = (Key(ux * x.dilation) * box.extent(2) + Key(uy * y.dilation)) * box.extent(3);
          scan_column<Key>(&queries[t * TILE_ROWS], &queries[map.tile_end(t)], origin + column, z,
                           inputs, &ends[callers_tap(ux, uy, 0)], z_tap_step);
        }
      Tile& tile = map.tiles[t];
      tile.starts.assign(map.taps + 1, 0);
      for (int64_t tap = 0; tap < map.taps; ++tap)
        tile.starts[tap + 1] = tile.starts[tap] + int32_t(ends[tap] - &found[tap * TILE_ROWS]);
      tile.pairs.reserve(tile.starts.back());
      for (int64_t tap = 0; tap < map.taps; ++tap)
        tile.pairs.insert(tile.pairs.end(), &found[tap * TILE_ROWS], ends[tap]);
    }
  });
}

// Fills a map from pairs in any order. `each(visit)` must call visit(tap, pair) for all of them.
template <class Each>
void fill_tiles(TiledMap& map, const Each& each) {
  // Counts go two places up. Summing makes starts[tap + 1] the tap's cursor, and when the cursor
  // has passed the tap's pairs it is where the next tap starts.
  for (Tile& tile : map.tiles) tile.starts.assign(map.taps + 2, 0);
  each([&](int64_t tap, Pair pair) { ++map.tiles[pair.out / TILE_ROWS].starts[tap + 2]; });
  for (Tile& tile : map.tiles) {
    for (int64_t tap = 0; tap <= map.taps; ++tap) tile.starts[tap + 1] += tile.starts[tap];
    tile.pairs.resize(tile.starts.back());
    tile.starts.pop_back();
  }
  each([&](int64_t tap, Pair pair) {
    Tile& tile = map.tiles[pair.out / TILE_ROWS];
    tile.pairs[tile.starts[tap + 1]++] = pair;
  });
}

// The output voxels that an input voxel reaches.
class Reach {
 public:
  Reach(const Geometry& geometry, bool transposed, const int64_t* clip)
      : geometry_(geometry), transposed_(transposed), clip_(clip) {}

  // Calls visit(tap, output voxel) for each of them.
  template <class Visit>
  void each(const Cell& input, const Visit& visit) {
    for (int a = 0; a < 3; ++a) list_steps(a, input[a + 1]);
    for (const Step& x : steps_[0])
      for (const Step& y : steps_[1])
        for (const Step& z : steps_[2])
          visit((x.u * geometry_.axis[1].size + y.u) * geometry_.axis[2].size + z.u,
                Cell{input[0], x.cell, y.cell, z.cell});
  }

  // A box around the outputs of every input in `inputs`.
  Box bound(Box inputs) const {
    if (transposed_) {
      inputs.low = geometry_.fine(inputs.low, false);
      inputs.high = geometry_.fine(inputs.high, true);
      return inputs;
    }
    for (int a = 0; a < 3; ++a) {  // widened by one, as division rounds toward zero
      const Axis& axis = geometry_.axis[a];
      inputs.low[a + 1] = (inputs.low[a + 1] - axis.fine(0, axis.size - 1)) / axis.stride - 1;
      inputs.high[a + 1] = (inputs.high[a + 1] - axis.fine(0, 0)) / axis.stride + 1;
    }
    return inputs;
  }

 private:
  struct Step {
    int64_t u, cell;
  };

  void list_steps(int a, int64_t from) {
    const Axis& axis = geometry_.axis[a];
    steps_[a].clear();
    for (int64_t u = 0; u < axis.size; ++u) {
      int64_t cell = transposed_ ? axis.fine(from, u) : from - axis.fine(0, u);
      if (!transposed_ && axis.stride > 1) {
        if (cell % axis.stride) continue;
        cell /= axis.stride;
      }
      if (clip_ && (cell < 0 || cell >= clip_[a])) continue;
      if (cell < INT32_MIN || cell > INT32_MAX) throw OUTSIDE_INT32;
      steps_[a].push_back({u, cell});
    }
  }

  const Geometry& geometry_;
  const bool transposed_;
  const int64_t* clip_;
  std::vector<Step> steps_[3];
};

// Lists every pair under its output voxel's key. After a sort, each run of a key is one output.
template <class Key>
std::unique_ptr<TiledMap> generate(Voxels voxels, const Box& in_box, const Box& box, Reach& reach,
                                   int64_t taps) {
  sorted_voxels<Key>(voxels, in_box, in_place);  // only to refuse repeated voxels
  size_t pair_count = 0;
  for (int64_t row = 0; row < voxels.count; ++row)
    reach.each(voxels[row], [&](int64_t, const Cell&) { ++pair_count; });
  std::vector<Entry<Key>> entries;
  entries.reserve(pair_count);
  for (int64_t row = 0; row < voxels.count; ++row)
    reach.each(voxels[row], [&](int64_t tap, const Cell& out) {
      entries.push_back({box.key<Key>(out), int32_t(row), int32_t(tap)});
    });
  sort_entries(entries, box);

  auto starts_run = [&](size_t i) { return i == 0 || entries[i].key != entries[i - 1].key; };
  int64_t n_out = 0;
  for (size_t i = 0; i < entries.size(); ++i) n_out += starts_run(i);
  if (n_out > INT32_MAX) throw NO_MEMORY;
  auto map = std::make_unique<TiledMap>(voxels.count, n_out, taps);
  map->out_coords.resize(4 * n_out);
  int32_t* coords = map->out_coords.data();
  for (size_t i = 0; i < entries.size(); ++i) {
    if (!starts_run(i)) continue;
    Key rest = entries[i].key;
    for (int c = 3; c > 0; rest /= box.extent(c--)) coords[c] = int32_t(box.low[c] + int64_t(rest % box.extent(c)));
    coords[0] = int32_t(box.low[0] + int64_t(rest));
    coords += 4;
  }
  fill_tiles(*map, [&](const auto& visit) {
    int32_t out = -1;
    for (size_t i = 0; i < entries.size(); ++i) {
      out += starts_run(i);
      visit(entries[i].tap, Pair{entries[i].row, out});
    }
  });
  return map;
}

template <class Visit>
void each_pair(const TiledMap& map, const Visit& visit) {
  for (const Tile& tile : map.tiles)
    for (int64_t tap = 0; tap < map.taps; ++tap)
      for (int32_t i = tile.starts[tap]; i < tile.starts[tap + 1]; ++i) visit(tap, tile.pairs[i]);
}

std::unique_ptr<TiledMap> map_without_pairs(int64_t n_in, int64_t n_out, int64_t taps) {
  auto map = std::make_unique<TiledMap>(n_in, n_out, taps);
  fill_tiles(*map, [](const auto&) {});
  return map;
}

Geometry read_geometry(const int64_t* axes) {
  Geometry geometry;
  std::memcpy(&geometry, axes, sizeof geometry);
  return geometry;
}

}  // namespace

extern "C" {

// The forward map from `fine` onto `coarse`. `axes` is (size, stride, padding, dilation) x 3.
int map_match(const int32_t* coarse_coords, int64_t n_coarse, const int32_t* fine_coords,
              int64_t n_fine, const int64_t* axes, int threads, TiledMap** result) {
  return guarded([&] {
    Geometry geometry = read_geometry(axes);
    if (n_coarse == 0 || n_fine == 0) {
      *result = map_without_pairs(n_fine, n_coarse, geometry.taps()).release();
      return;
    }
    Voxels coarse{coarse_coords, n_coarse}, fine{fine_coords, n_fine};
    // Tiles follow the keys. Making the rows' own fastest axis the keys' fastest keeps a tile's
    // rows close together in memory, whichever convention the caller's voxelizer follows.
    if (fine.run_along_x()) {
      coarse.swap_xz = fine.swap_xz = true;
      std::swap(geometry.axis[0], geometry.axis[2]);
    }
    const bool same = coarse_coords == fine_coords && n_coarse == n_fine;
    auto map = std::make_unique<TiledMap>(n_fine, n_coarse, geometry.taps());
    if (same && geometry.centred()) map->identity_tap = map->taps / 2;
    // The box holds every cell that is asked about, so no tap wraps into another row of cells.
    Box box(fine);
    const Box outputs = same ? box : Box(coarse);
    box.include(geometry.fine(outputs.low, false));
    box.include(geometry.fine(outputs.high, true));
    (box.fits_64_bits() ? match<uint64_t> : match<Wide>)(*map, coarse, fine, geometry, box, threads);
    *result = map.release();
  });
}

// The map onto every voxel reached. `clip` is null, or the output's extents along x, y and z.
int map_generate(const int32_t* coords, int64_t count, const int64_t* axes, int transposed,
                 const int64_t* clip, TiledMap** result) {
  return guarded([&] {
    const Geometry geometry = read_geometry(axes);
    if (count == 0) {
      *result = map_without_pairs(0, 0, geometry.taps()).release();
      return;
    }
    const Voxels voxels{coords, count};
    Reach reach(geometry, transposed, clip);
    const Box in_box(voxels), box = reach.bound(in_box);
    auto build = in_box.fits_64_bits() && box.fits_64_bits() ? generate<uint64_t> : generate<Wide>;
    *result = build(voxels, in_box, box, reach, geometry.taps()).release();
  });
}

// The same pairs with inputs and outputs exchanged.
int map_reverse(const TiledMap* map, TiledMap** result) {
  return guarded([&] {
    auto reversed = std::make_unique<TiledMap>(map->n_out, map->n_in, map->taps);
    fill_tiles(*reversed, [&](const auto& visit) {
      each_pair(*map, [&](int64_t tap, Pair pair) { visit(tap, Pair{pair.out, pair.in}); });
    });
    *result = reversed.release();
  });
}

// Writes input rows, output rows, taps and the identity tap.
void map_describe(const TiledMap* map, int64_t* facts) {
  const int64_t values[] = {map->n_in, map->n_out, map->taps, map->identity_tap};
  std::copy(std::begin(values), std::end(values), facts);
}

void map_take_coords(TiledMap* map, int32_t* coords) {
  std::copy(map->out_coords.begin(), map->out_coords.end(), coords);
  std::vector<int32_t>().swap(map->out_coords);
}

void map_count_pairs(const TiledMap* map, int64_t* counts) {
  std::fill(counts, counts + map->taps, 0);
  for (const Tile& tile : map->tiles)
    for (int64_t tap = 0; tap < map->taps; ++tap) counts[tap] += tile.starts[tap + 1] - tile.starts[tap];
}

// Writes the pairs tap after tap. `cursors` starts as each tap's first position, and is used up.
void map_export(const TiledMap* map, int64_t* cursors, int64_t* in_rows, int64_t* out_rows) {
  each_pair(*map, [&](int64_t tap, Pair pair) {
    in_rows[cursors[tap]] = pair.in;
    out_rows[cursors[tap]++] = pair.out;
  });
}

void map_free(TiledMap* map) { delete map; }
}
