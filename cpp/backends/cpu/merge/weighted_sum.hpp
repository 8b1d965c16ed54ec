// The parts' rows, weighted and summed. This is bound by memory: a few vectors of every part are
// read, summed in registers and written, so the output may be one of the parts.
#pragma once

#include "merge/weights.hpp"
#include "simd/fetch.hpp"
#include "simd/stream_stores.hpp"

namespace fmha::cpu::FMHA_VARIANT {

class WeightedSum {
 public:
  WeightedSum(const MergeJob& job, Arena& arena)
      : job_(job), weights_(job, arena), parts_(arena.take<Run>(job.parts)) {}

  void run(const MergeBlock& block) {
    weights_.compute(block);
    out_ = first_run(job_.problem.merge.out, block);
    whole_channels_ = out_.format.stride == 1 ? out_.format.count / kLanes * kLanes : 0;
    for (int64_t part = 0; part < job_.parts; ++part) {
      parts_[part] = first_run(part_of(job_.problem, part).out, block);
      if (parts_[part].format.stride != 1) whole_channels_ = 0;
    }
    with_narrower_element(out_.format.dtype, [&]<class Out>() {
      if constexpr (kCanStream<Out>) {
        if (streams()) {
          sum_block<Out, Stores::streamed>(block);
          return finish_streaming();
        }
      }
      sum_block<Out, Stores::cached>(block);
    });
  }

 private:
  static constexpr int kWide = 4;
  static constexpr int kFetchAheadBytes = 1024;

  // One array's rows in the present run.
  struct Run {
    char* first;
    int64_t pitch, next_run;
    int64_t ahead;  // from a row to the one that is fetched meanwhile
    RowFormat format;
  };

  Run first_run(const fmha_tensor& t, const MergeBlock& block) const {
    const int64_t pitch = pitch_of(t, job_.along);
    return {.first = address_of(t, block),
            .pitch = pitch,
            .next_run = pitch_of(t, job_.across),
            .ahead = pitch * ceil_div(kFetchAheadBytes, t.shape[3] * element_size(t.dtype)),
            .format = format_of(t)};
  }

  bool streams() const {
    const int64_t offsets = reinterpret_cast<intptr_t>(out_.first) | out_.pitch | out_.next_run;
    return job_.stores == Stores::streamed && whole_channels_ == out_.format.count &&
           offsets % kStreamAlignment == 0;
  }

  template <class Out, Stores stores>
  FMHA_NOINLINE void sum_block(const MergeBlock& block) {
    const int whole = whole_channels_, channels = out_.format.count;
    for (int run = 0; run < block.runs; ++run) {
      for (int row = 0; row < block.run_length; ++row) {
        const Real* const weights = weights_.of_row(run, row);
        int channel = 0;
        for (; channel + kWide * kLanes <= whole; channel += kWide * kLanes) {
          sum_whole<Out, stores, kWide>(weights, row, channel);
        }
        for (; channel < whole; channel += kLanes) sum_whole<Out, stores, 1>(weights, row, channel);
        for (; channel < channels; channel += kLanes) sum_scattered<Out>(weights, row, channel);
      }
      out_.first += out_.next_run;
      for (int64_t part = 0; part < job_.parts; ++part) parts_[part].first += parts_[part].next_run;
    }
  }

  // Calls action.operator()<Element>(part, the row's first element, weight) for the parts that
  // count.
  template <class Action>
  FMHA_INLINE void for_each_term(const Real* weight, int row, Action action) const {
    const int64_t weight_pitch = weights_.pitch();
    for (const Run *part = parts_, *end = part + job_.parts; part < end;
         ++part, weight += weight_pitch) {
      if (*weight < 0) continue;
      with_narrower_element(part->format.dtype, [&]<class Element>() FMHA_INLINE_LAMBDA {
        action(*part, reinterpret_cast<const Element*>(part->first + row * part->pitch),
               splat(*weight));
      });
    }
  }

  template <class Out>
  FMHA_INLINE static Vec mean_of(Vec sum) {
    return clamp_finite(sum, kLargestOf<Out> * PartWeights::kTotal) * (1 / PartWeights::kTotal);
  }

  // Whole vectors of channels that are contiguous in every array.
  template <class Out, Stores stores, int vectors>
  FMHA_INLINE void sum_whole(const Real* weights, int row, int channel) const {
    Vec sum[vectors] = {};
    for_each_term(
        weights, row, [&](const Run& part, const auto* from, Vec weight) FMHA_INLINE_LAMBDA {
          from += channel;
          fetch(reinterpret_cast<const char*>(from) + part.ahead, vectors * kLanes * sizeof *from);
          FMHA_UNROLL for (int v = 0; v < vectors; ++v) sum[v] =
              fma(widen(from + v * kLanes), weight, sum[v]);
        });
    Out* const to = reinterpret_cast<Out*>(out_.first + row * out_.pitch) + channel;
    FMHA_UNROLL for (int v = 0; v < vectors; ++v) {
      if constexpr (stores == Stores::streamed) {
        narrow_streaming(to + v * kLanes, mean_of<Out>(sum[v]));
      } else {
        narrow(to + v * kLanes, mean_of<Out>(sum[v]));
      }
    }
  }

  // Up to one vector of channels, with any strides.
  template <class Out>
  FMHA_NOINLINE void sum_scattered(const Real* weights, int row, int channel) const {
    const int count = lesser(kLanes, out_.format.count - channel);
    Vec sum{};
    for_each_term(weights, row,
                  [&](const Run& part, const auto* from, Vec weight) FMHA_INLINE_LAMBDA {
                    const int64_t stride = part.format.stride;
                    sum = fma(gather(from + channel * stride, stride, count), weight, sum);
                  });
    write_vector<Out>(out_.format, out_.first + row * out_.pitch, channel, mean_of<Out>(sum));
  }

  const MergeJob& job_;
  PartWeights weights_;
  Run* const parts_;
  Run out_{};
  int whole_channels_ = 0;  // that sum_whole takes
};

}  // namespace fmha::cpu::FMHA_VARIANT
