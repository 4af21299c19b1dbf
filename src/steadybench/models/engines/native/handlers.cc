// The kernels as XLA custom calls. ops.py makes the calls; an empty operand stands for an absent one.
#include "attention.h"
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

// Calls `body` with the buffer's data as float or, for 16-bit words, as bfloat16.
template <typename Body>
void with_elements(const ffi::AnyBuffer& buffer, const Body& body) {
  if (buffer.element_type() == ffi::F32) return body(static_cast<const float*>(buffer.untyped_data()));
  body(static_cast<const steady::BFloat16*>(buffer.untyped_data()));
}

// weight: [matrices, halves, panels, depth, kPanel]
ffi::Error Linear(ffi::ThreadPool pool, Floats x, ffi::AnyBuffer weight, Floats bias, Floats scale, Floats shift,
                  Floats residual, Integers choice, Output y, float eps, int32_t activation) {
  const auto shape = weight.dimensions();
  const int32_t* chosen = optional(choice);
  const auto is_outside = [&](int32_t matrix) { return matrix < 0 || matrix >= shape[0]; };
  if (chosen && std::any_of(chosen, chosen + choice.element_count(), is_outside)) {
    return ffi::Error::InvalidArgument("a row chose a matrix that does not exist");
  }
  with_elements(weight, [&](auto* weights) {
    using Weight = std::decay_t<decltype(*weights)>;
    steady::run_linear<Weight>(pool_of(pool),
                               {x.typed_data(), weights, optional(bias), optional(scale), optional(shift),
                                optional(residual), chosen, y->typed_data(), x.dimensions()[0], y->dimensions()[0],
                                shape[3], y->dimensions()[1], eps, steady::Activation{activation}, shape[1] == 2});
  });
  return ffi::Error::Success();
}

// queries: [batch, length, heads, width]; keys and values: [..., capacity, width], of which `rows` rows are read
ffi::Error Attend(ffi::ThreadPool pool, Floats queries, ffi::AnyBuffer keys, ffi::AnyBuffer values,
                  Integers position, Output out, int64_t key_row, int64_t value_row, int64_t rows, int64_t window,
                  float scale, float softcap) {
  const auto shape = queries.dimensions();
  const int64_t capacity = keys.dimensions()[keys.dimensions().size() - 2], first = *position.typed_data();
  const int64_t kv_heads = rows / shape[0], value_stride = values.dimensions().back();
  if (first < 0 || first + shape[1] > capacity) return ffi::Error::InvalidArgument("the position is outside the cache");
  with_elements(keys, [&](auto* cached) {
    using Cached = std::decay_t<decltype(*cached)>;
    const Cached* value_rows = static_cast<const Cached*>(values.untyped_data()) + value_row * capacity * value_stride;
    steady::run_attention<Cached>(pool_of(pool),
                                  {queries.typed_data(), cached + key_row * capacity * shape[3], value_rows,
                                   out->typed_data(), shape[0], shape[1], kv_heads, shape[2] / kv_heads, capacity,
                                   shape[3], out->dimensions()[3], value_stride, first, window, scale, softcap});
  });
  return ffi::Error::Success();
}

}  // namespace

#pragma GCC visibility push(default)

extern "C" int steady_panel_width() { return steady::kPanel; }

XLA_FFI_DEFINE_HANDLER_SYMBOL(steady_linear, Linear,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::ThreadPool>()
                                  .Arg<Floats>()
                                  .Arg<ffi::AnyBuffer>()
                                  .Arg<Floats>()
                                  .Arg<Floats>()
                                  .Arg<Floats>()
                                  .Arg<Floats>()
                                  .Arg<Integers>()
                                  .Ret<Floats>()
                                  .Attr<float>("eps")
                                  .Attr<int32_t>("activation"));

XLA_FFI_DEFINE_HANDLER_SYMBOL(steady_attend, Attend,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::ThreadPool>()
                                  .Arg<Floats>()
                                  .Arg<ffi::AnyBuffer>()
                                  .Arg<ffi::AnyBuffer>()
                                  .Arg<Integers>()
                                  .Ret<Floats>()
                                  .Attr<int64_t>("key_row")
                                  .Attr<int64_t>("value_row")
                                  .Attr<int64_t>("rows")
                                  .Attr<int64_t>("window")
                                  .Attr<float>("scale")
                                  .Attr<float>("softcap"));

#pragma GCC visibility pop
