#pragma once

namespace fmha::cuda {

// How a matrix is stored or walked: which of its lines hold neighbouring elements.
enum class Order { kByRows, kByColumns };

}  // namespace fmha::cuda
