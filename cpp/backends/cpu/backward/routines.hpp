// The backward pass's part of a variant.
#pragma once

#include "backward/bias_gradient.hpp"
#include "backward/input_gradients.hpp"
#include "backward/sink_gradient.hpp"

namespace fmha::cpu::FMHA_VARIANT {

template <class Path, class Work>
void run_backward(const BackwardJob& job, const Work& task, const Work* next, char* workspace) {
  [[maybe_unused]] const ProductScope scope;
  Arena arena(workspace);
  Path(job, arena).run(task, next);
}

extern constexpr BackwardRoutines kBackwardRoutines{
    .inputs = {workspace_bytes<InputGradients>, run_backward<InputGradients>},
    .bias = {workspace_bytes<BiasGradient>, run_backward<BiasGradient>},
    .differentiate_sink = differentiate_sink,
    .sum_bytes = InputGradients::sum_bytes,
    .summarise_band = summarise_band,
};

}  // namespace fmha::cpu::FMHA_VARIANT
