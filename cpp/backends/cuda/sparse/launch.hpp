// The host's side of a chart.
#pragma once

#include "host/launch.hpp"
#include "sparse/chart.hpp"

namespace fmha::cuda::sparse {

// How a kernel cuts the scores.
struct Tiles {
  int rows, keys;
  int group = 1;      // heads that are interleaved into one run of rows
  int band_rows = 0;  // if a tile has several bands: a multiple of 32
};

// Whether some heads may see other keys than the rest.
bool differs_by_head(const Problem& p);

// Finds the memory for a chart of each sequence's first `longest` rows. False means
// FMHA_OUT_OF_MEMORY.
bool lay_out(const Problem& p, Tiles tiles, int64_t longest, Chart& chart, fmha_call* call);

// Of a function that runs survey.cuh.
Grid grid_to_survey(const fmha_kernel* kernel, const Chart& chart);

// Lays out a chart and queues the kernel's `function` to draw it, if the problem needs one.
fmha_status survey(const fmha_kernel* kernel, int function, const Problem& p, Tiles tiles,
                   int64_t longest, Chart& chart, fmha_call* call, fmha_message* error);

// Queues `function`, which runs order.cuh, and gives the list that it will write. The next kernel
// starts only once the chart is drawn.
fmha_status order_jobs(Function& function, const Problem& p, const Chart& chart, int workers,
                       JobList& list, fmha_call* call, fmha_message* error);

}  // namespace fmha::cuda::sparse
