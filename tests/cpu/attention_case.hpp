// A random attention problem with NaN in all its padding, and its float64 answer.
#pragma once

#include <numeric>

#include "array.hpp"
#include "fmha/lengths.hpp"

class AttentionCase {
 public:
  fmha_problem problem{};
  Array out, lse;

  AttentionCase(Dice& dice, fmha_dtype dtype) {
    fmha_attention& a = problem.attention;
    const bool few_rows = dice.one_in(2), packed = dice.one_in(3), paged = dice.one_in(4);
    const int64_t count = dice.between(1, 3), kv_heads = dice.between(1, 3);
    const int64_t heads = kv_heads * dice.pick({1, 1, 2, 3});
    const int64_t depth = dice.pick({1, 7, 16, 32, 40, 64, 72});
    const int64_t channels = dice.pick<int64_t>({depth, depth, 5, 80});
    const int64_t most_queries = dice.between(1, few_rows ? 6 : 100);
    const int64_t most_keys = dice.between(1, few_rows && dice.one_in(3) ? 1300 : 300);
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
      Array array(dice, dtype, {size.batch, height, size.position, width});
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
    out = Array(dice, dtype, {q_size.batch, heads, q_size.position, channels});
    if (dice.one_in(2)) {
      lse = Array(dice, dtype == FMHA_FLOAT64 ? dtype : FMHA_FLOAT32,
                  {q_size.batch, heads, q_size.position, 1});
    }
    choose_options(dice, {count, heads, most_queries, most_keys});

    a.q = q_.tensor, a.k = k_.tensor, a.v = v_.tensor, a.out = out.tensor, a.lse = lse.tensor;
    a.q_eff_lens = q_lengths_.tensor, a.kv_eff_lens = k_lengths_.tensor;
    a.seqstart_q = q_starts_.tensor, a.seqstart_k = k_starts_.tensor, a.page_table = pages_.tensor;
    a.sequences = count, a.max_q_len = most_queries, a.max_kv_len = most_keys;
  }

  std::vector<Array*> results() { return {&out, &lse}; }

  // The largest error as a share of what is allowed, with the output taken `factor` times. A row's
  // L2 error may be about twice what plain attention's roundings are expected to give it.
  double error(double factor = 1) const {
    double worst = 0;
    const auto compare = [&](double error, double allowed) {
      worst = std::max(worst, share_of(error, allowed));
    };
    const double epsilon = epsilon_of(out.tensor.dtype);
    const double sum_epsilon = std::min(epsilon, epsilon_of(FMHA_FLOAT32));
    const double subnormal = out.tensor.dtype == FMHA_FLOAT16 ? 0x1p-24 : 0x1p-126;
    const Index shape = out.shape();
    for_each_index({shape[0], shape[1], shape[2], 1}, [&](Index at) {
      const Answer right = answer(at[1], {at[0], at[2]});
      const double of_sums =
          sum_epsilon * (4 + 4 * right.largest_score + std::sqrt(problem.attention.max_kv_len));
      if (lse && lse[at] != right.lse)
        compare(std::abs(lse[at] - right.lse),
                epsilon / 2 + of_sums + sum_epsilon * std::abs(right.base));
      double error = 0, size = 0;
      for (at[3] = 0; at[3] < shape[3]; ++at[3]) {
        error = std::hypot(error, factor * out[at] - right.values[at[3]]);
        size = std::hypot(size, right.values[at[3]]);
      }
      const double flushed = size > 0 ? subnormal * std::sqrt(double(shape[3])) : 0;
      compare(error, (epsilon + of_sums) * std::hypot(size, right.terms) + flushed);
    });
    return worst;
  }

 private:
  struct Place {
    int64_t batch, position;
    bool operator==(const Place&) const = default;
  };
  struct Sequence {
    std::vector<Place> queries, keys;
  };
  struct Answer {
    std::vector<double> values;
    double lse = -INFINITY, largest_score = 0;
    double base = 0;   // in every score, and left out of the largest
    double terms = 0;  // the L2 norm of all that is summed: the output's size, but for cancelling
  };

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
    a.scale = dice.pick({1.0, 1.0, 1.0, 8.0, -1.0, 0.0}) / std::sqrt(double(q_.shape()[3]));
    a.softcap = dice.pick({0.0, 0.0, 0.0, 1.5, 30.0});
    a.top_left = dice.one_in(3);
    if (dice.one_in(2)) choose_offsets(dice, pairs);
    a.window_left = dice.one_in(3) ? dice.between(0, 150) : FMHA_UNBOUNDED;
    a.window_right = dice.pick<int64_t>({0, FMHA_UNBOUNDED, dice.between(0, 150)});
    if (dice.one_in(4)) {
      mask_ = Array(dice, dice.pick({FMHA_BOOL, FMHA_BOOL, FMHA_INT16, FMHA_INT64}), broadcast());
      mask_.fill([&](Index at) { return !hidden(at); });
    }
    if (dice.one_in(4)) {
      bias_ = Array(dice, any_float(), broadcast());
      bias_.fill([&](Index at) { return hidden(at) ? -INFINITY : 2 * dice.real(); });
    }
    if (dice.one_in(5)) {
      slopes_ = Array(dice, any_float(), {pairs[0], pairs[1], 1, 1});
      slopes_.fill([&](Index) { return 0.05 * std::abs(dice.real()); });
    }
    if (dice.one_in(5)) {
      sinks_ = Array(dice, any_float(), {pairs[1], 1, 1, 1});
      sinks_.fill([&](Index) { return 5 * dice.real(); });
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

  Answer answer(int64_t head, Place query) const {
    Answer right{std::vector<double>(out.shape()[3])};
    for (int64_t s = 0; s < std::ssize(sequences_); ++s) {
      const auto& queries = sequences_[s].queries;
      const auto found = std::ranges::find(queries, query);
      if (found != queries.end()) attend(s, head, found - queries.begin(), right);
    }
    return right;
  }

  // The scores are small enough to need no running maximum.
  void attend(int64_t s, int64_t head, int64_t i, Answer& right) const {
    const fmha_attention& a = problem.attention;
    const auto& [queries, keys] = sequences_[s];
    const int64_t kv_head = head / (q_.shape()[1] / k_.shape()[1]);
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
      if (mask_ && mask_[{s, head, i, j}] <= 0) continue;
      double score = 0, size = 0;
      for (int64_t d = 0; d < q_.shape()[3]; ++d) {
        const double term = a.scale * q_[{queries[i].batch, head, queries[i].position, d}] *
                            k_[{keys[j].batch, kv_head, keys[j].position, d}];
        score += term;
        size = std::max(size, std::abs(score));
      }
      if (a.softcap > 0) score = a.softcap * std::tanh(score / a.softcap);
      if (bias_) score += bias_[{s, head, i, j}];
      if (slopes_) score -= slopes_[{s, head}] * double(std::abs(nearest - j));
      if (score == -INFINITY) continue;
      right.largest_score = std::max({right.largest_score, size, std::abs(score)});
      const double weight = std::exp(score);
      total += weight;
      for (int64_t d = 0; d < std::ssize(right.values); ++d) {
        const double term = weight * v_[{keys[j].batch, kv_head, keys[j].position, d}];
        right.values[d] += term;
        right.terms += term * term;
      }
    }
    const double sink = sinks_ ? sinks_[{head}] : -INFINITY;
    right.lse = sink;
    if (total == 0) return;
    const double of_keys = base + std::log(total);
    right.lse = std::max(of_keys, sink) + std::log1p(std::exp(-std::abs(of_keys - sink)));
    total += std::exp(sink - base);
    for (double& value : right.values) value /= total;
    right.terms = std::sqrt(right.terms) / total;
  }

  std::vector<Sequence> sequences_;
  Array q_, k_, v_, mask_, bias_, slopes_, sinks_;
  Array q_starts_, k_starts_, q_lengths_, k_lengths_, pages_, offsets_;
};
