// Choosing and launching the merge kernels.
#include "host/launch.hpp"

#include <algorithm>
#include <memory>
#include <new>
#include <span>

#include "fmha/ops/merge.hpp"
#include "general/merge/params.hpp"

namespace fmha::cuda::general::merge {
namespace {

// The channels in a piece, for each of a kernel's functions.
std::span<const int> widths_of(const fmha_kernel* kernel) {
  static constexpr int kInFloat32[] = {1, 4, 8}, kInFloat64[] = {1, 2};
  if (kernel->dtype == FMHA_FLOAT64) return kInFloat64;
  return kInFloat32;
}

// Whether one aligned access reaches each `width` channels.
bool comes_in_pieces(const fmha_tensor& t, int width) {
  return width * element_size(t.dtype) <= kMostPieceBytes && comes_in_runs(t, 3, width);
}

// The function with the widest pieces that every array allows.
int choose_function(const fmha_kernel* kernel, const fmha_problem& problem) {
  const std::span<const int> widths = widths_of(kernel);
  int index = widths.size() - 1;
  const auto allow = [&](const fmha_tensor& t) {
    while (index > 0 && !comes_in_pieces(t, widths[index])) --index;
  };
  allow(problem.merge.out);
  for (int64_t i = 0; i < part_count(problem); ++i) allow(part_of(problem, i).out);
  return index;
}

View view_of(const fmha_tensor& t, const RowAxes& axes, int width) {
  const int64_t size = element_size(t.dtype);
  return {
      .data = static_cast<char*>(t.data),
      .row_bytes = {t.stride[axes[0]] * size, t.stride[axes[1]] * size, t.stride[axes[2]] * size},
      .piece_bytes = t.stride[3] * width * size,
      .dtype = t.dtype};
}

void describe_parts(const fmha_problem& problem, const RowAxes& axes, int width, Part* parts) {
  for (int64_t i = 0; i < part_count(problem); ++i) {
    const auto [out, lse] = part_of(problem, i);
    parts[i] = {view_of(out, axes, width), view_of(lse, axes, 1)};
  }
}

int64_t rows_of(const fmha_tensor& t) { return t.shape[0] * t.shape[1] * t.shape[2]; }

}  // namespace

int32_t rate(const fmha_kernel* kernel, const fmha_problem* problem, const fmha_device_info*,
             fmha_message* why) {
  const long long rows = rows_of(problem->merge.out);
  if (rows > INT32_MAX) return FMHA_DECLINE(why, "there are %lld rows, more than 2^31 - 1", rows);
  return (kernel->dtype == FMHA_FLOAT64 ? 10 : 20) + is_for_hopper(kernel);
}

fmha_status launch(const fmha_kernel* kernel, const fmha_problem* problem, fmha_call* call,
                   fmha_message* error) {
  const fmha_tensor &out = problem->merge.out, &lse = problem->merge.lse;
  const int index = choose_function(kernel, *problem), width = widths_of(kernel)[index];
  Function& function = function_of(kernel, index);
  const RowAxes axes = row_axes_in_order(out);

  Params params;
  params.result = {view_of(out, axes, width), view_of(lse, axes, 1)};
  params.rows = rows_of(out);
  params.pieces = out.shape[3] / width;
  params.middle_rows = Divisor::of(out.shape[axes[1]]);
  params.inner_rows = Divisor::of(out.shape[axes[2]]);
  params.team =
      Divisor::of(std::min<int64_t>(ceil_div(params.pieces, kPiecesPerThread), function.threads));
  params.rows_per_block = function.threads / params.team.value;
  params.part_count = part_count(*problem);
  params.uploaded_parts = nullptr;
  if (params.part_count <= kPartsInParams) {
    describe_parts(*problem, axes, width, params.parts);
  } else {
    const std::unique_ptr<Part[]> parts(new (std::nothrow) Part[params.part_count]);
    if (!parts) {
      say(error, "no host memory to list %d parts", params.part_count);
      return FMHA_OUT_OF_MEMORY;
    }
    describe_parts(*problem, axes, width, parts.get());
    params.uploaded_parts =
        static_cast<const Part*>(call->upload(call, parts.get(), params.part_count * sizeof(Part)));
    if (!params.uploaded_parts) return FMHA_OUT_OF_MEMORY;
  }

  const Grid grid{
      .blocks = {uint32_t(ceil_div(params.rows, params.rows_per_block)),
                 uint32_t(ceil_div(params.pieces, kPiecesPerThread * params.team.value)), 1},
      .threads = params.rows_per_block * params.team.value,
      .overlaps_previous = is_for_hopper(kernel)};
  return enqueue(function, grid, &params, call, error);
}

}  // namespace fmha::cuda::general::merge
