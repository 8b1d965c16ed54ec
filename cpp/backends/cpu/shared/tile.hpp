// The blocks into which a kernel cuts its products.
#pragma once

namespace fmha::cpu {

// A whole number of panels in every variant. Where tasks are cut between panels, a row's
// neighbours, and with them its bits, do not depend on the size of the task.
constexpr int kRowQuantum = 64;

struct Tile {
  int rows, columns, depth;
};

}  // namespace fmha::cpu
