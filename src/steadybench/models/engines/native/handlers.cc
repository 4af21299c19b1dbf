// The kernels as XLA custom calls, and as functions for loading. ops.py and library.py make the calls.
// An empty operand stands for an absent one.
#include "attention.h"
#include "heads.h"
#include "linear.h"
#include "xla/ffi/api/ffi.h"

namespace {

namespace ffi = xla::ffi;
using Floats = ffi::Buffer<ffi::F32>;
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

ffi::Error Linear(ffi::ThreadPool pool, Floats x, ffi::AnyBuffer weight, Floats bias, Floats scale, Floats shift,
                  Floats residual, Integers choice, Output y, int32_t bits, int64_t matrices, bool gated, float eps,
                  int32_t activation) {
  if (!all_below(choice, matrices)) return ffi::Error::InvalidArgument("a row chose a matrix that does not exist");
  with_weights(bits, weight.untyped_data(), [&](auto* weights) {
    steady::run_linear<Pointee<decltype(weights)>>(
        pool_of(pool), {x.typed_data(), weights, optional(bias), optional(scale), optional(shift), optional(residual),
                        optional(choice), y->typed_data(), x.dimensions()[0], y->dimensions()[0], x.dimensions()[1],
                        y->dimensions()[1], eps, steady::Activation{activation}, gated});
  });
  return ffi::Error::Success();
}

// out: [indexes, depth]
ffi::Error Lookup(ffi::ThreadPool pool, ffi::AnyBuffer weight, Integers indexes, Output out, int32_t bits,
                  int64_t matrices, int64_t columns) {
  if (!all_below(indexes, matrices * columns)) return ffi::Error::InvalidArgument("a row is outside its table");
  const int64_t depth = out->dimensions()[1];
  with_weights(bits, weight.untyped_data(), [&](auto* weights) {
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

// `cache` and `written` are one buffer. In it, the values follow the `rows` rows of keys. out: [batch, heads * width]
ffi::Error StepHeads(ffi::ThreadPool pool, Floats projected, ffi::AnyBuffer cache, Integers position,
                     Floats query_scale, Floats key_scale, Floats cos, Floats sin, Output out,
                     ffi::Result<ffi::AnyBuffer> written, int64_t key_row, int64_t rows, bool adjacent_pairs, float eps,
                     float scale, float softcap) {
  const int64_t batch = out->dimensions()[0], kv_heads = rows / batch, capacity = capacity_of(cache);
  const int64_t at = *position.typed_data();
  if (at < 0) return ffi::Error::InvalidArgument("the position is outside the cache");
  const steady::Heads heads{projected.typed_data(), optional(query_scale), optional(key_scale), optional(cos),
                            optional(sin), int64_t(cos.element_count()), adjacent_pairs, eps, at % capacity};
  with_cache(*written, [&](auto* cached) {
    using Cached = Pointee<decltype(cached)>;
    const int64_t width = cache.dimensions().back() - steady::kScaleSize<Cached>;
    steady::run_heads<Cached>(
        pool_of(pool), heads,
        {nullptr, slot_of<Cached>(*written, key_row), slot_of<Cached>(*written, key_row + rows), out->typed_data(),
         batch, 1, kv_heads, out->dimensions()[1] / width / kv_heads, capacity, width, width,
         std::min(at, capacity - 1), capacity, scale, softcap});
  });
  return ffi::Error::Success();
}

auto on_pool() { return ffi::Ffi::Bind().Ctx<ffi::ThreadPool>(); }

}  // namespace

#pragma GCC visibility push(default)

extern "C" {

int steady_panel_width() { return steady::kPanel; }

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
    .Arg<Floats>().Arg<ffi::AnyBuffer>().Arg<Floats>().Arg<Floats>().Arg<Floats>().Arg<Floats>().Arg<Integers>()
    .Ret<Floats>()
    .Attr<int32_t>("bits").Attr<int64_t>("matrices").Attr<bool>("gated")
    .Attr<float>("eps").Attr<int32_t>("activation"));

XLA_FFI_DEFINE_HANDLER_SYMBOL(steady_lookup, Lookup, on_pool()
    .Arg<ffi::AnyBuffer>().Arg<Integers>()
    .Ret<Floats>()
    .Attr<int32_t>("bits").Attr<int64_t>("matrices").Attr<int64_t>("columns"));

XLA_FFI_DEFINE_HANDLER_SYMBOL(steady_attend, Attend, on_pool()
    .Arg<Floats>().Arg<ffi::AnyBuffer>().Arg<ffi::AnyBuffer>().Arg<Integers>()
    .Ret<Floats>()
    .Attr<int64_t>("key_row").Attr<int64_t>("value_row").Attr<int64_t>("rows").Attr<int64_t>("window")
    .Attr<float>("scale").Attr<float>("softcap"));

XLA_FFI_DEFINE_HANDLER_SYMBOL(steady_step_heads, StepHeads, on_pool()
    .Arg<Floats>().Arg<ffi::AnyBuffer>().Arg<Integers>().Arg<Floats>().Arg<Floats>().Arg<Floats>().Arg<Floats>()
    .Ret<Floats>().Ret<ffi::AnyBuffer>()
    .Attr<int64_t>("key_row").Attr<int64_t>("rows").Attr<bool>("adjacent_pairs").Attr<float>("eps")
    .Attr<float>("scale").Attr<float>("softcap"));

#pragma GCC visibility pop
