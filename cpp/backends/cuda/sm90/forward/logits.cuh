// A consumer thread's two rows: from their products with a tile of keys to what the softmax takes.
#pragma once

#include "device/masking.cuh"
#include "device/online_softmax.cuh"
#include "sm90/forward/layout.cuh"
#include "sm90/shared/packed_mask.cuh"
#include "sparse/shown.cuh"

namespace fmha::cuda::sm90::forward {

template <class L>
class Logits {
 public:
  static constexpr ScoreForm kForm = L::kHasBias ? ScoreForm::kLogits : ScoreForm::kProducts;

  // Of what `apply` leaves as products.
  static FMHA_DEVICE float scale(const Problem& p) {
    return L::kOptions == Options::kSoftcap ? p.softcap_f32 : p.scale_f32;
  }

  // `row` is the first of the two.
  FMHA_DEVICE void begin_job(const Params& params, const Job& job, int row) {
    if constexpr (L::kOptions == Options::kAlibi) {
      slope_ = slope_of_products(params.problem, job.sequence, job.head);
    } else if constexpr (L::kAllOptions) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const int index = min(row + 8 * i, job.end_row - 1);
        options_[i] = row_options<float>(params.problem, job.sequence, job.head, index,
                                         position_of(job, index));
      }
    }
  }

  // Called before the products start, since a load would queue behind them.
  FMHA_DEVICE void ask_for_ranges(const Params& params, const Job& job, int warp, uint32_t step) {
    if constexpr (L::kSparse) {
      rows_ = {};  // or they would hold registers throughout
      if (!(step & kEdge)) return;
      rows_ = {params.problem, bounds_of(params, job, warp * kWarpRows + first_row()), {0, 8}};
    }
  }

  // Called before the products are ready, to hide the waits for memory.
  template <bool kSteady>
  FMHA_DEVICE void prepare(auto& softmax, const Params& params, const Job& job, int row,
                           uint32_t step) {
    if constexpr (L::kOptions == Options::kAlibi && kSteady) {
      const int first = nearest_key(job, row, step), second = nearest_key(job, row + 8, step);
      float terms[] = {first > 0 ? slope_ : -slope_, 0, 0};
      terms[1] = -terms[0] * first, terms[2] = -terms[0] * second;
      pin(terms);
      rise_ = terms[0];
      softmax.shift_rows(terms[1], terms[2]);
    } else if constexpr (L::kOptions == Options::kAlibi) {
      softmax.shift_rows(kNoShift, kNoShift);
    }
    if constexpr (L::kSparse) find_own_columns(params, job, row, step);
    if (!reads_mask(step)) return;
    // A quad's lanes share out its two rows.
    asm volatile(
        "prefetch.global.L1 [%0];" ::"l"(mask_words(params.mask, job, row + lane() % 2 * 8, step)));
  }

  // A kernel that copies its bias has already added it.
  template <bool kSteady>
  FMHA_DEVICE void apply(float (&s)[L::kKeys / 2], const Params& params, const Job& job, int row,
                         uint32_t step) const {
    const Problem& p = params.problem;
    const int first_key = (step >> kTileShift) * L::kKeys;
    if constexpr (L::kOptions == Options::kSoftcap) {
      cap_products(s, p);
    } else if constexpr (L::kOptions == Options::kAlibi && kSteady) {
      ramp_products(s, rise_);
    } else if constexpr (L::kOptions == Options::kAlibi) {
      slope_products(s, slope_, {nearest_key(job, row, step), nearest_key(job, row + 8, step)});
    } else if constexpr (L::kAllOptions) {
      apply_options<Fast, InFragment>(s, p, options_,
                                      {.first = first_key + first_column(), .end = job.kv_len});
    }
    if (reads_mask(step)) {
      uint32_t shown[2][kWords];
#pragma unroll
      for (int i = 0; i < 2 * kWords; ++i)
        shown[i / kWords][i % kWords] =
            mask_words(params.mask, job, row + i / kWords * 8, step)[i % kWords];
      hide_unset(s, shown);
    }
    if (L::kSparse && step & kEdge) {
#pragma unroll
      for (int i = 0; i < 2; ++i) hide_columns(s, i, own_columns_[i]);
    } else if (step & kEdge) {
      const int position = row + job.diagonal;
      hide_outside(
          s, {visible_keys(p, position, job.kv_len), visible_keys(p, position + 8, job.kv_len)},
          first_key);
    }
  }

 private:
  static constexpr int kWords = L::kKeys / 32;

  // A sparse step that is masked has an edge too, which takes care of that.
  static FMHA_DEVICE bool reads_mask(uint32_t step) {
    return L::kHasMask && !L::kSparse && step & kMasked;
  }

  // From one of the job's rows on.
  static FMHA_DEVICE auto bounds_of(const Params& params, const Job& job, int row) {
    const Problem& p = params.problem;
    return params.chart.bounds_at(p, job.line.place()) + row * p.range_pairs;
  }

  FMHA_DEVICE void find_own_columns(const Params& params, const Job& job, int row, uint32_t step) {
    own_columns_[0] = own_columns_[1] = 0;
    if (!(step & kEdge)) return;
    const Problem& p = params.problem;
    const sparse::OwnColumns columns{int(step >> kTileShift) * L::kKeys};
    rows_.find_shown(own_columns_, p, bounds_of(params, job, row - job.first_row), {0, 8}, columns);
    if (!(step & kMasked && present(p.mask))) [[likely]]
      return;
    if (p.has_dense_mask) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        own_columns_[i] &= columns_set_in<kWords>(mask_words(params.mask, job, row + 8 * i, step));
      }
    }
    sparse::hide_blocks(own_columns_, p, job.sequence, {job.head, job.head},
                        {min(row, job.end_row - 1), min(row + 8, job.end_row - 1)}, columns,
                        min(columns.first + L::kKeys, job.kv_len));
  }

  // Counted from the thread's first key in this step.
  static FMHA_DEVICE int nearest_key(const Job& job, int row, uint32_t step) {
    return position_of(job, row).nearest_key() - int(step >> kTileShift) * L::kKeys -
           first_column();
  }

  static FMHA_DEVICE const uint32_t* mask_words(const PackedMask& mask, const Job& job, int row,
                                                uint32_t step) {
    // Rows past the sequence have a say in the softmax, and the batch must not decide what they
    // see.
    if constexpr (L::kScheduled) row = min(row, job.end_row - 1);
    return words_of<kWords>(mask, plane_of(mask, job.sequence, job.head), row, step >> kTileShift);
  }

  RowOptions<float> options_[2];
  float slope_, rise_;
  sparse::Rows<2> rows_;
  uint32_t own_columns_[2];
};

}  // namespace fmha::cuda::sm90::forward
