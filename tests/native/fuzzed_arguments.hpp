// Turns a fuzzer's bytes into a call that is valid but for a few flaws, in exactly sized memory.
#pragma once

#include <fuzzer/FuzzedDataProvider.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>
#include <numeric>
#include <random>
#include <vector>

#include "call.hpp"
#include "fmha/eight_bit.hpp"
#include "fmha/half.hpp"
#include "ops/append/options.hpp"
#include "ops/attention_backward/options.hpp"
#include "ops/merge/options.hpp"

class FuzzedArguments {
 public:
  fmha::Arguments arguments;
  // Whether the scores stay small enough for different kernels to agree closely.
  bool is_tame = true;
  // Whether the first result is an average of values from -1 to 1.
  bool is_average = true;

  explicit FuzzedArguments(FuzzedDataProvider& data) : data_(data) {
    dtype_ = any_float();
    rarely(8)   ? make_matmul()
    : rarely(6) ? make_merge()
    : rarely(5) ? make_append()
                : make_attention();
  }

 private:
  using Shape = std::vector<int64_t>;

  int64_t between(int64_t low, int64_t high) { return data_.ConsumeIntegralInRange(low, high); }
  // Exhausted input reads as zeros, which give the plainest call.
  bool rarely(int odds) { return between(1, odds) == odds; }
  int64_t extreme() {
    return data_.PickValueInArray<int64_t>(
        {-1, 0, 1, 1 << 30, INT32_MAX, INT32_MIN, 1L << 32, INT64_MAX, INT64_MIN});
  }
  fmha_dtype any_float() { return fmha_dtype(between(FMHA_FLOAT16, FMHA_FLOAT64)); }
  fmha_dtype any_eight_bit() {
    return data_.PickValueInArray({FMHA_INT8, FMHA_E4M3FN, FMHA_E4M3FNUZ, FMHA_E5M2});
  }
  double unit() { return double(random_() % 2001) / 1000 - 1; }

  void make_matmul() {
    using Row = fmha::Table<fmha_matmul>;
    arguments.signature = &fmha::signatures[FMHA_OP_MATMUL];
    const int64_t m = between(0, 70), n = between(0, 70), k = between(0, 140);
    add(Row::a, dtype_, {m, k}, [&] { return unit(); });
    add(Row::b, dtype_, {k, n}, [&] { return unit() / 140; });
    if (rarely(2)) add_out(Row::out, {m, n});
  }

  void make_merge() {
    using Row = fmha::Table<fmha_merge>;
    using enum fmha::attention::Layout;
    const auto& signature = *(arguments.signature = &fmha::signatures[FMHA_OP_MERGE]);
    const auto layout = arguments.add_options<fmha::merge::Options>().layout =
        rarely(2) ? bshd : bhsd;
    const Shape rows{between(0, 2), between(1, 3), between(0, 40)};
    Shape shape{rows[0], rows[1], rows[2], between(1, 70)};
    if (layout == bshd) std::swap(shape[1], shape[2]);
    const int parts = between(1, rarely(4) ? 20 : 3);
    arguments.set_list_length(parts);
    for (int part = 0; part < parts; ++part) {
      add(signature.number_of(Row::outs, part), rarely(4) ? any_float() : dtype_, shape,
          [&] { return unit(); });
      add(signature.number_of(Row::lses, part), rarely(4) ? FMHA_FLOAT64 : FMHA_FLOAT32, rows,
          [&] { return unit() < -0.5 ? -INFINITY : 9 * unit(); });
    }
    if (rarely(2)) add_out(Row::out, shape);
  }

  void make_append() {
    using Row = fmha::Table<fmha_append>;
    arguments.signature = &fmha::signatures[FMHA_OP_APPEND];
    auto& options = arguments.add_options<fmha::append::Options>();
    is_average = false;
    const bool packed = rarely(2), paged = rarely(2), is_quantised = rarely(2), has_v = !rarely(4);
    const int64_t sequences = between(0, 3), batch = packed ? 1 : sequences, heads = between(0, 2);
    const int64_t tokens = between(0, 9), slots = between(0, 30), depth = between(1, 40);
    const int64_t pool = paged ? between(0, 5) : sequences, pages = between(0, 4);
    const auto values = [&] { return unit(); };
    const fmha_dtype cached = is_quantised ? any_eight_bit() : any_float();
    options.write_scales = is_quantised && rarely(2);
    for (int is_v = 0; is_v <= has_v; ++is_v) {
      add(Row::k + is_v, dtype_, {batch, heads, tokens, depth + is_v}, values);
      add(Row::k_cache + is_v, cached, {pool, heads, slots, depth + is_v}, values);
      if (!options.write_scales && !(is_quantised && rarely(2))) continue;
      add(Row::k_scale + is_v, FMHA_FLOAT32, {pool, heads, slots, 1},
          [&] { return 1.01 + unit(); });
    }
    if (rarely(2)) add(Row::q, dtype_, {batch, between(0, 3), tokens, depth}, values);
    if (rarely(2)) {
      const Shape table{between(1, 60), between(0, depth / 2)};
      for (const int row : {Row::cos, Row::sin}) add(row, any_float(), table, values);
      options.interleaved = rarely(2);
      if (rarely(3)) add_indices(Row::positions, {batch, tokens}, [&] { return between(0, 9); });
    }
    if (rarely(2)) {
      add_indices(Row::at, {sequences}, [&] { return between(0, slots); });
    } else {
      options.at = rarely(8) ? extreme() : between(0, slots);
    }
    int64_t start = 0;
    if (packed)
      add_indices(Row::seqstart, {sequences + 1}, [&] { return start = between(start, tokens); });
    if (paged) add_indices(Row::page_table, {sequences, pages}, [&] { return between(0, pool); });
  }

  void make_attention() {
    using Row = fmha::Table<fmha_attention>;
    using enum fmha::attention::Layout;
    const bool backward = rarely(3);
    arguments.signature =
        &fmha::signatures[backward ? FMHA_OP_ATTENTION_BACKWARD : FMHA_OP_ATTENTION];
    auto& both = arguments.add_options<fmha::attention_backward::Options>();
    auto& options = both.forward;  // which comes first
    const bool packed = rarely(3), paged = rarely(backward ? 32 : 4);
    const int64_t sequences = between(0, 3), kv_heads = between(1, 2);
    const int64_t heads = kv_heads * between(1, 3), depth = between(1, 40), width = between(1, 40);
    const int64_t rows = between(0, rarely(3) ? 80 : 5), keys = between(0, paged ? 20 : 150);
    const int64_t batch = packed ? 1 : sequences, pool = between(0, 5), pages = between(0, 8);
    options.layout = rarely(2) ? bshd : bhsd;
    const auto operand = [&](int64_t count, int64_t height, int64_t length, int64_t channels) {
      Shape shape{count, height, length, channels};
      if (options.layout == bshd) std::swap(shape[1], shape[2]);
      if (count == 1 && packed) shape.erase(shape.begin());
      return shape;
    };
    const auto values = [&] { return unit(); };
    add(Row::q, dtype_, operand(batch, heads, rows, depth), values);
    const fmha_dtype cached = rarely(backward ? 32 : 4) ? any_eight_bit() : dtype_;
    add(Row::k, cached, operand(paged ? pool : batch, kv_heads, keys, depth), values);
    add(Row::v, cached, operand(paged ? pool : batch, kv_heads, keys, width), values);
    for (const int row : {Row::k_scale, Row::v_scale}) {
      if (cached == dtype_ || rarely(2)) continue;
      add(row, FMHA_FLOAT32, operand(paged ? pool : batch, kv_heads, keys, 1), values);
    }
    if (!backward && rarely(2)) add_out(Row::out, operand(batch, heads, rows, width));

    const int64_t capacity = paged ? keys * pages : keys, share = packed ? sequences + 1 : 1;
    const auto starts = [&](int64_t total) {
      return [&, total, next = int64_t{0}]() mutable { return next = between(next, total); };
    };
    if (packed) add_indices(Row::seqstart_q, {sequences + 1}, starts(rows));
    if (packed && !paged) add_indices(Row::seqstart_k, {sequences + 1}, starts(keys));
    if (rarely(2))
      add_indices(Row::q_eff_lens, {sequences}, [&] { return between(0, rows / share); });
    if (paged != rarely(3)) {
      add_indices(Row::kv_eff_lens, {sequences}, [&] { return between(0, capacity / share); });
    }
    if (paged) add_indices(Row::page_table, {sequences, pages}, [&] { return between(0, pool); });
    if (rarely(5)) add_indices(Row::q_offset, {sequences}, [&] { return between(-90, 160); });

    const auto pairs = [&](int64_t per_row = 1, int64_t per_key = 1) {
      Shape shape{sequences, heads, fmha::ceil_div(rows, per_row),
                  fmha::ceil_div(capacity, per_key)};
      for (int64_t& size : shape) size = rarely(3) ? 1 : size;
      return Shape(shape.begin() + between(0, 4), shape.end());
    };
    if (rarely(4)) {
      Shape shape{sequences, heads, rows};
      for (int64_t& size : shape) size = rarely(3) ? 1 : size;
      shape.insert(shape.end(), {rarely(8) ? between(0, 17) : 2, 2});
      add_indices(Row::key_ranges, Shape(shape.begin() + between(0, 4), shape.end()),
                  [&] { return int64_t(unit() * 99) + 60; });
    }
    const double hidden = between(-2, 2) / 2.0;
    if (rarely(3)) {
      const bool has_blocks = rarely(2);
      const int64_t height = has_blocks ? between(1, 70) : 1,
                    width = has_blocks ? between(1, 70) : 1;
      add(Row::mask, fmha_dtype(between(FMHA_BOOL, FMHA_UINT64)), pairs(height, width),
          [&] { return unit() > hidden; });
      if (has_blocks) {
        options.mask_block_rows = rarely(16) ? extreme() : height;
        options.mask_block_keys = rarely(16) ? extreme() : width;
      }
    }
    if (rarely(3))
      add(Row::bias, any_float(), pairs(), [&] { return unit() < hidden ? -INFINITY : unit(); });
    if (rarely(4)) add(Row::alibi_slopes, any_float(), {heads}, [&] { return unit() / 64; });
    if (rarely(4)) add(Row::sinks, any_float(), {heads}, values);
    choose_scalars(options);
    if (rarely(4)) choose_dropout(options);
    if (!backward) return;
    Shape lse{batch, heads, rows};
    if (packed) lse.erase(lse.begin());
    add_gradients(both, operand(batch, heads, rows, width), lse);
  }

  void choose_dropout(fmha::attention::Options& options) {
    is_average = false;
    options.dropout = between(0, 9) / 8.0;
    options.has_seed = !rarely(8);
    options.seed = data_.ConsumeIntegral<uint64_t>();
    options.seed_offset = extreme();
    if (rarely(3))
      add(fmha::Table<fmha_attention>::seed, FMHA_INT64, {2}, [&] { return extreme(); });
  }

  // The forward results are made up, with an LSE that keeps a row's weights from adding up to much.
  void add_gradients(fmha::attention_backward::Options& options, const Shape& out,
                     const Shape& lse) {
    using Row = fmha::Table<fmha_attention_backward>;
    is_average = false;
    const fmha_dtype sums = fmha::sum_dtype(dtype_);
    for (const int row : {Row::dout, Row::out}) add(row, dtype_, out, [&] { return unit() / 4; });
    add(Row::lse, sums, lse, [&] { return 7 + unit(); });
    if (rarely(2)) add(Row::dlse, sums, lse, [&] { return unit(); });
    options.deterministic = !rarely(4);
    is_tame &= options.deterministic;

    const std::pair<int, int> gradients[] = {{Row::dq, Row::q},
                                             {Row::dk, Row::k},
                                             {Row::dv, Row::v},
                                             {Row::dbias, Row::bias},
                                             {Row::dsinks, Row::sinks}};
    for (const auto [row, of] : gradients) {
      const fmha::Array like = arguments[of];
      if (like ? rarely(4) : !rarely(32)) continue;
      options.wanted |= fmha::row_bit(row);
      if (!like || !rarely(2)) continue;
      add(row, like.dtype, Shape(like.shape, like.shape + like.ndim), [] { return NAN; });
    }
  }

  void choose_scalars(fmha::attention::Options& options) {
    const auto count = [&] { return rarely(8) ? extreme() : between(0, 100); };
    const auto real = [&] {
      if (!rarely(8)) return between(-8, 8) / 16.0;
      is_tame = false;
      const int64_t bits = data_.ConsumeIntegral<int64_t>();
      return __builtin_bit_cast(double, bits);
    };
    options.causal = rarely(2);
    options.top_left = rarely(2);
    options.return_lse = rarely(2);
    if (rarely(3)) options.window_left = count();
    if (rarely(3)) options.window_right = count();
    if (rarely(5)) options.q_offset = rarely(8) ? extreme() : between(-90, 160);
    if (rarely(6)) options.max_seqlen_q = count();
    if (rarely(3)) options.scale = real();
    if (rarely(3)) options.softcap = real();
  }

  template <class Source>
  void add_indices(int number, const Shape& shape, Source source) {
    const auto dtype = rarely(2) ? fmha_dtype(between(FMHA_INT8, FMHA_UINT64)) : FMHA_INT32;
    add(number, dtype, shape, [&] { return rarely(40) ? extreme() : source(); });
  }

  void add_out(int row, const Shape& shape) {
    add(row, dtype_, shape, [] { return NAN; });
    if (!rarely(16)) return;
    arguments.add(row) = arguments[0];
    is_tame = false;  // where that is allowed, a second call has other inputs
  }

  template <class Source>
  void add(int number, fmha_dtype dtype, Shape shape, Source source) {
    if (rarely(32)) spoil(dtype, shape);
    fmha::Array& array = arguments.add(number);
    array = {.ndim = int(shape.size()), .dtype = dtype};
    Shape order(shape.size());
    std::iota(order.rbegin(), order.rend(), 0);
    const bool scrambled = !shape.empty() && rarely(3);
    if (scrambled) std::swap(order[0], order[between(0, array.ndim - 1)]);
    const int64_t size = fmha::element_size(dtype);
    int64_t bytes = size, origin = 0;
    for (const int64_t axis : order) {
      const int64_t step = shape[axis] < 2 ? 0 : scrambled ? between(-2, 2) : 1;
      array.shape[axis] = shape[axis];
      array.stride[axis] = step * bytes;
      const int64_t reach = std::abs(step) * bytes * (shape[axis] - 1);
      origin += step < 0 ? reach : 0;
      bytes += reach;
    }
    if (std::ranges::count(shape, 0)) bytes = origin = 0;
    char* memory = memory_.emplace_back(new char[bytes]).get();
    for (int64_t at = 0; at < bytes; at += size) store(dtype, memory + at, source());
    array.data = memory + origin;
  }

  void spoil(fmha_dtype& dtype, Shape& shape) {
    switch (between(0, 3)) {
      case 0: dtype = fmha_dtype(between(FMHA_FLOAT16, FMHA_DTYPE_COUNT - 1)); break;
      case 1: shape.resize(between(0, fmha::max_rank), 1); break;
      case 2: std::ranges::reverse(shape); break;
      default:
        if (!shape.empty()) shape[between(0, shape.size() - 1)] = between(0, 9);
    }
  }

  template <class Value>
  static void store(fmha_dtype dtype, char* to, Value value) {
    const auto put = [&](auto element) { std::memcpy(to, &element, fmha::element_size(dtype)); };
    switch (dtype) {
      case FMHA_FLOAT16: return put(fmha::narrow_to_float16(value));
      case FMHA_BFLOAT16: return put(fmha::narrow_to_bfloat16(value));
      case FMHA_E4M3FN:
      case FMHA_E4M3FNUZ:
      case FMHA_E5M2: return put(fmha::narrow_to_fp8(value, fmha::eight_bit_format(dtype)));
      case FMHA_FLOAT32: return put(float(value));
      case FMHA_FLOAT64: return put(double(value));
      default: return put(std::isfinite(double(value)) ? int64_t(value) : 0);
    }
  }

  FuzzedDataProvider& data_;
  fmha_dtype dtype_;
  std::minstd_rand random_;
  std::vector<std::unique_ptr<char[]>> memory_;
};
