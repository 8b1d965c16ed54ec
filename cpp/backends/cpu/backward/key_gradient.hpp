// dk from q, or dv from dout. Here the lanes run along the channels, so neither those rows nor the
// result are transposed. A block's sums are a stack of panels, each with a row for each key.
#pragma once

#include "backward/band.hpp"

namespace fmha::cpu::FMHA_VARIANT {

class KeyGradient {
 public:
  // An absent `result` has no channels, and so costs nothing.
  KeyGradient(const BackwardJob& job, const fmha_tensor& result, const fmha_tensor& source,
              Real factor, Arena& arena)
      : job_(job),
        result_(result),
        source_(source),
        factor_(factor),
        channels_(present(result) ? int(result.shape[3]) : 0),
        rows_(arena.take(job.tile.rows / kPerOperand * sums_per_key(result))) {}

  static int sums_per_key(const fmha_tensor& result) {
    return present(result) ? int(round_up(result.shape[3], kPanel)) : 0;
  }

  FMHA_NOINLINE void pack(const Task& task, const Row* rows, int band_row) {
    const RowAddresses source = query_rows(source_, job_, task);
    const int count = lesser(kBandRows, task.rows - band_row),
              padded = int(round_up(count, kDepthStep));
    const char* addresses[kBandRows];
    for (int i = 0; i < padded; ++i)
      addresses[i] = i < count ? source[rows[band_row + i]] : nullptr;
    const int64_t step = kPanel * source_.stride[3] * element_size(source_.dtype);
    for (int channel = 0; channel < channels_; channel += kPanel) {
      for (int i = 0; channel > 0 && i < count; ++i) addresses[i] += step;
      read_operands_across(panel_format(source_, channel), addresses, padded,
                           operands(band_row, channel), kPanel);
    }
  }

  // Here and below, `keys` are of the block that starts at key `first`.
  void clear(int64_t first, KeyRange keys, Real* sums) const {
    keys = in_whole_steps(keys);
    for (int channel = 0; channel < channels_; channel += kPanel) {
      std::memset(sums + channel * job_.tile.columns + (keys.begin - first) * kPanel, 0,
                  (keys.end - keys.begin) * kPanel * sizeof(Real));
    }
  }

  void fetch(FetchQueue& queue, int64_t first, KeyRange keys, const Real* sums) const {
    constexpr int64_t kKeyBytes = kPanel * sizeof(Real);
    queue.add(reinterpret_cast<const char*>(sums + (keys.begin - first) * kPanel),
              job_.tile.columns * kKeyBytes, ceil_div(channels_, kPanel),
              (keys.end - keys.begin) * kKeyBytes);
  }

  // `from` is the band's weights or gradients, and `rows` of the band are real.
  FMHA_NOINLINE void add(const Real* from, Band::Patch patch, int band_row, int rows, Real* sums,
                         Lookahead& lookahead) const {
    const int depth = operands_for(lesser(rows, patch.end_row) - patch.first_row);
    for (int channel = 0; channel < channels_; channel += kPanel) {
      multiply({.a = from + Band::place(patch.begin, patch.first_row),
                .a_pitch = Band::kPitch,
                .a_step = 1,
                .b = operands(band_row, channel) + patch.first_row / kPerOperand * kPanel,
                .c = sums + channel * job_.tile.columns + patch.begin * kPanel,
                .rows = patch.end - patch.begin,
                .depth = depth,
                .vectors = panel_format(source_, channel).padded() / kLanes,
                .run = depth,
                .keep = kKeepAll.lanes},
               lookahead);
    }
  }

  FMHA_NOINLINE void write(const BackwardTask& task, int64_t first, KeyRange keys,
                           const Real* sums) const {
    if (channels_ == 0) return;
    const Span& k = task.sequence.k;
    const RowFormat format = format_of(result_);
    const int64_t panel_size = job_.tile.columns * kPanel,
                  pitch = result_.stride[2] * element_size(format.dtype);
    const Real factor = factor_;
    char* row = address_of(result_, k.batch, task.kv_head, k.start + keys.begin);
    with_element(format.dtype, [&]<class Element>() FMHA_INLINE_LAMBDA {
      for (int64_t key = keys.begin - first; key < keys.end - first; ++key, row += pitch) {
        for (uint32_t i = 0; int(i) < format.count; i += kLanes) {
          const Vec sum = load(sums + i / kPanel * panel_size + key * kPanel + i % kPanel);
          write_vector<Element>(format, row, i, sum * factor);
        }
      }
    });
  }

 private:
  RowFormat panel_format(const fmha_tensor& t, int channel) const {
    return {t.dtype, lesser(kPanel, channels_ - channel), t.stride[3]};
  }

  Real* operands(int band_row, int channel) const {
    return rows_ + (band_row * sums_per_key(result_) + channel * kBandRows) / kPerOperand;
  }

  const BackwardJob& job_;
  const fmha_tensor &result_, &source_;
  const Real factor_;
  const int channels_;
  Real* const rows_;
};

}  // namespace fmha::cpu::FMHA_VARIANT
