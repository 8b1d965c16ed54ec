// A random attention problem with NaN in all its padding, and its rows in float64.
#pragma once

#include "array.hpp"
#include "fmha/dropout.hpp"
#include "fmha/lengths.hpp"
#include "fmha/plugin.h"

class AttentionProblem {
 public:
  fmha_problem problem{};

 protected:
  struct Place {
    int64_t batch, position;
  };
  struct Sequence {
    std::vector<Place> queries, keys;
  };

  // Of a key that a row sees.
  struct Score {
    int64_t key;
    double value;  // less the row's base
    double cap_derivative, dropout_factor;
  };

  struct Answer {
    std::vector<Score> scores;
    std::vector<double> values;
    double lse = -INFINITY, largest_score = 0;
    double base = 0;   // in every score, and left out of the largest
    double terms = 0;  // the L2 norm of all that is summed: the output's size, but for cancelling
  };

  AttentionProblem(Dice& dice, const fmha_kernel& kernel, bool is_backward) {
    fmha_attention& a = problem.attention;
    const fmha_dtype any_fp8 = dice.pick({FMHA_E4M3FN, FMHA_E4M3FNUZ, FMHA_E5M2});
    const fmha_dtype dtype = fmha::is_fp8(kernel.dtype) ? any_fp8 : kernel.dtype;
    const bool is_narrow = kernel.features & FMHA_NARROW_KV && dice.one_in(4);
    const fmha_dtype kv_dtype = is_narrow ? dice.pick({FMHA_INT8, any_fp8}) : dtype;
    // Long problems have their heads cut among threads, and are thin so as to stay quick.
    const bool is_long = is_backward && dice.one_in(3);
    const bool few_rows = dice.one_in(is_backward ? 5 : 2), packed = dice.one_in(3);
    const bool paged = !is_backward && dice.one_in(4);
    const int64_t count = dice.between(1, is_long ? 2 : 3),
                  kv_heads = is_long ? 1 : dice.between(1, 3);
    const int64_t heads = kv_heads * dice.pick({1, 1, 2, 3});
    const int64_t depth = is_long ? dice.pick({7, 16}) : dice.pick({1, 7, 16, 32, 40, 64, 72});
    const int64_t channels = dice.pick<int64_t>({depth, depth, 5, is_long ? 20 : 80});
    const int64_t most_queries = is_long ? dice.pick({90, 300, 600, 1200}) + dice.between(0, 99)
                                         : dice.between(1, few_rows ? 6 : 100);
    const int64_t most_keys =
        is_long ? 200000 / most_queries : dice.between(1, few_rows && dice.one_in(3) ? 1300 : 300);
    const bool ragged = paged || dice.one_in(2);
    const int64_t page_size = dice.pick({1, 5, 16, 64}),
                  pages = fmha::ceil_div(most_keys, page_size);

    int64_t q_end = packed ? dice.between(0, 3) : 0, k_end = q_end;
    if (packed) q_starts_ = Array(dice, FMHA_INT32, {count + 1, 1, 1, 1});
    if (packed && !paged) k_starts_ = Array(dice, FMHA_INT32, {count + 1, 1, 1, 1});
    for (int64_t s = 0; s <= count; ++s) {
      if (q_starts_) q_starts_.set({s}, double(q_end));
      if (k_starts_) k_starts_.set({s}, double(k_end));
      if (s == count) break;
      const int64_t q_slot = packed ? dice.between(0, most_queries) : most_queries;
      const int64_t k_slot = k_starts_ ? dice.between(0, most_keys) : most_keys;
      Sequence& sequence = sequences_.emplace_back();
      for (int64_t i = 0, n = ragged ? dice.between(0, q_slot) : q_slot; i < n; ++i) {
        sequence.queries.push_back(packed ? Place{0, q_end + i} : Place{s, i});
      }
      for (int64_t j = 0, n = ragged ? dice.between(0, k_slot) : k_slot; j < n; ++j) {
        sequence.keys.push_back(paged    ? Place{j / page_size * count + s, j % page_size}
                                : packed ? Place{0, k_end + j}
                                         : Place{s, j});
      }
      q_end += q_slot;
      k_end += k_slot;
    }
    if (ragged) {
      q_lengths_ = Array(dice, FMHA_INT32, {count, 1, 1, 1});
      k_lengths_ = Array(dice, FMHA_INT32, {count, 1, 1, 1});
      q_lengths_.fill([&](Index at) { return double(sequences_[at[0]].queries.size()); });
      k_lengths_.fill([&](Index at) { return double(sequences_[at[0]].keys.size()); });
    }
    if (paged) {
      pages_ = Array(dice, FMHA_INT32, {count, pages, 1, 1});
      pages_.fill([&](Index at) { return double(at[1] * count + at[0]); });
    }

    const Place q_size = packed ? Place{1, q_end + 2} : Place{count, most_queries};
    const Place k_size = paged    ? Place{count * pages, page_size}
                         : packed ? Place{1, k_end + 2}
                                  : Place{count, most_keys};
    const auto input = [&](Place size, int64_t height, int64_t width, double spread, auto places) {
      Array array(dice, places == &Sequence::keys ? kv_dtype : dtype,
                  {size.batch, height, size.position, width});
      for (const Sequence& sequence : sequences_) {
        for (const Place place : sequence.*places) {
          for_each_index({1, height, 1, width}, [&](Index at) {
            array.set({place.batch, at[1], place.position, at[3]}, spread * dice.real());
          });
        }
      }
      return array;
    };
    q_ = input(q_size, heads, depth, 3, &Sequence::queries);
    k_ = input(k_size, kv_heads, depth, 2, &Sequence::keys);
    v_ = input(k_size, kv_heads, channels, 1, &Sequence::keys);
    q_rows_ = q_.rows(), k_rows_ = k_.rows(), v_rows_ = v_.rows();
    out_ =
        Array(dice, fmha::usual_out_dtype(dtype), {q_size.batch, heads, q_size.position, channels});
    if (is_backward || dice.one_in(2)) {
      lse_ = Array(dice, fmha::sum_dtype(dtype), {q_size.batch, heads, q_size.position, 1});
    }
    choose_options(dice, {count, heads, most_queries, most_keys});

    a.q = q_.tensor, a.k = k_.tensor, a.v = v_.tensor, a.out = out_.tensor, a.lse = lse_.tensor;
    a.q_eff_lens = q_lengths_.tensor, a.kv_eff_lens = k_lengths_.tensor;
    a.seqstart_q = q_starts_.tensor, a.seqstart_k = k_starts_.tensor, a.page_table = pages_.tensor;
    a.sequences = count, a.max_q_len = most_queries, a.max_kv_len = most_keys;
  }

  // Calls action(sequence, head, row, its index in q) for every row that is not padding.
  template <class Action>
  void for_each_row(Action action) const {
    for (int64_t s = 0; s < std::ssize(sequences_); ++s) {
      for_each_index({q_.shape()[1], std::ssize(sequences_[s].queries), 1, 1}, [&](Index at) {
        const Place place = sequences_[s].queries[at[1]];
        action(s, at[0], at[1], Index{place.batch, at[0], place.position, 0});
      });
    }
  }

  Index key_index(int64_t s, int64_t head, int64_t j) const {
    const Place place = sequences_[s].keys[j];
    return {place.batch, head / (q_.shape()[1] / k_.shape()[1]), place.position, 0};
  }

  // The scores are small enough to need no running maximum.
  Answer attend(int64_t s, int64_t head, int64_t i) const {
    const fmha_attention& a = problem.attention;
    const auto& [queries, keys] = sequences_[s];
    const fmha::Dropout dropout = fmha::dropout_of(problem);
    const double* const query = q_rows_[{queries[i].batch, head, queries[i].position}];
    Answer right{{}, std::vector<double>(v_.shape()[3])};
    const int64_t p = i + (offsets_     ? int64_t(offsets_[{s}])
                           : a.top_left ? a.offset
                                        : std::ssize(keys) - std::ssize(queries));
    // Scores are taken against ALiBi's term for the nearest key, which may be huge.
    const int64_t nearest = fmha::clamp_to(p, 0, std::ssize(keys) - 1);
    const double base = right.base =
        slopes_ ? -slopes_[{s, head}] * double(std::abs(p - nearest)) : 0;
    double total = 0;
    for (int64_t j = 0; j < std::ssize(keys); ++j) {
      if (j < p - a.window_left || j > p + a.window_right) continue;
      if (mask_ && mask_[{s, head, i / a.mask_block.rows, j / a.mask_block.keys}] <= 0) continue;
      if (ranges_ && !is_in_ranges(s, head, i, j)) continue;
      const Index at = key_index(s, head, j);
      const double *const key = k_rows_[at], *const value = v_rows_[at];
      double score = 0, size = 0, cap_derivative = 1, factor = 1;
      for (int64_t d = 0; d < a.q.shape[3]; ++d) {
        score += a.scale * query[d] * key[d];
        size = std::max(size, std::abs(score));
      }
      if (a.softcap > 0) {
        score = a.softcap * std::tanh(score / a.softcap);
        cap_derivative -= score * score / (a.softcap * a.softcap);
      }
      if (bias_) score += bias_[{s, head, i, j}];
      if (slopes_) score -= slopes_[{s, head}] * double(std::abs(nearest - j));
      if (score == -INFINITY) continue;
      right.largest_score = std::max({right.largest_score, size, std::abs(score)});
      if (dropout.is_on())
        factor = dropout.keeps(dropout.stream(s, head), i, j) * dropout.scale<double>();
      right.scores.push_back({j, score, cap_derivative, factor});
      const double weight = std::exp(score);
      total += weight;
      for (int64_t d = 0; d < std::ssize(right.values); ++d) {
        const double term = weight * factor * value[d];
        right.values[d] += term;
        right.terms += term * term;
      }
    }
    const double sink = sinks_ ? sinks_[{head}] : -INFINITY;
    right.lse = sink;
    if (total == 0) return right;
    const double of_keys = base + std::log(total);
    right.lse = std::max(of_keys, sink) + std::log1p(std::exp(-std::abs(of_keys - sink)));
    total += std::exp(sink - base);
    for (double& value : right.values) value /= total;
    right.terms = std::sqrt(right.terms) / total;
    return right;
  }

  // The relative error that sums in the kernel's precision may give a row's probabilities.
  double error_of_sums(const Answer& row) const {
    return sum_epsilon() * (4 + 4 * row.largest_score + std::sqrt(problem.attention.max_kv_len));
  }
  double sum_epsilon() const { return epsilon_of(fmha::sum_dtype(q_.tensor.dtype)); }

  std::vector<Sequence> sequences_;
  Array q_, k_, v_, out_, lse_, bias_, sinks_;
  Rows<double> q_rows_, k_rows_, v_rows_;

 private:
  bool is_in_ranges(int64_t s, int64_t head, int64_t i, int64_t j) const {
    for (int64_t r = 0; r < ranges_.shape()[3]; r += 2) {
      if (ranges_[{s, head, i, r}] <= j && j < ranges_[{s, head, i, r + 1}]) return true;
    }
    return false;
  }

  void choose_options(Dice& dice, Index pairs) {
    fmha_attention& a = problem.attention;
    const auto any_float = [&] {
      return dice.pick({FMHA_FLOAT16, FMHA_BFLOAT16, FMHA_FLOAT32, FMHA_FLOAT64});
    };
    const auto broadcast = [&] {
      Index shape = pairs;
      for (int64_t& size : shape) size = dice.one_in(4) ? 1 : size;
      return shape;
    };
    const auto hidden = [&, block = dice.between(1, 100)](Index at) {
      return (at[2] / block + at[3] / block) % 3 == 1 || dice.one_in(8);
    };
    a.value_scale = 1;
    a.scale = dice.pick({1.0, 1.0, 1.0, 8.0, -1.0, 0.0}) / std::sqrt(double(q_.shape()[3]));
    a.softcap = dice.pick({0.0, 0.0, 0.0, 1.5, 30.0});
    a.top_left = dice.one_in(3);
    if (dice.one_in(2)) choose_offsets(dice, pairs);
    a.window_left = dice.one_in(3) ? dice.between(0, 150) : FMHA_UNBOUNDED;
    a.window_right = dice.pick<int64_t>({0, FMHA_UNBOUNDED, dice.between(0, 150)});
    a.mask_block = fmha::kOnePair;
    if (dice.one_in(3)) {
      Index shape = broadcast();
      if (dice.one_in(2)) a.mask_block = {dice.pick({1, 3, 16, 100}), dice.pick({1, 5, 64, 100})};
      shape[2] = fmha::ceil_div(shape[2], a.mask_block.rows);
      shape[3] = fmha::ceil_div(shape[3], a.mask_block.keys);
      mask_ = Array(dice, dice.pick({FMHA_BOOL, FMHA_BOOL, FMHA_INT16, FMHA_INT64}), shape);
      mask_.fill([&](Index at) { return !hidden(at); });
    }
    if (dice.one_in(4)) {
      Index shape = broadcast();
      shape[3] = 2 * dice.between(1, 3);
      ranges_ = Array(dice, FMHA_INT32, shape);
      ranges_.fill([&, run = dice.between(1, 100)](Index at) {
        return double((at[2] / run * 7 + at[3] / 2 * 5) % 9 - 2 + 3 * (at[3] % 2)) * pairs[3] / 8;
      });
      a.key_ranges = ranges_.tensor;
    }
    if (dice.one_in(4)) {
      bias_ = Array(dice, any_float(), broadcast());
      bias_.fill([&](Index at) { return hidden(at) ? -INFINITY : 2 * dice.real(); });
    }
    if (dice.one_in(5)) {
      slopes_ = Array(dice, any_float(), {pairs[0], pairs[1], 1, 1});
      slopes_.fill([&](Index) { return float(0.05 * std::abs(dice.real())); });
    }
    if (dice.one_in(5)) {
      sinks_ = Array(dice, any_float(), {pairs[1], 1, 1, 1});
      sinks_.fill([&](Index) { return 5 * dice.real(); });
    }
    if (dice.one_in(3)) {
      problem.features |= FMHA_DROPOUT;
      problem.origin.heads = pairs[1];
      a.dropout_threshold = dice.pick({1, 128, 230, 230, 255});
      // Or a row might keep only weights below 2^-116, which count as 0.
      if (a.dropout_threshold == 1) a.scale = std::min(a.scale, 1.0);
      a.dropout_seed = dice.between(0, INT64_MAX - 1);
      a.dropout_offset = (int64_t{1} << 32) - dice.between(0, 200);  // so that it carries
    }
    a.mask = mask_.tensor, a.bias = bias_.tensor;
    a.alibi_slopes = slopes_.tensor, a.sinks = sinks_.tensor;
  }

  // Across the keys, just outside them, or as far away as is allowed.
  void choose_offsets(Dice& dice, Index pairs) {
    fmha_attention& a = problem.attention;
    const int64_t least = fmha::least_q_offset(pairs[3]),
                  greatest = fmha::greatest_q_offset(pairs[2]);
    const auto offset = [&] {
      if (dice.one_in(4)) return dice.pick({least, greatest, least / 4096, greatest / 4096});
      return dice.one_in(4) ? dice.between(-pairs[2] - 100, pairs[3] + 100)
                            : dice.between(-pairs[2] / 2, pairs[3]);
    };
    if (a.top_left) {
      a.offset = offset();
    } else {
      offsets_ = Array(dice, FMHA_INT32, {pairs[0], 1, 1, 1});
      offsets_.fill([&](Index) { return double(offset()); });
      a.q_offset = offsets_.tensor;
    }
  }

  Array mask_, ranges_, slopes_, q_starts_, k_starts_, q_lengths_, k_lengths_, pages_, offsets_;
};
