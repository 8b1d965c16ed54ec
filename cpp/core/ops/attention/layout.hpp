// How a caller's arrays of heads, and their LSEs, become [batch, head, token, channel].
#pragma once

#include "problem/results.hpp"

namespace fmha::attention {

enum class Layout { bhsd, bshd };

constexpr const char* layout_name(Layout layout) {
  return layout == Layout::bshd ? "bshd" : "bhsd";
}

// A 3-D array has no batch axis, and a 2-D array is one head.
constexpr AxisMap heads_axes(int ndim, Layout layout) {
  if (ndim == 2 || layout == Layout::bhsd) return trailing_axes(ndim, 4);
  return {{ndim - 4, ndim - 2, ndim - 3, ndim - 1}};
}

// Runs checks on shapes. Unless an array is packed, three axes are often meant as a batch of
// sequences, so a failure then says how they were read.
template <class Checks>
void check_shapes(const Arguments& arguments, int row, int starts_row, Layout layout,
                  const Checks& checks) {
  try {
    checks();
  } catch (const Error& error) {
    const bool may_be_misread = arguments[row].ndim == 3 && !arguments.has(starts_row);
    if (!may_be_misread || !std::strstr(error.what(), " has shape ")) throw;
    const std::string name = arguments.name(row);
    const bool is_bshd = layout == Layout::bshd;
    fail(error.kind, error.what(), ". A 3-D ", name, " is one sequence, ",
         is_bshd ? "[S, H, D]" : "[H, S, D]",
         ". For [B, S, D], give each array an axis of heads: ", name,
         is_bshd ? "[:, :, None]" : "[:, None]", " for one head, or ", name,
         ".reshape(B, S, H, -1) with layout='bshd'");
  }
}

// Throws unless the array has a rank and sizes that kernels take.
inline fmha_tensor heads_tensor(const Arguments& arguments, int number, Layout layout) {
  const Array& array = arguments[number];
  if (array.ndim < 2) bad_shape(arguments, number, "; expected 2, 3 or 4 axes");
  const fmha_tensor tensor = to_tensor(array, heads_axes(array.ndim, layout));
  if (tensor.shape[3] < 1 || tensor.shape[3] > FMHA_MAX_HEAD_DIM) {
    bad_shape(arguments, number, "; expected a head dim (the last axis) from 1 to ",
              FMHA_MAX_HEAD_DIM);
  }
  if (std::max({tensor.shape[0], tensor.shape[1], tensor.shape[2]}) > FMHA_MAX_LENGTH) {
    bad_shape(arguments, number, "; expected no axis longer than ", FMHA_MAX_LENGTH);
  }
  return tensor;
}

// A result with the rows of `like`, in its layout and its place.
inline Description::Result output_like(const Array& like, Layout layout, int64_t channels,
                                       fmha_dtype dtype) {
  int64_t shape[max_rank];
  std::copy_n(like.shape, max_rank, shape);
  shape[like.ndim - 1] = channels;
  return {fresh_array("the output", shape, like.ndim, dtype, like.place),
          heads_axes(like.ndim, layout)};
}

// The LSE of such a result is [batch, head, token] in both layouts, less the axes that it lacks.
inline Description::Result lse_like(const Array& like, Layout layout, fmha_dtype output_dtype) {
  const fmha_tensor rows = to_tensor(like, heads_axes(like.ndim, layout));
  const int ndim = like.ndim - 1;
  return {fresh_array("the LSE", rows.shape + 3 - ndim, ndim, sum_dtype(output_dtype), like.place),
          trailing_axes(ndim, 3)};
}

}  // namespace fmha::attention
