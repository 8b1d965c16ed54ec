// The argument of the kernel that turns a mask and a bias into the one float32 bias that CK reads.
#pragma once

#include "fmha/dtype.hpp"
#include "fmha/tensor.h"

namespace fmha::ck {

struct MakeBias {
  static constexpr int kThreads = 256;
  static constexpr fmha_dtypes kMasks =
      only(FMHA_BOOL, FMHA_INT8, FMHA_INT16, FMHA_INT32, FMHA_INT64, FMHA_UINT8, FMHA_UINT16,
           FMHA_UINT32, FMHA_UINT64);
  static constexpr fmha_dtypes kBiases =
      only(FMHA_FLOAT16, FMHA_BFLOAT16, FMHA_FLOAT32, FMHA_FLOAT64);

  fmha_tensor mask, bias;  // either may be absent
  fmha_tensor result;
};

}  // namespace fmha::ck
