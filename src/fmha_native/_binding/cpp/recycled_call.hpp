// A Call is large. Inside a Python object it would be zeroed, and allocating one costs as much.
#pragma once

#include <memory>
#include <utility>

#include "call.hpp"

namespace fmha {

// Used with the GIL held.
class RecycledCall {
 public:
  static Call* take() {
    return spare ? std::construct_at(std::exchange(spare, nullptr)) : new Call;
  }

  static void give_back(Call* call) {
    if (spare || !call) return delete call;
    std::destroy_at(spare = call);
  }

 private:
  static inline Call* spare = nullptr;  // its memory only
};

}  // namespace fmha
