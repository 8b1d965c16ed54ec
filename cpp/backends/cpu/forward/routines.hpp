// The forward pass's part of a variant.
#pragma once

#include "forward/decode.hpp"
#include "forward/splits.hpp"
#include "forward/tiled.hpp"

namespace fmha::cpu::FMHA_VARIANT {

template <class Path>
void run_path(const ForwardJob& job, const ForwardTask& task, const ForwardTask* next,
              char* workspace) {
  Arena arena(workspace);
  Path(job, arena).run(task, next);
}

extern constexpr ForwardRoutines kForwardRoutines{
    .tiled = {workspace_bytes<Tiled>, run_path<Tiled>},
    .decode = {workspace_bytes<Decode>, run_path<Decode>},
    // Only the tiled path multiplies bfloat16 pairs, and it needs a vector of rows to do well.
    .decode_rows = kPerOperand > 1 ? 8
                   : kLanes == 16  ? kMaxDecodeRows
                                   : 12,
    .panel_rows = kPanel,
    .lanes = kLanes,
    .key_step = kKeyStep,
    .has_matrix_unit = kHasMatrixUnit,
    .join_splits = join_splits,
    .summarise_band = summarise_band,
};

}  // namespace fmha::cpu::FMHA_VARIANT
