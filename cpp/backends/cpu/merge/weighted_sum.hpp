// The parts' rows, weighted and summed. This is bound by memory: a few vectors of every part are
// read, summed in registers and written, so the output may be one of the parts.
#pragma once

#include "merge/weights.hpp"
#include "simd/fetch.hpp"
#include "simd/stream_writer.hpp"

namespace fmha::cpu::FMHA_VARIANT {

class WeightedSum {
 public:
  WeightedSum(const MergeJob& job, Arena& arena)
      : job_(job), weights_(job, arena), parts_(arena.take<Run>(job.parts)), stream_buffer_(arena.take<char>(StreamWriter::buffer_bytes(job.problem.merge.out.shape[3] * sizeof(Real)))) {}

  void run(const MergeBlock& block) {
    weights_.compute(block);
    out_ = first_run(job_.problem.merge.out, block);
    whole_channels_ = out_.format.stride == 1 ? out_.format.count / kLanes * kLanes : 0;
    for (int64_t part = 0; part < job_.parts; ++part) {
      parts_[part] = first_run(part_of(job_.problem, part).out, block);
      if (parts_[part].format.stride != 1) whole_channels_ = 0;
    }
    with_narrower_element(out_.format.dtype, [&]<class Out>() { sum_block<Out>(block); });
  }

 private:
  static constexpr int kWide = 4;
  static constexpr int kFetchAheadBytes = 2048;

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

  template <class Out>
  FMHA_NOINLINE void sum_block(const MergeBlock& block) {
    const int whole = whole_channels_, channels = out_.format.count;
    const bool streams = StreamWriter::kIsAvailable && job_.streams;
    StreamWriter writer(stream_buffer_);
    for (int run = 0; run < block.runs; ++run) {
      if (streams) writer.seek(out_.first);
      for (int row = 0; row < block.run_length; ++row) {
        const Real* const weights = weights_.of_row(run, row);
        char* const to = streams ? writer.place_to_put() : out_.first + row * out_.pitch;
        int channel = 0;
        for (; channel + kWide * kLanes <= whole; channel += kWide * kLanes) {
          sum_whole<Out, kWide>(weights, row, channel, to);
        }
        for (; channel < whole; channel += kLanes) sum_whole<Out, 1>(weights, row, channel, to);
        if (whole < channels) sum_any<Out>(weights, row, whole, channels, to);
        if (streams) writer.advance(channels * sizeof(Out));
      }
      out_.first += out_.next_run;
      for (int64_t part = 0; part < job_.parts; ++part) parts_[part].first += parts_[part].next_run;
    }
    if (streams) writer.finish();
  }

  // Calls action(part, its row, its weight) for the parts that count.
  template <class Action>
  FMHA_INLINE void for_each_term(const Real* weight, int row, Action action) const {
    const int64_t weight_pitch = weights_.pitch();
    for (const Run *part = parts_, *end = part + job_.parts; part < end;
         ++part, weight += weight_pitch) {
      if (*weight == PartWeights::kIgnored) continue;
      with_narrower_element(part->format.dtype, [&]<class Element>() FMHA_INLINE_LAMBDA {
        action(*part, reinterpret_cast<const Element*>(part->first + row * part->pitch),
               splat(*weight));
      });
    }
  }

  // Whole vectors of channels that are contiguous in every array.
  template <class Out, int vectors>
  FMHA_INLINE void sum_whole(const Real* weights, int row, int channel, char* to) const {
    Vec sum[vectors] = {};
    for_each_term(
        weights, row, [&](const Run& part, const auto* from, Vec weight) FMHA_INLINE_LAMBDA {
          from += channel;
          fetch(reinterpret_cast<const char*>(from) + part.ahead, vectors * kLanes * sizeof *from);
          FMHA_UNROLL for (int v = 0; v < vectors; ++v) sum[v] =
              fma(widen(from + v * kLanes), weight, sum[v]);
        });
    if (!all_within(sum, kLargestOf<Out>)) [[unlikely]] {
      return sum_any<Out>(weights, row, channel, channel + vectors * kLanes, to);
    }
    narrow_numbers(reinterpret_cast<Out*>(to) + channel, sum);
  }

  // Channels with any strides and any values. Halves of finite values cannot overflow when summed.
  template <class Out>
  FMHA_NOINLINE void sum_any(const Real* weights, int row, int begin, int end, char* to) const {
    for (int channel = begin; channel < end; channel += kLanes) {
      const int count = lesser(kLanes, end - channel);
      Vec half{};
      for_each_term(weights, row,
                    [&](const Run& part, const auto* from, Vec weight) FMHA_INLINE_LAMBDA {
                      const int64_t stride = part.format.stride;
                      half = fma(gather(from + channel * stride, stride, count), weight / 2, half);
                    });
      write_vector<Out>(out_.format, to, channel,
                        2 * clamp_finite(half, kLargestOf<Out> / 2));
    }
  }

  const MergeJob& job_;
  PartWeights weights_;
  Run* const parts_;
  char* const stream_buffer_;
  Run out_{};
  int whole_channels_ = 0;  // that sum_whole takes
};

}  // namespace fmha::cpu::FMHA_VARIANT
