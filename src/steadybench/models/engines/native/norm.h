// LayerNorm and RMSNorm of one row.
#pragma once

#include <cmath>

#include "vectors.h"

namespace steady {

// With `shift` a LayerNorm, without it an RMSNorm. Returns `out`.
inline float* normalise(const float* x, int64_t depth, const float* scale, const float* shift, float eps, float* out) {
  Vec total{}, squares{};
  if (shift) {
    for (int64_t i = 0; i < depth; i += kLanes) total += load_some(x + i, depth - i);
  }
  const float mean = sum_of(total) / depth;
  for (int64_t i = 0; i < depth; ++i) out[i] = x[i] - mean;
  for (int64_t i = 0; i < depth; i += kLanes) {
    const Vec centred = load_some(out + i, depth - i);
    squares += centred * centred;
  }
  const float factor = 1 / std::sqrt(sum_of(squares) / depth + eps);
  for (int64_t i = 0; i < depth; ++i) out[i] = out[i] * factor * scale[i] + (shift ? shift[i] : 0);
  return out;
}

}  // namespace steady
