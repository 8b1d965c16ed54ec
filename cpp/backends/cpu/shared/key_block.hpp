// One block of keys and values, as the broadcast side of a panel's two products.
#pragma once

#include "shared/pack.hpp"
#include "shared/rows.hpp"

namespace fmha::cpu::FMHA_VARIANT {

// Keys are taken two at a time, or as many as one step of the second product sums.
constexpr int kKeyStep = greater(2, kDepthStep);
// Matrix instructions need the operands of each sum side by side.
constexpr bool kTransposesValues = kHasMatrixUnit;

FMHA_INLINE KeyRange in_whole_steps(KeyRange keys) {
  return {keys.begin & -kKeyStep, (keys.end + kKeyStep - 1) & -kKeyStep};
}

class KeyBlock {
 public:
  KeyBlock(const AttentionJob& job, Arena& arena)
      : job_(job),
        k_format_(format_of(job.a.k)),
        v_format_(format_of(job.a.v)),
        k_pitch_(pitch_for(operands_for(k_format_.count))),
        v_pitch_(pitch_for(v_format_.count)),
        turned_pitch_(pitch_for(job.tile.columns / kPerOperand)),
        k_(arena.take(job.tile.columns * k_pitch_)),
        v_(arena.take(job.tile.columns / kPerOperand * v_pitch_)),
        turned_(arena.take(kTransposesValues ? v_format_.padded() * turned_pitch_ : 0)),
        addresses_(arena.take<const char*>(job.tile.columns)) {}

  // Readies `keys`, of the block that starts at key `first`. The rest of their steps become zeros.
  void pack(const Task& task, int64_t first, KeyRange keys) {
    const KeyRange steps = in_whole_steps(keys);
    const int begin = int(steps.begin - first), count = int(steps.end - steps.begin);
    const bool whole =
        count == keys.end - keys.begin && !present(job_.a.page_table) && !kHasMatrixUnit;
    if (whole && holds_operands(k_format_) && job_.a.k.stride[2] % kPerOperand == 0) {
      keys_ = in_place(job_.a.k, task, first);
    } else {
      read_operand_rows(k_format_, locate(job_.a.k, task, keys), count, k_ + begin * k_pitch_,
                        k_pitch_);
      keys_ = {k_, k_pitch_};
    }
    // Columns of rows that lie far apart evict each other, which pays for a copy if used often.
    const bool reads_well = task.rows <= 2 * kPanel || job_.a.v.stride[2] * sizeof(Real) <= 1024;
    if (whole && kPerOperand == 1 && holds_operands(v_format_) && reads_well) {
      values_ = in_place(job_.a.v, task, first);
    } else {
      read_operands_across(v_format_, locate(job_.a.v, task, keys), count,
                           v_ + begin / kPerOperand * v_pitch_, v_pitch_);
      values_ = {v_, v_pitch_};
    }
    if constexpr (kTransposesValues) {
      const int row = begin / kPerOperand;
      transpose_block(v_ + row * v_pitch_, v_pitch_, count / kPerOperand, v_format_.count,
                      turned_ + row, turned_pitch_);
    }
  }

  // scores = keys * queries, for the block's keys from `begin` to `end`.
  Product scores(int begin, int end, const Real* queries, Real* scores, int vectors) const {
    return {.a = keys_.first + begin * keys_.pitch,
            .a_pitch = keys_.pitch,
            .a_step = 1,
            .b = queries,
            .c = scores,
            .rows = end - begin,
            .depth = operands_for(k_format_.count),
            .vectors = vectors,
            .run = job_.tile.depth / kPerOperand,
            .keep = nullptr};
  }

  // sums = sums * keep + values * weights, likewise.
  Product values(int begin, int end, const Real* weights, Real* sums, int vectors,
                 const Real* keep) const {
    const int first = begin / kPerOperand, depth = (end - begin) / kPerOperand;
    return {.a = kTransposesValues ? turned_ + first : values_.first + first * values_.pitch,
            .a_pitch = kTransposesValues ? turned_pitch_ : 1,
            .a_step = kTransposesValues ? 1 : values_.pitch,
            .b = weights,
            .c = sums,
            .rows = int(round_up(v_format_.count, kRowStep)),
            .depth = depth,
            .vectors = vectors,
            .run = kPerOperand > 1 ? depth : job_.tile.depth,
            .keep = keep};
  }

 private:
  struct Rows {
    const Real* first;
    int64_t pitch;
  };

  static Rows in_place(const fmha_tensor& t, const Task& task, int64_t first) {
    const Span& k = task.sequence.k;
    return {reinterpret_cast<const Real*>(address_of(t, k.batch, task.kv_head, k.start + first)),
            t.stride[2] / kPerOperand};
  }

  // The rows for the whole steps around `keys`, null outside them.
  const char* const* locate(const fmha_tensor& t, const Task& task, KeyRange keys) {
    const KeyRange steps = in_whole_steps(keys);
    for (int64_t j = steps.begin; j < keys.begin; ++j) addresses_[j - steps.begin] = nullptr;
    for (int64_t j = keys.end; j < steps.end; ++j) addresses_[j - steps.begin] = nullptr;
    locate_keys(job_.a, t, task, keys, addresses_ + (keys.begin - steps.begin));
    return addresses_;
  }

  const AttentionJob& job_;
  const RowFormat k_format_, v_format_;
  const int k_pitch_, v_pitch_, turned_pitch_;
  Real *const k_, *const v_, *const turned_;
  const char** const addresses_;
  Rows keys_{}, values_{};
};

}  // namespace fmha::cpu::FMHA_VARIANT
