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
      : job_(job),
        weights_(job, arena),
        parts_(arena.take<Run>(job.parts)),
        stream_buffer_(arena.take<char>(
            StreamWriter::buffer_bytes(job.problem.merge.out.shape[3] * sizeof(Real)))) {}

  void run(const MergeBlock& block) {
    weights_.compute(block);
    out_ = first_run(job_.problem.merge.out, block);
    whole_channels_ = out_.format.stride == 1 ? out_.format.count / kLanes * kLanes : 0;
    bool are_alike = true;
    for (int64_t part = 0; part < job_.parts; ++part) {
      const Run& run = parts_[part] = first_run(part_of(job_.problem, part).out, block);
      if (run.format.stride != 1) whole_channels_ = 0;
      are_alike &= run.format.dtype == out_.format.dtype && run.pitch == parts_[0].pitch;
    }
    with_narrower_element(out_.format.dtype, [&]<class Out>() {
      are_alike ? sum_block<Out, Parts::alike>(block) : sum_block<Out, Parts::mixed>(block);
    });
  }

 private:
  static constexpr int kFetchAheadBytes = 2048;

  // Parts that are alike have the output's dtype and one pitch. Short rows need the saving.
  enum class Parts { alike, mixed };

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

  // What one row is summed from, and where it goes. Copies of members stay in registers.
  struct Row {
    const Run *parts, *end;
    int64_t weight_pitch, pitch, ahead;
    const Real* weights = nullptr;
    int index = 0;
    char* to = nullptr;
  };

  template <class Out, Parts kParts>
  FMHA_NOINLINE void sum_block(const MergeBlock block) {
    const int whole = whole_channels_, channels = out_.format.count;
    const bool streams = StreamWriter::kIsAvailable && job_.streams;
    const int64_t row_step = weights_.row_step();
    StreamWriter writer(stream_buffer_);
    Row row{.parts = parts_,
            .end = parts_ + job_.parts,
            .weight_pitch = weights_.pitch(),
            .pitch = parts_[0].pitch,
            .ahead = parts_[0].ahead};
    for (int run = 0; run < block.runs; ++run) {
      if (streams) writer.seek(out_.first);
      row.weights = weights_.of_run(run);
      for (row.index = 0; row.index < block.run_length; ++row.index, row.weights += row_step) {
        row.to = streams ? writer.place_to_put() : out_.first + row.index * out_.pitch;
        sum_in_steps<Out, kParts, 8>(row, 0, whole);
        if (whole < channels) [[unlikely]]
          sum_any<Out>(row, whole, channels);
        if (streams) writer.advance(channels * sizeof(Out));
      }
      out_.first += out_.next_run;
      for (int64_t part = 0; part < job_.parts; ++part) parts_[part].first += parts_[part].next_run;
    }
    if (streams) writer.finish();
  }

  // Calls action(part, its row, how far ahead to fetch, its weight) for the parts that count.
  template <class Out, Parts kParts, class Action>
  static FMHA_INLINE void for_each_term(const Row& row, Action action) {
    const Real* weight = row.weights;
    for (const Run* part = row.parts; part < row.end; ++part, weight += row.weight_pitch) {
      if (PartWeights::is_ignored(*weight)) [[unlikely]]
        continue;
      const auto take = [&]<class Element>() FMHA_INLINE_LAMBDA {
        constexpr bool kAlike = kParts == Parts::alike;
        const char* const from = part->first + row.index * (kAlike ? row.pitch : part->pitch);
        action(*part, reinterpret_cast<const Element*>(from), kAlike ? row.ahead : part->ahead,
               splat(*weight));
      };
      if constexpr (kParts == Parts::alike) {
        take.template operator()<Out>();
      } else {
        with_narrower_element(part->format.dtype, take);
      }
    }
  }

  // Whole vectors of channels that are contiguous in every array, in the widest steps that fit.
  template <class Out, Parts kParts, int vectors>
  FMHA_INLINE void sum_in_steps(const Row& row, int channel, int end) const {
    for (; channel + vectors * kLanes <= end; channel += vectors * kLanes) {
      sum_whole<Out, kParts, vectors>(row, channel);
    }
    if constexpr (vectors > 1) {
      if (channel < end) sum_in_steps<Out, kParts, vectors / 2>(row, channel, end);
    }
  }

  template <class Out, Parts kParts, int vectors>
  FMHA_INLINE void sum_whole(const Row& row, int channel) const {
    Vec sum[vectors] = {};
    for_each_term<Out, kParts>(
        row, [&](const Run&, const auto* from, int64_t ahead, Vec weight) FMHA_INLINE_LAMBDA {
          from += channel;
          fetch_near(reinterpret_cast<const char*>(from) + ahead, vectors * kLanes * sizeof *from);
          FMHA_UNROLL for (int v = 0; v < vectors; ++v) sum[v] =
              fma(widen(from + v * kLanes), weight, sum[v]);
        });
    if (!all_within(sum, kLargestOf<Out>)) [[unlikely]] {
      return sum_any<Out>(row, channel, channel + vectors * kLanes);
    }
    narrow_numbers(reinterpret_cast<Out*>(row.to) + channel, sum);
  }

  // Channels with any strides and any values. Halves of finite values cannot overflow when summed.
  template <class Out>
  FMHA_NOINLINE void sum_any(const Row row, int begin, int end) const {
    for (int channel = begin; channel < end; channel += kLanes) {
      const int count = lesser(kLanes, end - channel);
      Vec half{};
      for_each_term<Out, Parts::mixed>(
          row, [&](const Run& part, const auto* from, int64_t, Vec weight) FMHA_INLINE_LAMBDA {
            const int64_t stride = part.format.stride;
            half = fma(gather(from + channel * stride, stride, count), weight / 2, half);
          });
      write_vector<Out>(out_.format, row.to, channel, 2 * clamp_finite(half, kLargestOf<Out> / 2));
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
