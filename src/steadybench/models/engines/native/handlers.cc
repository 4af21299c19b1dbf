// The kernels as XLA custom calls, and as functions for loading. ops.py and library.py make the calls.
// An empty operand stands for an absent one.
#include <chrono>

#include "attention.h"
#include "heads.h"
#include "linear.h"
#include "xla/ffi/api/ffi.h"

namespace {

namespace ffi = xla::ffi;
using Floats = ffi::Buffer<ffi::F32>;
using Bytes = ffi::Buffer<ffi::U8>;
using Integers = ffi::Buffer<ffi::S32>;
using Output = ffi::ResultBuffer<ffi::F32>;

template <typename Buffer>
auto optional(const Buffer& buffer) {
  return buffer.element_count() ? buffer.typed_data() : nullptr;
}

steady::Pool pool_of(ffi::ThreadPool& pool) {
  return {std::max<int>(1, pool.num_threads()), [&pool](void (*task)()) { pool.Schedule([task] { task(); }); }};
}

// Calls `body` with `data` as a pointer to weights of that many bits.
template <typename Body>
void with_weights(int bits, void* data, const Body& body) {
  if (bits == 32) return body(static_cast<float*>(data));
  if (bits == 16) return body(static_cast<steady::BFloat16Weight*>(data));
  if (bits == 8) return body(static_cast<steady::Block<8>*>(data));
  if (bits == 6) return body(static_cast<steady::Block<6>*>(data));
  body(static_cast<steady::Block<4>*>(data));
}

// The same for a cache, whose 16-bit floats XLA knows as integers: see ops.py.
template <typename Body>
void with_cache(const ffi::AnyBuffer& cache, const Body& body) {
  const void* data = cache.untyped_data();
  if (cache.element_type() == ffi::F32) return body(static_cast<const float*>(data));
  if (cache.element_type() == ffi::U16) return body(static_cast<const steady::BFloat16*>(data));
  if (cache.element_type() == ffi::S16) return body(static_cast<const steady::Float16*>(data));
  body(static_cast<const int8_t*>(data));
}

template <typename Pointer>
using Pointee = std::decay_t<decltype(*std::declval<Pointer>())>;

int64_t capacity_of(const ffi::AnyBuffer& cache) { return cache.dimensions()[cache.dimensions().size() - 2]; }

template <typename Cached>
steady::Rows<Cached> slot_of(const ffi::AnyBuffer& cache, int64_t first_row) {
  const steady::Rows<Cached> rows{static_cast<const Cached*>(cache.untyped_data()), cache.dimensions().back()};
  return rows.from(first_row * capacity_of(cache));
}

bool all_below(const Integers& indexes, int64_t end) {
  const int32_t* first = indexes.typed_data();
  return std::all_of(first, first + indexes.element_count(), [&](int32_t index) { return index >= 0 && index < end; });
}

ffi::Error Linear(ffi::ThreadPool pool, Floats x, Bytes weight, Floats bias, Floats scale, Floats shift,
                  Floats residual, Integers choice, Output y, int64_t start, int32_t bits, int64_t matrices, bool gated,
                  float eps, int32_t activation) {
  if (!all_below(choice, matrices)) return ffi::Error::InvalidArgument("a row chose a matrix that does not exist");
  with_weights(bits, weight.typed_data() + start, [&](auto* weights) {
    steady::run_linear<Pointee<decltype(weights)>>(
        pool_of(pool), {x.typed_data(), weights, optional(bias), optional(scale), optional(shift), optional(residual),
                        optional(choice), y->typed_data(), x.dimensions()[0], y->dimensions()[0], x.dimensions()[1],
                        y->dimensions()[1], eps, steady::Activation{activation}, gated});
  });
  return ffi::Error::Success();
}

// out: [indexes, depth]
ffi::Error Lookup(ffi::ThreadPool pool, Bytes weight, Integers indexes, Output out, int64_t start, int32_t bits,
                  int64_t matrices, int64_t columns) {
  if (!all_below(indexes, matrices * columns)) return ffi::Error::InvalidArgument("a row is outside its table");
  const int64_t depth = out->dimensions()[1];
  with_weights(bits, weight.typed_data() + start, [&](auto* weights) {
    const steady::Panels<Pointee<decltype(weights)>> panels{weights, columns, depth};
    steady::parallel_for(pool_of(pool), indexes.element_count(),
                         [&](int64_t i) { panels.read(indexes.typed_data()[i], out->typed_data() + i * depth); });
  });
  return ffi::Error::Success();
}

// queries: [batch, length, heads, width]; keys and values: [..., capacity, row], of which `rows` are read
ffi::Error Attend(ffi::ThreadPool pool, Floats queries, ffi::AnyBuffer keys, ffi::AnyBuffer values,
                  Integers position, Output out, int64_t key_row, int64_t value_row, int64_t rows, int64_t window,
                  float scale, float softcap) {
  const auto shape = queries.dimensions();
  const int64_t capacity = capacity_of(keys), kv_heads = rows / shape[0];
  const int64_t first = std::min<int64_t>(*position.typed_data(), capacity - shape[1]);  // a ring is full from there on
  if (first < 0) return ffi::Error::InvalidArgument("the position is outside the cache");
  with_cache(keys, [&](auto* cached) {
    using Cached = Pointee<decltype(cached)>;
    steady::run_attention<Cached>(
        pool_of(pool), {queries.typed_data(), slot_of<Cached>(keys, key_row), slot_of<Cached>(values, value_row),
                        out->typed_data(), shape[0], shape[1], kv_heads, shape[2] / kv_heads, capacity, shape[3],
                        out->dimensions()[3], first, window, scale, softcap});
  });
  return ffi::Error::Success();
}

struct HeadSettings {
  int64_t key_row, n_heads, kv_heads;  // in the cache, the values follow the keys
  bool adjacent_pairs;
  float eps, scale, softcap;
};

// What both kernels of a step are given for its attention. The cache is an operand and a result, in one buffer.
struct StepOperands {
  const ffi::AnyBuffer& cache;
  int64_t position;
  const float *query_scale, *key_scale;
  const Floats &cos, &sin;
  const HeadSettings& settings;

  int64_t head_size() const {
    return cache.dimensions().back() - (cache.element_type() == ffi::S8 ? steady::kScaleSize<int8_t> : 0);
  }

  void attend(const steady::Pool& pool, const float* projected, int64_t batch, float* out) const {
    const int64_t capacity = capacity_of(cache), width = head_size();
    const int64_t value_row = settings.key_row + batch * settings.kv_heads;
    const steady::Heads heads{projected, query_scale, key_scale, optional(cos), optional(sin),
                              int64_t(cos.element_count()), settings.adjacent_pairs, settings.eps, position % capacity};
    with_cache(cache, [&](auto* cached) {
      using Cached = Pointee<decltype(cached)>;
      steady::run_heads<Cached>(
          pool, heads,
          {nullptr, slot_of<Cached>(cache, settings.key_row), slot_of<Cached>(cache, value_row), out, batch, 1,
           settings.kv_heads, settings.n_heads / settings.kv_heads, capacity, width, width,
           std::min(position, capacity - 1), capacity, settings.scale, settings.softcap});
    });
  }
};

// out: [batch, heads * width]
ffi::Error StepHeads(ffi::ThreadPool pool, Floats projected, ffi::AnyBuffer, Integers at, Floats query_scale,
                     Floats key_scale, Floats cos, Floats sin, Output out, ffi::Result<ffi::AnyBuffer> cache,
                     int64_t key_row, int64_t n_heads, int64_t kv_heads, bool adjacent_pairs, float eps, float scale,
                     float softcap) {
  const int64_t position = *at.typed_data();
  if (position < 0) return ffi::Error::InvalidArgument("the position is outside the cache");
  const HeadSettings settings{key_row, n_heads, kv_heads, adjacent_pairs, eps, scale, softcap};
  const StepOperands step{*cache, position, optional(query_scale), optional(key_scale), cos, sin, settings};
  step.attend(pool_of(pool), projected.typed_data(), out->dimensions()[0], out->typed_data());
  return ffi::Error::Success();
}

// A profiler sees a block as one kernel. While this is set, blocks add the seconds of their attention and MLP to it.
double* block_seconds = nullptr;

double seconds_if_wanted() {
  using namespace std::chrono;
  return block_seconds ? duration<double>(steady_clock::now().time_since_epoch()).count() : 0;
}

// hidden and out: [batch, dim]. `starts` has the places of the four matrices, in the order of their use.
ffi::Error StepBlock(ffi::ThreadPool threads, Floats hidden, ffi::AnyBuffer, Integers at, Floats query_scale,
                     Floats key_scale, Floats cos, Floats sin, Bytes weights, Floats qkv_bias, Floats mix_bias,
                     Floats up_bias, Floats down_bias, Floats attention_scale, Floats attention_shift, Floats mlp_scale,
                     Floats mlp_shift, Output out, ffi::Result<ffi::AnyBuffer> cache, int64_t key_row, int64_t n_heads,
                     int64_t kv_heads, bool adjacent_pairs, float eps, float scale, float softcap,
                     ffi::Span<const int64_t> starts, int32_t bits, int64_t wide, bool gated, float norm_eps,
                     int32_t activation) {
  const int64_t position = *at.typed_data();
  if (position < 0) return ffi::Error::InvalidArgument("the position is outside the cache");
  const HeadSettings settings{key_row, n_heads, kv_heads, adjacent_pairs, eps, scale, softcap};
  const StepOperands step{*cache, position, optional(query_scale), optional(key_scale), cos, sin, settings};
  const steady::Pool pool = pool_of(threads);
  const int64_t batch = hidden.dimensions()[0], dim = hidden.dimensions()[1];
  const int64_t mixed_size = n_heads * step.head_size(), projected_size = (n_heads + 2 * kv_heads) * step.head_size();
  thread_local steady::Scratch scratch[4];
  float *projected = scratch[0].array(batch * projected_size), *mixed = scratch[1].array(batch * mixed_size);
  float *middle = scratch[2].array(batch * dim), *widened = scratch[3].array(batch * wide);
  with_weights(bits, nullptr, [&](auto* kind) {
    using Weight = Pointee<decltype(kind)>;
    const auto product = [&](const float* x, int64_t depth, int number, const Floats& bias, float* y, int64_t columns) {
      const auto* weight = reinterpret_cast<const Weight*>(weights.typed_data() + starts[number]);
      return steady::Linear<Weight>{x, weight, optional(bias), nullptr, nullptr, nullptr, nullptr, y, batch, batch,
                                    depth, columns, norm_eps, steady::Activation::kNone, false};
    };
    const double start = seconds_if_wanted();
    auto op = product(hidden.typed_data(), dim, 0, qkv_bias, projected, projected_size);
    op.scale = optional(attention_scale), op.shift = optional(attention_shift);
    steady::run_linear(pool, op);
    step.attend(pool, projected, batch, mixed);
    op = product(mixed, mixed_size, 1, mix_bias, middle, dim);
    op.residual = hidden.typed_data();
    steady::run_linear(pool, op);
    const double attended = seconds_if_wanted();
    op = product(middle, dim, 2, up_bias, widened, wide);
    op.scale = optional(mlp_scale), op.shift = optional(mlp_shift);
    op.activation = steady::Activation{activation}, op.gated = gated;
    steady::run_linear(pool, op);
    op = product(widened, wide, 3, down_bias, out->typed_data(), dim);
    op.residual = middle;
    steady::run_linear(pool, op);
    if (block_seconds) block_seconds[0] += attended - start, block_seconds[1] += seconds_if_wanted() - attended;
  });
  return ffi::Error::Success();
}

auto on_pool() { return ffi::Ffi::Bind().Ctx<ffi::ThreadPool>(); }

auto with_step_operands() {
  return on_pool().Arg<Floats>().Arg<ffi::AnyBuffer>().Arg<Integers>().Arg<Floats>().Arg<Floats>().Arg<Floats>()
      .Arg<Floats>();
}

template <typename Binding>
auto with_step_settings(Binding binding) {
  return std::move(binding).template Ret<Floats>().template Ret<ffi::AnyBuffer>().template Attr<int64_t>("key_row")
      .template Attr<int64_t>("n_heads").template Attr<int64_t>("kv_heads").template Attr<bool>("adjacent_pairs")
      .template Attr<float>("eps").template Attr<float>("scale").template Attr<float>("softcap");
}

}  // namespace

#pragma GCC visibility push(default)

extern "C" {

int steady_panel_width() { return steady::kPanel; }

void steady_time_blocks(double* seconds) { block_seconds = seconds; }

bool steady_multiplies_bfloat16() { return std::is_same_v<steady::BFloat16Weight, steady::Pair>; }

int64_t steady_panel_bytes(int bits, int64_t depth) {
  int64_t bytes = 0;
  with_weights(bits, nullptr, [&](auto* weights) {
    bytes = steady::steps_of<Pointee<decltype(weights)>>(depth) * steady::kPanel * sizeof *weights;
  });
  return bytes;
}

void steady_pack_in_place(int bits, void* panels, int64_t columns, int64_t depth, int64_t matrices) {
  with_weights(bits, panels, [&](auto* weights) {
    steady::Panels<Pointee<decltype(weights)>>{weights, columns, depth}.pack_in_place(matrices);
  });
}

void steady_pack(int bits, void* panels, int64_t columns, int64_t depth, const void* plain, int64_t first,
                 int64_t count) {
  with_weights(bits, panels, [&](auto* weights) {
    using Weight = Pointee<decltype(weights)>;
    const steady::Panels<Weight> target{weights, columns, depth};
    const int64_t steps = steady::steps_of<Weight>(depth);
    for (int64_t i = 0; i < count; ++i) target.write(first + i, static_cast<const Weight*>(plain) + i * steps);
  });
}

}  // extern "C"

XLA_FFI_DEFINE_HANDLER_SYMBOL(steady_linear, Linear, on_pool()
    .Arg<Floats>().Arg<Bytes>().Arg<Floats>().Arg<Floats>().Arg<Floats>().Arg<Floats>().Arg<Integers>()
    .Ret<Floats>()
    .Attr<int64_t>("start").Attr<int32_t>("bits").Attr<int64_t>("matrices").Attr<bool>("gated")
    .Attr<float>("eps").Attr<int32_t>("activation"));

XLA_FFI_DEFINE_HANDLER_SYMBOL(steady_lookup, Lookup, on_pool()
    .Arg<Bytes>().Arg<Integers>()
    .Ret<Floats>()
    .Attr<int64_t>("start").Attr<int32_t>("bits").Attr<int64_t>("matrices").Attr<int64_t>("columns"));

XLA_FFI_DEFINE_HANDLER_SYMBOL(steady_attend, Attend, on_pool()
    .Arg<Floats>().Arg<ffi::AnyBuffer>().Arg<ffi::AnyBuffer>().Arg<Integers>()
    .Ret<Floats>()
    .Attr<int64_t>("key_row").Attr<int64_t>("value_row").Attr<int64_t>("rows").Attr<int64_t>("window")
    .Attr<float>("scale").Attr<float>("softcap"));

XLA_FFI_DEFINE_HANDLER_SYMBOL(steady_step_heads, StepHeads, with_step_settings(with_step_operands()));

XLA_FFI_DEFINE_HANDLER_SYMBOL(steady_step_block, StepBlock, with_step_settings(with_step_operands()
    .Arg<Bytes>().Arg<Floats>().Arg<Floats>().Arg<Floats>().Arg<Floats>()
    .Arg<Floats>().Arg<Floats>().Arg<Floats>().Arg<Floats>())
    .Attr<ffi::Span<const int64_t>>("starts").Attr<int32_t>("bits").Attr<int64_t>("wide").Attr<bool>("gated")
    .Attr<float>("norm_eps").Attr<int32_t>("activation"));

#pragma GCC visibility pop
