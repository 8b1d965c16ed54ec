#include "sm90/shared/row_map.hpp"

#include "host/driver.hpp"

namespace fmha::cuda::sm90 {

fmha_status map_rows(const fmha_tensor& t, int box_rows, RowMap& map, fmha_message* error,
                     int box_channels) {
  const int bytes = element_size(t.dtype);
  map.batch_bytes = bytes * t.stride[0];
  map.head_bytes = bytes * t.stride[1];
  map.row_bytes = t.shape[2] > 1 ? bytes * t.stride[2] : 16;
  const cuuint64_t sizes[] = {cuuint64_t(t.shape[3] * bytes / 2), cuuint64_t(box_rows),
                              1 << kOffsetBits, 1 << kOffsetBits};
  const cuuint64_t strides[] = {cuuint64_t(map.row_bytes), 1 << kFineShift, 1ull << kCoarseShift};
  const cuuint32_t box[] = {cuuint32_t(box_channels), cuuint32_t(box_rows), 1, 1},
                   steps[] = {1, 1, 1, 1};
  const auto swizzle = box_channels == 64 ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_64B;
  map.box_rows = box_rows;
  return check(driver.cuTensorMapEncodeTiled(
                   &map.map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 4, t.data, sizes, strides, box, steps,
                   CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                   CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
               "describing a tensor to the copy engine", error);
}

}  // namespace fmha::cuda::sm90
