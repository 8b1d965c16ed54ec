#include "loops.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "fmha/dropout.hpp"
#include "fmha/half.hpp"
#include "fmha/lengths.hpp"
#include "fmha/ops/append.hpp"
#include "fmha/ops/merge.hpp"

namespace fake {
namespace {

using namespace fmha;

void store(const fmha_tensor& t, int64_t offset, double value) {
  if (t.dtype == FMHA_FLOAT16) static_cast<uint16_t*>(t.data)[offset] = narrow_to_float16(value);
  if (t.dtype == FMHA_BFLOAT16) static_cast<uint16_t*>(t.data)[offset] = narrow_to_bfloat16(value);
  if (t.dtype == FMHA_FLOAT32) static_cast<float*>(t.data)[offset] = value;
  if (t.dtype == FMHA_FLOAT64) static_cast<double*>(t.data)[offset] = value;
}

// Stores `next()` in each element, in order.
template <class Next>
void fill(const fmha_tensor& t, Next next) {
  for (int64_t b = 0; b < t.shape[0]; ++b)
    for (int64_t h = 0; h < t.shape[1]; ++h)
      for (int64_t i = 0; i < t.shape[2]; ++i)
        for (int64_t c = 0; c < t.shape[3]; ++c) store(t, offset_of(t, b, h, i, c), next());
}

// A token of one head.
struct Place {
  int64_t batch, head, token;

  double of(const fmha_tensor& t, int64_t channel = 0) const {
    const int64_t offset = offset_of(t, batch, head, token, channel);
    return t.dtype == FMHA_INT8 ? static_cast<const int8_t*>(t.data)[offset]
                                : load_float(t, offset);
  }
  double scale_in(const fmha_tensor& scales) const { return present(scales) ? of(scales) : 1; }
};

double dot(const fmha_tensor& a, Place in_a, const fmha_tensor& b, Place in_b) {
  double sum = 0;
  for (int64_t c = 0; c < a.shape[3]; ++c) sum += in_a.of(a, c) * in_b.of(b, c);
  return sum;
}

// Row i of head h of sequence s.
struct Row {
  const fmha_problem& problem;
  int64_t s, h, i;
  const fmha_attention& a = problem.attention;
  const Span rows = query_span(a, s), keys = key_span(a, s);
  const Place place{rows.batch, h, rows.start + i};
  const int64_t p = i + diagonal_of(a, s, rows.length, keys.length);
  const KeyRange seen = keys_in_window(a, p, p, keys.length);

  Place key(int64_t j) const {
    const int64_t kv_head = h / (a.q.shape[1] / a.k.shape[1]), page_size = a.k.shape[2];
    if (present(a.page_table)) return {page_of(a, s, j / page_size), kv_head, j % page_size};
    return {keys.batch, kv_head, keys.start + j};
  }

  double capped(int64_t j) const {
    const double x = dot(a.q, place, a.k, key(j)) * key(j).scale_in(a.k_scale) * a.scale;
    return a.softcap ? a.softcap * tanh(x / a.softcap) : x;
  }

  // Or minus infinity.
  double score(int64_t j) const {
    double x = capped(j);
    if (present(a.bias)) x += load_float(a.bias, offset_of(a.bias, s, h, i, j));
    if (present(a.alibi_slopes))
      x -= load_float(a.alibi_slopes, offset_of(a.alibi_slopes, s, h)) * std::abs(p - j);
    const int64_t entry = offset_of(a.mask, s, h, i / a.mask_block.rows, j / a.mask_block.keys);
    const bool hidden = present(a.mask) && !static_cast<const char*>(a.mask.data)[entry];
    return hidden || !is_in_ranges(j) ? -INFINITY : x;
  }

  bool is_in_ranges(int64_t j) const {
    for (int r = 0; r < range_count(a); ++r) {
      const KeyRange range = key_range_of(a, s, h, i, r, keys.length);
      if (range.begin <= j && j < range.end) return true;
    }
    return !present(a.key_ranges);
  }

  double value(int64_t j, int64_t channel) const {
    return key(j).of(a.v, channel) * key(j).scale_in(a.v_scale) * a.value_scale;
  }

  double sink() const {
    return present(a.sinks) ? load_float(a.sinks, offset_of(a.sinks, h)) : -INFINITY;
  }

  double dropout_factor(int64_t j) const {
    const Dropout dropout = dropout_of(problem).loaded();
    if (!dropout.is_on()) return 1;
    return dropout.keeps(dropout.stream(s, h), i, j) * dropout.scale<double>();
  }
};

template <class Visit>
void for_each_row(const fmha_problem& problem, const Visit& visit) {
  const fmha_attention& a = problem.attention;
  for (int64_t s = 0; s < a.sequences; ++s)
    for (int64_t h = 0; h < a.q.shape[1]; ++h)
      for (int64_t i = 0; i < query_span(a, s).length; ++i) visit(Row{problem, s, h, i});
}

// A row of values, averaged with the exponentials of their logits as weights.
class Average {
 public:
  explicit Average(int64_t channels) : values_(channels) {}

  template <class Values>
  void add(double logit, const Values& value_at) {
    if (logit == -INFINITY) return;
    lse_ = std::max(lse_, logit) + log1p(exp(-std::abs(lse_ - logit)));
    const double share = exp(logit - lse_);
    for (size_t c = 0; c < values_.size(); ++c) values_[c] += share * (value_at(c) - values_[c]);
  }

  void write(const fmha_tensor& out, const fmha_tensor& lse, int64_t b, int64_t h,
             int64_t i) const {
    for (size_t c = 0; c < values_.size(); ++c) store(out, offset_of(out, b, h, i, c), values_[c]);
    store(lse, offset_of(lse, b, h, i), lse_);
  }

 private:
  std::vector<double> values_;
  double lse_ = -INFINITY;
};

// A gradient, which is summed along its axes of one element. It need not be present.
class Sums {
 public:
  explicit Sums(const fmha_tensor& t)
      : t_(t), sums_(t.shape[0] * t.shape[1] * t.shape[2] * t.shape[3]) {}
  ~Sums() {
    fill(t_, [next = sums_.begin()]() mutable { return *next++; });
  }

  void add(Place place, int64_t last, double value) {
    if (!present(t_)) return;
    int64_t index = 0;
    const int64_t* size = t_.shape;
    for (const int64_t at : {place.batch, place.head, place.token, last}) {
      index = index * *size + (*size == 1 ? 0 : at);
      ++size;
    }
    sums_.at(index) += value;
  }

 private:
  const fmha_tensor& t_;
  std::vector<double> sums_;
};

void merge_row(const fmha_problem& problem, int64_t b, int64_t h, int64_t i) {
  const fmha_merge& m = problem.merge;
  Average row(m.out.shape[3]);
  for (int64_t index = 0; index < part_count(problem); ++index) {
    const MergePart part = part_of(problem, index);
    row.add(load_float(part.lse, offset_of(part.lse, b, h, i)),
            [&](int c) { return load_float(part.out, offset_of(part.out, b, h, i, c)); });
  }
  row.write(m.out, m.lse, b, h, i);
}

}  // namespace

void attend(const fmha_problem& problem) {
  const fmha_attention& a = problem.attention;
  fill(a.out, [] { return 0; });
  fill(a.lse, [] { return -INFINITY; });
  for_each_row(problem, [&](const Row& row) {
    Average average(a.v.shape[3]);
    average.add(row.sink(), [](int) { return 0; });
    for (int64_t j = row.seen.begin; j < row.seen.end; ++j) {
      const double factor = row.dropout_factor(j);
      average.add(row.score(j), [&](int c) { return factor * row.value(j, c); });
    }
    average.write(a.out, a.lse, row.place.batch, row.h, row.place.token);
  });
}

void differentiate(const fmha_problem& problem) {
  const fmha_attention_backward& b = problem.attention_backward;
  const fmha_attention& a = b.forward;
  Sums dq(b.dq), dk(b.dk), dv(b.dv), dbias(b.dbias), dsinks(b.dsinks);
  for_each_row(problem, [&](const Row& row) {
    const Place query = row.place;
    const double lse = query.of(a.lse);
    if (lse == -INFINITY) return;
    const auto share = [&](double logit) { return exp(std::min(logit - lse, 0.0)); };
    const double delta =
        dot(b.dout, query, a.out, query) - (present(b.dlse) ? query.of(b.dlse) : 0);
    dsinks.add({row.h, 0, 0}, 0, -share(row.sink()) * delta);
    for (int64_t j = row.seen.begin; j < row.seen.end; ++j) {
      const Place key = row.key(j);
      const double weight = share(row.score(j)), factor = row.dropout_factor(j);
      const double dscore = weight * (factor * dot(b.dout, query, a.v, key) - delta);
      const double slope = a.scale * (a.softcap ? 1 - pow(row.capped(j) / a.softcap, 2) : 1);
      dbias.add({row.s, row.h, row.i}, j, dscore);
      for (int64_t c = 0; c < a.q.shape[3]; ++c) {
        dq.add(query, c, dscore * slope * key.of(a.k, c));
        dk.add(key, c, dscore * slope * query.of(a.q, c));
      }
      for (int64_t c = 0; c < a.v.shape[3]; ++c) {
        dv.add(key, c, weight * factor * query.of(b.dout, c));
      }
    }
  });
}

void multiply(const fmha_problem& problem) {
  const fmha_matmul& m = problem.matmul;
  for (int64_t i = 0; i < m.out.shape[0]; ++i) {
    for (int64_t j = 0; j < m.out.shape[1]; ++j) {
      double sum = 0;
      for (int64_t k = 0; k < m.a.shape[1]; ++k) {
        sum += load_float(m.a, offset_of(m.a, i, k)) * load_float(m.b, offset_of(m.b, k, j));
      }
      store(m.out, offset_of(m.out, i, j), sum);
    }
  }
}

void merge(const fmha_problem& problem) {
  const int64_t* shape = problem.merge.out.shape;
  for (int64_t b = 0; b < shape[0]; ++b)
    for (int64_t h = 0; h < shape[1]; ++h)
      for (int64_t i = 0; i < shape[2]; ++i) merge_row(problem, b, h, i);
}

void append(const fmha_problem& problem) {
  const fmha_append& p = problem.append;
  for (int64_t batch = 0; batch < p.k.shape[0]; ++batch) {
    for (int64_t token = 0; token < p.k.shape[2]; ++token) {
      const auto copy = [&](const fmha_tensor& from, const fmha_tensor& to, int64_t b, int64_t t) {
        for (int64_t head = 0; head < from.shape[1]; ++head)
          for (int64_t c = 0; c < from.shape[3]; ++c)
            store(to, offset_of(to, b, head, t, c), Place{batch, head, token}.of(from, c));
      };
      const Destination to = destination_of(p, batch, token);
      copy(p.q, p.rotated, batch, token);
      if (!to.is_stored) continue;
      copy(p.k, p.k_cache, to.batch, to.token);
      copy(p.v, p.v_cache, to.batch, to.token);
    }
  }
}

}  // namespace fake
