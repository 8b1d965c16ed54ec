// The blocks into which a kernel cuts its products.
#pragma once

namespace fmha::cpu {

// Tasks are cut at multiples of this many rows, so that a row's neighbours in a vector, and with
// them its bits, do not depend on the size of the task.
constexpr int kRowQuantum = 64;

struct Tile {
  int rows, columns, depth;
};

}  // namespace fmha::cpu
