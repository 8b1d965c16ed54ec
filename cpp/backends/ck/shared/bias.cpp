#include "shared/bias.hpp"

#include <algorithm>

#include "runtime/launch.hpp"
#include "shared/limits.hpp"
#include "shared/make_bias.hpp"
#include "shared/memory.hpp"

extern "C" const unsigned char fmha_code_make_bias[];

namespace fmha::ck {
namespace {

bool varies(const fmha_tensor& t, int axis) { return present(t) && t.stride[axis] != 0; }

// The part of the scores along which either of two tensors varies.
Shape varying_shape(const fmha_attention& a, const fmha_tensor& first, const fmha_tensor& second) {
  Shape shape{a.sequences, a.q.shape[1], a.max_q_len, a.max_kv_len};
  for (int axis = 0; axis < 4; ++axis) {
    if (shape[axis] == 0 || !(varies(first, axis) || varies(second, axis))) shape[axis] = 1;
  }
  return shape;
}

Shape converted_shape(const fmha_attention& a) {
  Shape shape = varying_shape(a, a.mask, a.bias);
  shape[3] = std::max<int64_t>(a.max_kv_len, 1);
  return shape;
}

double elements(const Shape& shape) { return double(shape[0]) * shape[1] * shape[2] * shape[3]; }

fmha_status run(MakeBias& job, const Shape& shape, fmha_call* call, fmha_message* error) {
  job.result = scratch_floats(shape, call);
  if (!job.result.data) return FMHA_OUT_OF_MEMORY;
  // Enough workgroups to fill a GPU; each takes several rows.
  constexpr int64_t rows_each = 16, max_groups = 1024;
  const Launch::Grid grid{uint32_t(ceil_div(shape[3], MakeBias::kThreads)),
                          uint32_t(std::min(ceil_div(shape[2], rows_each), max_groups)),
                          uint32_t(std::min(shape[0] * shape[1], max_groups))};
  return launch_kernel({fmha_code_make_bias, "make_bias"}, {job, grid, MakeBias::kThreads}, call,
                       error);
}

}  // namespace

bool bias_fits(const fmha_attention& a, fmha_message* why) {
  const Shape shape = converted_shape(a);
  const double own = std::max(elements(varying_shape(a, a.mask, a.mask)),
                              elements(varying_shape(a, a.bias, a.bias)));
  if (shape[2] > 1 && elements(shape) > own) {
    return FMHA_DECLINE(why,
                        "CK reads one bias with adjacent keys: that takes %.0f elements here, "
                        "and the mask or bias has only %.0f",
                        elements(shape), own);
  }
  const int64_t row_bytes = shape[2] > 1 ? shape[3] * sizeof(float) : 0;
  const bool fits = spans_32_bits(shape[2], row_bytes) && elements(shape) / shape[0] <= INT32_MAX &&
                    shape[0] * shape[1] <= INT32_MAX;
  return fits || FMHA_DECLINE(why, "a mask or bias of %.0f elements is past CK's 32-bit offsets",
                              elements(shape));
}

fmha_status convert_bias(fmha_attention& a, fmha_call* call, fmha_message* error) {
  MakeBias job{.mask = a.mask, .bias = a.bias, .result{}};
  if (a.sequences == 0 || a.max_q_len == 0 || a.max_kv_len == 0) job = {};  // nothing to read
  const fmha_status status = run(job, converted_shape(a), call, error);
  a.bias = job.result;
  return status;
}

fmha_status convert_slopes(fmha_attention& a, fmha_call* call, fmha_message* error) {
  fmha_tensor& slopes = a.alibi_slopes;
  if (a.sequences == 0) return FMHA_OK;
  const int64_t heads = a.q.shape[1], sequences = varies(slopes, 0) ? a.sequences : 1;
  const bool adjacent = heads == 1 || slopes.stride[1] == 1;
  const bool near = std::abs(slopes.stride[0]) <= INT32_MAX / sequences;
  if (slopes.dtype == FMHA_FLOAT32 && adjacent && near) return FMHA_OK;

  // The same kernel converts them, with sequences as rows and heads as keys.
  MakeBias job{.mask{}, .bias = slopes, .result{}};
  std::rotate(job.bias.stride, job.bias.stride + 2, job.bias.stride + 4);
  const fmha_status status = run(job, {1, 1, sequences, heads}, call, error);
  slopes = job.result;
  slopes.stride[0] = job.result.stride[2];
  return status;
}

}  // namespace fmha::ck
