// Merges parts in one pass over memory. Each thread takes some pieces of a row through every part.
#pragma once

#include "device/overlap.cuh"
#include "general/merge/piece.cuh"

namespace fmha::cuda::general::merge {

// The parts' LSEs are the logits of a softmax, and their outputs are its values.
template <class Real, int kWidth>
class Kernel {
  static constexpr int kBatch = 2;  // parts whose loads are in flight together
  // Rounded weights can add up to more than 1, so half the mean is kept, which cannot overflow.
  static constexpr Real kKept = 0.5;

  using Values = Piece<Real, kWidth>;

 public:
  static constexpr int kSharedBytes = 0;

  static FMHA_DEVICE void run(const Params& params) {
    const uint32_t row = blockIdx.x * params.rows_per_block + params.team.quotient(threadIdx.x);
    const uint32_t first_piece =
        blockIdx.y * kPiecesPerThread * params.team.value + params.team.remainder(threadIdx.x);
    await_previous_kernel();
    if (row >= params.rows) return;

    Kernel thread(params, row, first_piece);
    // One pointer for both cases would stop the parameters being read as constants.
    if (params.uploaded_parts) {
      thread.add_all(params.uploaded_parts);
    } else {
      thread.add_all(params.parts);
    }
    thread.store(params.result);
  }

 private:
  FMHA_DEVICE Kernel(const Params& params, uint32_t row, uint32_t first_piece)
      : params_(params), first_piece_(first_piece) {
    const uint32_t run = params.inner_rows.quotient(row);
    row_[0] = params.middle_rows.quotient(run);
    row_[1] = params.middle_rows.remainder(run);
    row_[2] = params.inner_rows.remainder(row);
  }

  FMHA_DEVICE char* row_in(const View& view) const {
    return view.data + row_[0] * view.row_bytes[0] + row_[1] * view.row_bytes[1] +
           row_[2] * view.row_bytes[2];
  }

  // Calls `body(j, address)` for each of the thread's pieces that the row has.
  template <class Body>
  FMHA_DEVICE void for_pieces(const View& view, Body body) const {
    char* row = row_in(view);
#pragma unroll
    for (int j = 0; j < kPiecesPerThread; ++j) {
      const uint32_t piece = first_piece_ + j * params_.team.value;
      if (piece < params_.pieces) body(j, row + piece * view.piece_bytes);
    }
  }

  FMHA_DEVICE Real load_lse(const View& view) const {
    const char* address = row_in(view);
    if (std::is_same_v<Real, double> && view.dtype == FMHA_FLOAT64)
      return *reinterpret_cast<const double*>(address);
    return *reinterpret_cast<const float*>(address);
  }

  // An infinite LSE takes all the weight.
  FMHA_DEVICE Real weight(Real lse) const {
    return lse == -kInfinity ? 0 : exp(lse == top_ ? 0 : lse - top_);
  }

  FMHA_DEVICE void add_all(const Part* parts) {
#pragma unroll 1
    for (int first = 0; first < params_.part_count; first += kBatch) {
      add_batch(parts + first, params_.part_count - first);
    }
  }

  // Adds the first kBatch parts, or as many as there are.
  FMHA_DEVICE void add_batch(const Part* parts, int count) {
    Real lses[kBatch], weights[kBatch];
    Values pieces[kBatch][kPiecesPerThread];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      lses[i] = -kInfinity;
      if (i >= count) continue;
      const View& out = parts[i].out;
      lses[i] = load_lse(parts[i].lse);
      for_pieces(out, [&](int j, const char* from) { pieces[i][j].load(from, out.dtype); });
    }

    const Real old_top = top_;
#pragma unroll
    for (Real lse : lses) top_ = fmax(top_, lse);
    const Real earlier = sum_ *= weight(old_top);
#pragma unroll
    for (int i = 0; i < kBatch; ++i) sum_ += weights[i] = weight(lses[i]);
    if (sum_ == 0) return;

    const Real share = 1 / sum_;
#pragma unroll
    for (int j = 0; j < kPiecesPerThread; ++j) {
#pragma unroll
      for (Real& x : mean_[j]) x *= earlier * share;
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (lses[i] == -kInfinity) continue;  // whatever it holds
#pragma unroll
      for (int j = 0; j < kPiecesPerThread; ++j) {
        pieces[i][j].add_to(mean_[j], weights[i] * (kKept * share), parts[i].out.dtype);
      }
    }
  }

  FMHA_DEVICE void store(const Part& result) const {
    for_pieces(result.out,
               [&](int j, char* to) { Values::store(mean_[j], 1 / kKept, to, result.out.dtype); });
    if (first_piece_ > 0) return;
    const Real lse[] = {top_ + log(sum_)};
    Piece<Real, 1>::store(lse, 1, row_in(result.lse), result.lse.dtype);
  }

  const Params& params_;
  uint32_t row_[3], first_piece_;
  Real top_ = -kInfinity, sum_ = 0;           // the greatest LSE so far, and the weights against it
  Real mean_[kPiecesPerThread][kWidth] = {};  // times kKept
};

}  // namespace fmha::cuda::general::merge
