// Lays a chunk's host arrays out in GPU memory, and lists the copies that this takes.
#pragma once

#include "launch.hpp"
#include "layout.hpp"
#include "problem/chunk.hpp"

namespace fmha::gpu {

// The problem as kernels will see it, for `rate`: host operands have their strides and alignment
// on the GPU, and no address.
Problem as_staged(const Problem& problem);

struct Footprint {
  int64_t inputs = 0, outputs = 0;
};
Footprint footprint_of(const Problem& problem);

// Whether a result has so much padding that its rows are downloaded sequence by sequence.
bool skips_output_padding(const Problem& problem);

struct Staging {
  // `memory` has room for the chunk's footprint. With `pinned_outputs`, the outputs lie there
  // instead, and the downloads are copies on the host.
  Staging(const Chunk& chunk, char* memory, char* pinned_outputs);

  Problem problem;  // for the kernel
  std::vector<Uploaded> index_arrays;
  std::vector<Box> uploads, downloads;
  std::vector<Box> zeros;  // host copies that stand in for the download of padding

 private:
  // Puts an input or a result at `room`, and moves that on.
  void place(const Chunk& chunk, int number, char*& room);
};

}  // namespace fmha::gpu
