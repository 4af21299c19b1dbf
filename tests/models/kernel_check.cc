// The kernels against plain loops in double, at random odd sizes. It needs no XLA, so it can run under a
// sanitizer or an emulator. Every array has its exact size, so that a stray access is caught.
#include <cstdio>
#include <cstdlib>
#include <random>

#include "attention.h"
#include "linear.h"

using namespace steady;

std::mt19937 generator(1);
std::vector<std::thread> started;
double worst = 0;

int pick(int low, int high) { return std::uniform_int_distribution<int>(low, high)(generator); }

Pool random_pool() {
  return {pick(1, 3), [](void (*task)()) { started.emplace_back(task); }};
}

void narrow(float x, float& out) { out = x; }
void narrow(float x, BFloat16& out) {
  uint32_t bits;
  std::memcpy(&bits, &x, sizeof bits);
  out = bits >> 16;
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

void compare(float got, double expected, const char* kernel) {
  const double error = std::abs(got - expected) / (1 + std::abs(expected));
  worst = std::max(worst, error);
  if (error < 2e-5) return;
  std::printf("%s gave %g, not %g\n", kernel, got, expected);
  std::fflush(stdout);
  std::_Exit(1);
}

double activated(int kind, double x) {
  const double sigmoid = 1 / (1 + std::exp(-x));
  const double gelu = x / 2 * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
  const double results[] = {x, x * sigmoid, gelu, std::max(x, 0.), sigmoid};
  return results[kind];
}

template <typename Weight>
void check_linear(int x_rows, int depth, int columns) {
  const int matrices = pick(1, 3), rows = x_rows * (matrices > 1 ? pick(1, 2) : 1), halves = pick(1, 2);
  const int panels = ceil_div(columns, kPanel), activation = pick(0, 4), norm = depth > 2 ? pick(0, 2) : 0;
  const auto x = randoms(x_rows * depth), bias = randoms(pick(0, 1) * matrices * halves * columns);
  const auto scale = randoms(depth * (norm > 0)), shift = randoms(depth * (norm > 1));
  const auto residual = randoms(pick(0, 1) * rows * columns);
  const auto weight = randoms<Weight>(matrices * halves * panels * depth * kPanel, 3 / std::sqrt(depth));
  std::vector<int32_t> choice(matrices > 1 ? rows : 0);
  for (int32_t& matrix : choice) matrix = pick(0, matrices - 1);
  std::vector<float> y(rows * columns, NAN);
  run_linear<Weight>(random_pool(), {x.data(), weight.data(), or_null(bias), or_null(scale), or_null(shift),
                                     or_null(residual), or_null(choice), y.data(), x_rows, rows, depth, columns, 1e-3f,
                                     Activation{activation}, halves == 2});
  for (int row = 0; row < rows; ++row) {
    const float* source = x.data() + row / (rows / x_rows) * depth;
    std::vector<double> input(source, source + depth);
    double mean = 0, variance = 1e-3;
    for (double value : input) mean += norm == 2 ? value / depth : 0;
    for (double value : input) variance += (value - mean) * (value - mean) / depth;
    for (int k = 0; norm && k < depth; ++k) {
      input[k] = (input[k] - mean) / std::sqrt(variance) * scale[k] + (norm == 2 ? shift[k] : 0);
    }
    for (int column = 0; column < columns; ++column) {
      const int lane = column % kPanel, slot = sizeof(Weight) == 2 ? lane % kLanes * 2 + lane / kLanes : lane;
      double sums[2] = {0, halves == 2 ? 0. : 1.};
      for (int half = 0; half < halves; ++half) {
        const int part = (choice.empty() ? 0 : choice[row]) * halves + half;
        const Weight* panel = &weight[(part * panels + column / kPanel) * depth * kPanel];
        for (int k = 0; k < depth; ++k) sums[half] += input[k] * widen(panel[k * kPanel + slot]);
        if (!bias.empty()) sums[half] += bias[part * columns + column];
      }
      const double added = residual.empty() ? 0 : residual[row * columns + column];
      compare(y[row * columns + column], activated(activation, sums[0]) * sums[1] + added, "linear");
    }
  }
}

template <typename Cached>
void check_attention(int length, int position, int width) {
  const int batch = pick(1, 3), kv_heads = pick(1, 3), group = pick(1, 5), latent = pick(0, 1);
  const int capacity = position + length + pick(0, 1) * 9, window = pick(0, 1) ? capacity : pick(1, 70);
  const int value_width = pick(0, 1) ? width : pick(1, width), stride = latent ? width : value_width;
  const auto queries = randoms(batch * length * kv_heads * group * width, 4);
  auto keys = randoms<Cached>(batch * kv_heads * capacity * width);
  auto own_values = randoms<Cached>(latent ? 0 : batch * kv_heads * capacity * stride);
  auto& values = latent ? keys : own_values;
  for (int slot = 0; slot < batch * kv_heads * capacity; ++slot) {  // reading one of these would give NaN
    if (slot % capacity >= position + length || slot % capacity <= position - window) {
      narrow(NAN, keys[slot * width]), narrow(NAN, values[slot * stride]);
    }
  }
  const float scale = 1 / std::sqrt(width);
  std::vector<float> out(batch * length * kv_heads * group * value_width, NAN);
  run_attention<Cached>(random_pool(), {queries.data(), keys.data(), values.data(), out.data(), batch, length, kv_heads,
                                        group, capacity, width, value_width, stride, position, window, scale});
  for (int row = 0; row < batch * length * kv_heads * group; ++row) {
    const int token = row / group / kv_heads, last = position + token % length;
    const int base = (token / length * kv_heads + row / group % kv_heads) * capacity;
    std::vector<double> sums(value_width);
    double total = 0;
    for (int slot = base + std::max(0, last + 1 - window); slot <= base + last; ++slot) {
      double score = 0;
      for (int i = 0; i < width; ++i) score += double{queries[row * width + i]} * widen(keys[slot * width + i]);
      const double weight = std::exp(score * scale);
      total += weight;
      for (int i = 0; i < value_width; ++i) sums[i] += weight * widen(values[slot * stride + i]);
    }
    for (int i = 0; i < value_width; ++i) compare(out[row * value_width + i], sums[i] / total, "attention");
  }
}

template <typename T>
void check_all(int repeats) {
  check_linear<T>(70, 2051, 19);  // several blocks of rows
  check_attention<T>(101, 0, 16);  // several blocks of keys
  for (int repeat = 0; repeat < repeats; ++repeat) {
    check_linear<T>(pick(1, 19), pick(1, 130), pick(1, 90));
    check_attention<T>(1, pick(0, 200), pick(0, 1) ? pick(1, 150) : 16 * pick(1, 9));
    check_attention<T>(pick(2, 20), pick(0, 1) * pick(0, 30), pick(1, 40));
    for (std::thread& thread : started) thread.join();
    started.clear();
  }
}

int main(int, char** arguments) {
  check_all<float>(std::atoi(arguments[1]));
  check_all<BFloat16>(std::atoi(arguments[1]));
  for (float x = -79; x < 79; x += 0.37f) compare(steady::exp(splat(x))[0] / std::exp(double{x}), 1, "exp");
  std::printf("ok: %d lanes, worst error %.1e\n", kLanes, worst);
}
