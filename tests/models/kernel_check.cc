// The kernels against plain loops in double, at random odd sizes. It needs no XLA, so it can run under a
// sanitizer or an emulator. Every array has its exact size, so that a stray access is caught.
#include <cstdio>
#include <cstdlib>
#include <random>

#include "attention.h"
#include "heads.h"
#include "linear.h"

using namespace steady;

constexpr float kEps = 1e-3f;

std::mt19937 generator(1);
std::vector<std::thread> started;
double worst = 0;

int pick(int low, int high) { return std::uniform_int_distribution<int>(low, high)(generator); }

Pool random_pool() {
  return {pick(1, 3), [](void (*task)()) { started.emplace_back(task); }};
}

template <typename T = float>
std::vector<T> randoms(int64_t count, float spread = 1) {
  std::vector<T> values(count);
  for (T& value : values) narrow(std::uniform_real_distribution<float>(-spread, spread)(generator), value);
  return values;
}

template <typename T>
const T* or_null(const std::vector<T>& values) {
  return values.empty() ? nullptr : values.data();
}

void require(bool holds, const char* what) {
  if (holds) return;
  std::printf("%s is wrong\n", what);
  std::fflush(stdout);
  std::_Exit(1);
}

void compare(float got, double expected, const char* kernel) {
  const double error = std::abs(got - expected) / (1 + std::abs(expected));
  worst = std::max(worst, error);
  if (!(error < 2e-5)) std::printf("got %g, not %g: ", got, expected);
  require(error < 2e-5, kernel);
}

double activated(int kind, double x) {
  const double sigmoid = 1 / (1 + std::exp(-x));
  const double gelu = x / 2 * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
  const double results[] = {x, x * sigmoid, gelu, std::max(x, 0.), sigmoid};
  return results[kind];
}

std::vector<double> normalised(const float* x, int depth, const std::vector<float>& scale, const float* shift) {
  std::vector<double> out(x, x + depth);
  double mean = 0, variance = kEps;
  for (double value : out) mean += shift ? value / depth : 0;
  for (double value : out) variance += (value - mean) * (value - mean) / depth;
  for (size_t k = 0; k < scale.size(); ++k) {
    out[k] = (out[k] - mean) / std::sqrt(variance) * scale[k] + (shift ? shift[k] : 0);
  }
  return out;
}

template <typename T>
std::vector<double> mixed(const T* x, int count) {
  std::vector<double> out(ceil_div(count, kBlock) * kBlock);
  for (size_t i = 0; i < out.size(); ++i) {
    for (int j = i / kBlock * kBlock; j < std::min<int>(count, (i / kBlock + 1) * kBlock); ++j) {
      out[i] += __builtin_parity(i & j % kBlock) ? -x[j] : x[j];
    }
  }
  return out;
}

// A random stack of matrices: its panels, and what each column's inputs are multiplied by.
template <typename Weight>
struct Matrices {
  std::vector<Vec> memory;
  Panels<Weight> panels;
  std::vector<std::vector<double>> values;

  Matrices(int count, int columns, int depth)
      : memory(count * ceil_div(columns, kPanel) * steps_of<Weight>(depth) * kPanel * sizeof(Weight) / sizeof(Vec)),
        panels{reinterpret_cast<Weight*>(memory.data()), columns, depth},
        values(count * columns) {
    fill(panels.data, count, depth);
  }

  template <typename Floats>
  void fill(Floats*, int count, int depth) {
    using Plain = std::conditional_t<std::is_same_v<Floats, float>, float, BFloat16>;
    const auto plain = randoms<Plain>(values.size() * depth, 3 / std::sqrt(depth));
    for (size_t i = 0; i < plain.size(); ++i) values[i / depth].push_back(widen(plain[i]));
    std::memcpy(memory.data(), plain.data(), plain.size() * sizeof(Plain));
    panels.pack_in_place(count);
  }

  // As decoder/blocks.py describes them. Some blocks have only the extreme codes, which must not overflow a sum.
  template <int Bits>
  void fill(Block<Bits>*, int, int depth) {
    constexpr int kMost = (1 << Bits) - 1;
    for (size_t column = 0; column < values.size(); ++column) {
      std::vector<Block<Bits>> blocks(steps_of<Weight>(depth));
      for (Block<Bits>& block : blocks) {
        const int kind = pick(0, 7), quarters = Bits == 4 ? pick(0, 15) : 0;
        const uint16_t scale = uint16_t(randoms<BFloat16>(1, 1 / std::sqrt(depth) / kMost)[0]) & 0xFFF0;
        block.header = BFloat16(scale | quarters);
        for (int i = 0; i < kBlock; ++i) {
          const int code = kind < 2 ? kind * kMost : pick(0, kMost);
          const double zero = Bits == 4 ? 7.5 - quarters / 4. : (kMost + 1) / 2;
          values[column].push_back(widen(BFloat16(scale)) * (code - zero));
          if (i < 4 * Bits) block.codes[i] = code;
          else if (Bits == 4) block.codes[i - 16] |= code << 4;
          else for (int part = 0; part < 3; ++part) block.codes[8 * part + i % 8] |= (code >> 2 * part & 3) << 6;
        }
      }
      panels.write(column, blocks.data());
    }
  }
};

// A value near a tie may be rounded either way, so the kernel's own rounding is used, once it is seen to be right.
template <typename Input>
std::vector<double> rounded(const float* x, int depth) {
  std::vector<double> out(x, x + depth);
  if constexpr (std::is_same_v<Input, Pair>) {
    for (double& value : out) {
      BFloat16 half;
      narrow(value, half), value = widen(half);
    }
  } else if constexpr (std::is_same_v<Input, InputBlock>) {
    out = mixed(x, depth);
    std::vector<InputBlock> blocks(out.size() / kBlock);
    narrow_row(x, depth, blocks.data());
    for (size_t b = 0; b < blocks.size(); ++b) {
      double largest = 0, *values = &out[b * kBlock];
      for (int i = 0; i < kBlock; ++i) largest = std::max(largest, std::abs(values[i]));
      compare(blocks[b].scale * 127, largest, "an input's scale");
      for (int i = 0; i < kBlock; ++i) {
        const double value = double{blocks[b].scale} * blocks[b].codes[i / 4][i % 4];
        require(std::abs(value - values[i]) <= 0.501 * blocks[b].scale, "an input's code");
        values[i] = value;
      }
    }
  }
  return out;
}

template <typename Weight>
void check_linear(int x_rows, int depth, int columns) {
  const int matrices = pick(1, 3), rows = x_rows * (matrices > 1 ? pick(1, 2) : 1), halves = pick(1, 2);
  const int activation = pick(0, 4), norm = depth > 2 ? pick(0, 2) : 0;
  auto x = randoms(x_rows * depth);
  const auto bias = randoms(pick(0, 1) * matrices * halves * columns), residual = randoms(pick(0, 1) * rows * columns);
  const auto scale = randoms(depth * (norm > 0)), shift = randoms(depth * (norm > 1));
  for (int k = 0; k < depth; ++k) x[k] = k % kBlock ? 0 : x[k];  // all of its codes are then 127, or all -127
  const Matrices<Weight> weight(matrices * halves, columns, depth);
  std::vector<int32_t> choice(matrices > 1 ? rows : 0);
  for (int32_t& matrix : choice) matrix = pick(0, matrices - 1);
  std::vector<float> y(rows * columns, NAN), own(depth);
  run_linear<Weight>(random_pool(), {x.data(), weight.panels.data, or_null(bias), or_null(scale), or_null(shift),
                                     or_null(residual), or_null(choice), y.data(), x_rows, rows, depth, columns, kEps,
                                     Activation{activation}, halves == 2});
  for (int row = 0; row < rows; ++row) {
    const float* source = x.data() + row / (rows / x_rows) * depth;
    if (norm) {
      const auto expected = normalised(source, depth, scale, or_null(shift));
      source = normalise(source, depth, scale.data(), or_null(shift), kEps, own.data());
      for (int k = 0; k < depth; ++k) compare(source[k], expected[k], "norm");
    }
    const auto input = rounded<InputOf<Weight>>(source, depth);
    for (int column = 0; column < columns; ++column) {
      double sums[2] = {0, halves == 2 ? 0. : 1.};
      for (int half = 0; half < halves; ++half) {
        const int index = ((choice.empty() ? 0 : choice[row]) * halves + half) * columns + column;
        for (size_t k = 0; k < input.size(); ++k) sums[half] += input[k] * weight.values[index][k];
        if (!bias.empty()) sums[half] += bias[index];
      }
      const double added = residual.empty() ? 0 : residual[row * columns + column];
      compare(y[row * columns + column], activated(activation, sums[0]) * sums[1] + added, "linear");
    }
  }
  const int column = pick(0, weight.values.size() - 1);
  auto expected = weight.values[column];
  if (std::is_same_v<InputOf<Weight>, InputBlock>) expected = mixed(expected.data(), expected.size());
  weight.panels.read(column, own.data());
  for (int k = 0; k < depth; ++k) compare(own[k], expected[k], "lookup");
}

template <typename Cached>
std::vector<Cached> random_rows(int count, int width) {
  const int stride = width + kScaleSize<Cached>;
  std::vector<Cached> rows(count * stride);
  for (int row = 0; row < count; ++row) write_row(randoms(width, pick(1, 4) / 4.f).data(), width, &rows[row * stride]);
  return rows;
}

template <typename Cached>
double value_of(Rows<Cached> rows, int row, int i) {
  return double{widen(rows.row(row)[i])} * rows.scale(row);
}

template <typename Cached>
void compare_attention(const Attention<Cached>& op) {
  for (int row = 0; row < op.batch * op.length * op.kv_heads * op.group; ++row) {
    const int token = row / op.group / op.kv_heads, last = op.position + token % op.length;
    const int base = (token / op.length * op.kv_heads + row / op.group % op.kv_heads) * op.capacity;
    std::vector<double> sums(op.value_width);
    double total = 0;
    for (int slot = base + std::max<int>(0, last + 1 - op.window); slot <= base + last; ++slot) {
      double score = 0;
      for (int i = 0; i < op.key_width; ++i) score += op.queries[row * op.key_width + i] * value_of(op.keys, slot, i);
      score *= op.scale;
      const double weight = std::exp(op.softcap ? op.softcap * std::tanh(score / op.softcap) : score);
      total += weight;
      for (int i = 0; i < op.value_width; ++i) sums[i] += weight * value_of(op.values, slot, i);
    }
    for (int i = 0; i < op.value_width; ++i) compare(op.out[row * op.value_width + i], sums[i] / total, "attention");
  }
}

template <typename Cached>
void check_attention(int length, int position, int width) {
  const int batch = pick(1, 2), kv_heads = pick(1, 3), group = pick(1, 5), latent = pick(0, 1);
  const int capacity = position + length + pick(0, 1) * 9, window = pick(0, 1) ? capacity : pick(1, 70);
  const int value_width = pick(0, 1) ? width : pick(1, width), slots = batch * kv_heads * capacity;
  const auto queries = randoms(batch * length * kv_heads * group * width, 4);
  auto keys = random_rows<Cached>(slots, width), own_values = random_rows<Cached>(latent ? 0 : slots, value_width);
  auto& values = latent ? keys : own_values;
  const int key_stride = keys.size() / slots, value_stride = values.size() / slots;
  const std::vector<float> unseen(width, NAN);  // reading one would give NaN
  for (int slot = 0; slot < slots; ++slot) {
    if (slot % capacity >= position + length || slot % capacity <= position - window) {
      write_row(unseen.data(), width, &keys[slot * key_stride]);
      if (!latent) write_row(unseen.data(), value_width, &values[slot * value_stride]);
    }
  }
  std::vector<float> out(batch * length * kv_heads * group * value_width, NAN);
  const Attention<Cached> op{queries.data(), {keys.data(), key_stride}, {values.data(), value_stride}, out.data(),
                             batch, length, kv_heads, group, capacity, width, value_width, position, window,
                             1 / std::sqrt(float(width)), pick(0, 1) * 1.5f};
  run_attention(random_pool(), op);
  compare_attention(op);
}

// `precision` is the rounding of a row whose largest value is 1.
template <typename Cached>
void check_heads(int width, double precision) {
  const int batch = pick(1, 5), kv_heads = pick(1, 3), group = pick(1, 5), capacity = pick(1, 140);
  const int last = pick(0, capacity - 1), place = pick(0, last), turned = 2 * pick(0, width / 2), adjacent = pick(0, 1);
  const int count = kv_heads * (group + 2), stride = width + kScaleSize<Cached>, normed = pick(0, 1);
  const auto projected = randoms(batch * count * width), cos = randoms(turned), sin = randoms(turned);
  const auto query_scale = randoms(normed * width), key_scale = randoms(normed * width);
  auto keys = random_rows<Cached>(batch * kv_heads * capacity, width), values = keys;
  std::vector<float> out(batch * kv_heads * group * width, NAN), queries;
  Attention<Cached> op{nullptr, {keys.data(), stride}, {values.data(), stride}, out.data(), batch, 1, kv_heads, group,
                       capacity, width, width, last, capacity, 1 / std::sqrt(float(width)), 0};
  run_heads(random_pool(), {projected.data(), or_null(query_scale), or_null(key_scale), cos.data(), sin.data(), turned,
                            bool(adjacent), kEps, place}, op);
  for (int index = 0; index < batch * count; ++index) {
    const int kv_head = index % count - kv_heads * group;  // negative for a query
    const bool is_value = kv_head >= kv_heads;
    const auto& scale = is_value ? std::vector<float>{} : kv_head < 0 ? query_scale : key_scale;
    const auto x = normalised(&projected[index * width], width, scale, nullptr);
    auto head = x;
    for (int i = 0; i < turned && !is_value; ++i) {
      head[i] = x[i] * cos[i] + x[adjacent ? i ^ 1 : (i + turned / 2) % turned] * sin[i];
    }
    if (kv_head < 0) queries.insert(queries.end(), head.begin(), head.end());
    double largest = 1;
    for (double value : head) largest = std::max(largest, std::abs(value));
    for (int i = 0; i < width && kv_head >= 0; ++i) {
      const int row = (index / count * kv_heads + kv_head % kv_heads) * capacity + place;
      require(std::abs(value_of(is_value ? op.values : op.keys, row, i) - head[i]) <= precision * largest, "the cache");
    }
  }
  op.queries = queries.data();
  compare_attention(op);
}

// Every finite number reads back, in each lane, and what lies between two goes to the nearer or the even one.
template <typename Half>
void check_rounding(uint16_t infinity) {
  for (uint16_t bits = 0; bits + 1 < infinity; ++bits) {
    Half lanes[kLanes] = {}, back;
    lanes[bits % kLanes] = Half(bits | 0x8000);
    const float low = widen(Half(bits)), high = widen(Half(bits + 1)), middle = low / 2 + high / 2;
    require(low < high && load(lanes)[bits % kLanes] == -low, "widening");
    for (const auto& [value, expected] : {std::pair<float, int>{-low, bits | 0x8000}, {middle, bits + bits % 2},
                                          {std::nextafter(middle, low), bits},
                                          {std::nextafter(middle, high), bits + 1}}) {
      narrow(value, back), require(back == Half(expected), "rounding");
    }
  }
}

void join_all() {
  for (std::thread& thread : started) thread.join();
  started.clear();
}

template <typename Weight>
void check_products(int repeats) {
  check_linear<Weight>(70, 2051, 19);  // several blocks of rows
  for (int repeat = 0; repeat < repeats; ++repeat) {
    check_linear<Weight>(repeat % 19 + 1, pick(1, 130), pick(1, 90));
    join_all();
  }
}

template <typename Cached>
void check_cache(int repeats, double precision) {
  check_attention<Cached>(101, 0, 16);  // several blocks of keys
  for (int repeat = 0; repeat < repeats; repeat += 2) {
    check_attention<Cached>(1, pick(0, 200), pick(0, 1) ? pick(1, 150) : 16 * pick(1, 9));
    check_attention<Cached>(pick(2, 20), pick(0, 1) * pick(0, 30), pick(1, 40));
    check_heads<Cached>(pick(0, 1) ? pick(2, 40) : 16 * pick(1, 2), precision);
    join_all();
  }
}

int main(int, char** arguments) {
  const int repeats = std::atoi(arguments[1]);
  require(widen(Float16(0x3C00)) == 1 && widen(Float16(1)) == 0x1p-24f && widen(Float16(0x7BFF)) == 65504, "float16");
  check_rounding<Float16>(0x7C00);
  check_rounding<BFloat16>(0x7F80);
  check_products<float>(repeats);
  check_products<BFloat16Weight>(repeats);
  check_products<Block<8>>(repeats);
  check_products<Block<6>>(repeats);
  check_products<Block<4>>(repeats);
  check_cache<float>(repeats, 1e-6);
  check_cache<BFloat16>(repeats, 0x1.1p-8);
  check_cache<Float16>(repeats, 0x1.1p-11);
  check_cache<int8_t>(repeats, 0.51 / 127);
  for (float x = -79; x < 79; x += 0.37f) compare(steady::exp(splat(x))[0] / std::exp(double{x}), 1, "exp");
  std::printf("ok: %d lanes, %s, %s, worst error %.1e\n", kLanes, STEADY_BYTE_DOT, STEADY_BFLOAT16_DOT, worst);
}
