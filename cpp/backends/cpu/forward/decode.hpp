// Attention for a few rows, which is bound by memory: nothing is packed.
#pragma once

#include "forward/results.hpp"
#include "shared/scales.hpp"
#include "shared/sight.hpp"
#include "simd/streamed.hpp"

namespace fmha::cpu::FMHA_VARIANT {

class Decode {
 public:
  Decode(const ForwardJob& job, Arena& arena)
      : job_(job),
        scoring_(job.a),
        softmax_(scoring_),
        skips_(may_skip_blocks(job)),
        depth_(format_of(job.a.k).padded()),
        channels_(format_of(job.a.v).padded()),
        heads_(arena.take<Head>(job.decode_heads)),
        queries_(arena.take(job.decode_heads * kMaxDecodeRows * depth_)),
        outputs_(arena.take(job.decode_heads * kMaxDecodeRows * channels_)),
        scores_(arena.take(kMaxDecodeRows * kStreamLength)),
        biases_(arena.take(kMaxDecodeRows * kStreamLength)),
        staging_(arena.take(kStreamLength * greater(depth_, channels_))) {}

  void run(const ForwardTask& task, const ForwardTask* next) {
    list_rows(job_, task, task.rows, rows_);
    for (int h = 0; h < task.kv_heads; ++h) open(task, h);
    int blocks = 0;
    for (int64_t first = next_block(task, task.keys.begin), after; first < task.keys.end;
         first = after) {
      if (++blocks % 64 == 0 && job_.call->interrupted(job_.call)) return;
      const KeyRange keys = overlap(task.keys, {first, first + kStreamLength});
      after = next_block(task, keys.end);
      const bool last = after == task.keys.end;
      upcoming_task_ = !job_.fetches_ahead ? nullptr : last ? next : &task;
      upcoming_key_ = last && next ? next->keys.begin : after;
      for (int h = 0; h < task.kv_heads; ++h) attend(heads_[h], keys);
    }
    for (int h = 0; h < task.kv_heads; ++h) close(heads_[h]);
  }

 private:
  static_assert(kStreamLength == kKeysPerWord);
  // Fetching this many runs of rows in turns keeps more requests in flight than one run does.
  static constexpr int kFetchRuns = 4;

  // One KV head's share of the task, and its running state.
  struct Head {
    ForwardTask task;
    Real *queries, *outputs;
    Real maxima[kMaxDecodeRows];
    Vec sums[kMaxDecodeRows];
    RangeOutline ranges;
    Sight sight;
  };

  static bool streams_in_place(const fmha_tensor& t) {
    return t.stride[3] == 1 && t.shape[3] >= kLanes;
  }

  // The start of the first block from `first` on that a head may see, or else the end of the keys.
  FMHA_INLINE int64_t next_block(const ForwardTask& task, int64_t first) const {
    if (!skips_) return first;
    int64_t key = task.keys.end;
    for (int h = 0; h < task.kv_heads; ++h) key = heads_[h].sight.first_of({first, key});
    return key == task.keys.end ? key : key - (key - first) % kStreamLength;
  }

  void open(const ForwardTask& task, int number) {
    Head& head = heads_[number];
    head.task = task;
    head.task.kv_head += number;
    head.task.partial += number * task.partial_pitch;
    head.queries = queries_ + number * task.rows * depth_;
    head.outputs = outputs_ + number * task.rows * channels_;
    const RowAddresses q = query_rows(job_.a.q, job_, head.task);
    for (int r = 0; r < task.rows; ++r) {
      read_row(format_of(job_.a.q), q[rows_[r]], head.queries + r * depth_);
      if (has_scales(job_.a.q_scale)) {
        scale_vectors(head.queries + r * depth_, depth_ / kLanes, kLanes,
                      splat(query_scale(job_, head.task, rows_[r])));
      }
      if (streams_in_place(job_.a.k))
        overlap_last_vector(head.queries + r * depth_, int(job_.a.k.shape[3]));
      head.maxima[r] = kNoMaximum;
      head.sums[r] = Vec{};
    }
    if (present(job_.a.key_ranges)) head.ranges.survey(job_, head.task, rows_, task.rows);
    if (skips_) head.sight = Sight(job_, head.task, rows_, &head.ranges);
    std::memset(head.outputs, 0, task.rows * channels_ * sizeof(Real));
  }

  void close(Head& head) {
    const Results results(job_, head.task, softmax_);
    for (int r = 0; r < head.task.rows; ++r) {
      const Real factor =
          results.close(r, rows_[r], head.maxima[r], lane_sums<1>(head.sums + r)[0]);
      Real* const outputs = head.outputs + r * channels_;
      if (streams_in_place(job_.a.v)) close_up_last_vector(outputs, results.format.count);
      write_row(results.format, results.values(r, rows_[r]), outputs, factor);
    }
  }

  void attend(Head& head, KeyRange keys) {
    const ForwardTask& task = head.task;
    const bool reads_ranges = present(job_.a.key_ranges) && !head.ranges.shows_all(keys);
    if (reads_ranges && is_empty(head.ranges.trim(keys))) return;
    uint64_t bits[kMaxDecodeRows], seen = 0;
    survey_windows(job_.a, task, rows_, task.rows, keys, keys.begin, bits);
    if (present(job_.a.mask)) apply_mask(job_, task, rows_, task.rows, keys, keys.begin, bits);
    if (reads_ranges) apply_ranges(job_, task, rows_, task.rows, head.ranges, keys.begin, bits);
    if (scoring_.biased) read_biases(task, keys, bits);
    for (int r = 0; r < task.rows; ++r) seen |= bits[r];
    if (!seen) return;
    keys.end = keys.begin + kKeysPerWord - __builtin_clzll(seen);
    for_row_tiles(stream_of(job_.a.k, head, keys), task.rows,
                  [&]<class Element, int rows>(Stream stream, int r) {
                    dot_keys<Element, rows>(stream, head.queries + r * depth_,
                                            scores_ + r * kStreamLength);
                  });
    // Their fetches go out while the softmax leaves the memory idle.
    if (has_scales(job_.a.k_scale)) read_scales(job_.a.k_scale, head, keys, key_scales_);
    if (has_scales(job_.a.v_scale)) read_scales(job_.a.v_scale, head, keys, value_scales_);
    Real keep[kMaxDecodeRows];
    for (int r = 0; r < task.rows; ++r) keep[r] = weigh(head, r, keys, bits[r]);
    for_row_tiles(stream_of(job_.a.v, head, keys), task.rows,
                  [&]<class Element, int rows>(Stream stream, int r) {
                    add_values<Element, rows>(stream, scores_ + r * kStreamLength, keep + r,
                                              head.outputs + r * channels_);
                  });
  }

  void read_scales(const fmha_tensor& scales, const Head& head, KeyRange keys, Real* to) {
    read_key_scales(job_.a, scales, head.task, keys, to);
    const int number = int(&head - heads_);
    if (!upcoming_task_ || number >= upcoming_task_->kv_heads) return;
    Task task = *upcoming_task_;
    task.kv_head += number;
    fetch_key_scales(job_.a, scales, task,
                     overlap(task.keys, {upcoming_key_, upcoming_key_ + kStreamLength}));
  }

  void read_biases(const ForwardTask& task, KeyRange keys, uint64_t* bits) {
    const fmha_tensor& bias = job_.a.bias;
    const RowAddresses rows = pair_rows(bias, job_, task, keys.begin);
    const int count = int(keys.end - keys.begin);
    for (int r = 0; r < task.rows; ++r) {
      read_any_row({bias.dtype, count, bias.stride[3]}, rows[rows_[r]],
                   biases_ + r * kStreamLength);
      bits[r] &= ~bits_equal_to(-kInfinity, biases_ + r * kStreamLength, count);
    }
  }

  Stream stream_of(const fmha_tensor& t, const Head& head, KeyRange keys) {
    const RowFormat format = format_of(t);
    const int count = int(keys.end - keys.begin), tiled = int(round_up(count, kMostStreamTileKeys));
    locate_keys(job_.a, t, head.task, keys, addresses_);
    for (int j = count; j < tiled; ++j) addresses_[j] = addresses_[count - 1];
    const bool fetches = upcoming_task_ && locate_upcoming(t, int(&head - heads_), tiled);
    Stream stream{format.dtype,
                  addresses_,
                  count,
                  format.count,
                  fetches ? upcoming_ : addresses_,
                  fetches ? bytes_to_fetch(format) : 0};
    if (streams_in_place(t)) return stream;
    stream.channels = format.padded();
    for (int j = 0; j < tiled; ++j) {
      Real* staged = staging_ + j * stream.channels;
      fetch(stream.upcoming[j], stream.upcoming_bytes);
      read_row(format, addresses_[j], staged);
      addresses_[j] = reinterpret_cast<const char*>(staged);
    }
    stream.dtype = kRealDtype;
    stream.upcoming_bytes = 0;
    return stream;
  }

  // Lists `count` rows of the next block. Each head fetches all the heads of a few of its keys, so
  // that memory is read in long runs. False if this head has none to fetch.
  bool locate_upcoming(const fmha_tensor& t, int number, int count) {
    const ForwardTask& task = *upcoming_task_;
    const int heads = task.kv_heads, share = (kStreamLength + heads - 1) / heads;
    const int64_t begin = upcoming_key_ + number * share;
    const int64_t head_pitch = t.stride[1] * element_size(t.dtype);
    const char* in_order[kStreamLength + kMaxDecodeHeads];
    int listed = 0;
    for_key_runs(job_.a, t, task, overlap(task.keys, {begin, begin + share}),
                 [&](const char* row, int64_t pitch, int64_t keys) FMHA_INLINE_LAMBDA {
                   const char** const list = in_order + listed;
                   listed += int(keys) * heads;
                   if (heads == 1) return list_addresses(row, pitch, keys, list);
                   for (int j = 0; j < keys; ++j)
                     list_addresses(row + j * pitch, head_pitch, heads, list + j * heads);
                 });
    if (listed == 0) return false;
    const int run = int(ceil_div(count, kFetchRuns));
    for (int j = listed; j < run * kFetchRuns; ++j) in_order[j] = in_order[listed - 1];
    if (count == kStreamLength) {
      interleave_runs(in_order, kStreamLength / kFetchRuns);  // a constant makes it a few shuffles
    } else {
      interleave_runs(in_order, run);
    }
    return true;
  }

  FMHA_INLINE void interleave_runs(const char* const* rows, int run) {
#pragma omp simd
    for (int j = 0; j < run; ++j) {
      FMHA_UNROLL for (int i = 0; i < kFetchRuns; ++i) upcoming_[j * kFetchRuns + i] =
          rows[i * run + j];
    }
  }

  // Turns one row's dot products into weights, and returns the factor for its accumulator.
  // Scaling those is less work than scaling k and v.
  FMHA_INLINE Real weigh(Head& head, int r, KeyRange keys, uint64_t bits) {
    Real* const scores = scores_ + r * kStreamLength;
    const int count = int(keys.end - keys.begin);
    const Vec slope = splat(scoring_.sloped ? slope_of(job_, head.task, rows_[r]) : 0);
    const Words distance = Word(nearest_key(head.task, rows_[r]) - keys.begin) - lane_numbers();
    const bool scales_keys = has_scales(job_.a.k_scale), scales_values = has_scales(job_.a.v_scale);
    const Vec earlier = splat(head.maxima[r]);
    Vec maximum = earlier;
    for (int j = 0; j < count; j += kLanes) {
      Vec score = load(scores + j);
      if (scales_keys) score *= load(key_scales_ + j);
      if (scoring_.adjusts) {
        const Vec bias = scoring_.biased ? load(biases_ + r * kStreamLength + j) : Vec{};
        score = scoring_.adjust(score, bias, slope, distance - j);
      }
      if (~bits) score = hide_unless(score, Words{} + Word(bits >> j), 1 << lane_numbers());
      store(scores + j, score);
      maximum = max(score, maximum);
    }
    Vec keep = splat(1);
    if (bits_of(maximum > earlier)) {
      maximum = largest_lane(maximum);
      keep = softmax_.weight(earlier, maximum);
    } else {  // as in most blocks of a long row
      maximum = earlier;
    }
    Vec sum{};
    const auto exponentiate = [&]<int vectors>(int first) FMHA_INLINE_LAMBDA {
      Vec weights[vectors];
      FMHA_UNROLL for (int v = 0; v < vectors; ++v) {
        weights[v] = softmax_.exponent(load(scores + first + v * kLanes), maximum);
      }
      exp2(weights);
      FMHA_UNROLL for (int v = 0; v < vectors; ++v) {
        const int j = first + v * kLanes;
        store(scores + j, scales_values ? weights[v] * load(value_scales_ + j) : weights[v]);
        sum += weights[v];
      }
    };
    int j = 0;
    for (; j + 4 * kLanes <= count; j += 4 * kLanes) exponentiate.template operator()<4>(j);
    for (; j < count; j += kLanes) exponentiate.template operator()<1>(j);
    head.sums[r] = fma(head.sums[r], keep, sum);
    head.maxima[r] = maximum[0];
    return keep[0];
  }

  const ForwardJob& job_;
  const Scoring scoring_;
  const Softmax softmax_;
  const bool skips_;
  const int depth_, channels_;
  Head* const heads_;
  Real *const queries_, *const outputs_, *const scores_, *const biases_, *const staging_;
  Real key_scales_[kStreamLength] = {}, value_scales_[kStreamLength] = {};
  Row rows_[kMaxDecodeRows];
  const ForwardTask* upcoming_task_ = nullptr;
  int64_t upcoming_key_ = 0;
  const char *addresses_[kStreamLength], *upcoming_[kStreamLength];
};

}  // namespace fmha::cpu::FMHA_VARIANT
