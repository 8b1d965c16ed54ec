// The checks on shapes, dtypes and scalar options.
#include <algorithm>
#include <cfloat>
#include <cmath>

#include "problem/indices.hpp"
#include "scales.hpp"
#include "steps.hpp"

namespace fmha::attention {
namespace {

void check_dtypes(const Arguments& arguments) {
  const fmha_dtype q = arguments[Row::q].dtype, k = arguments[Row::k].dtype;
  fmha_dtypes allowed = only(q);
  if (q == FMHA_FLOAT32) allowed |= only(FMHA_FLOAT16, FMHA_BFLOAT16);
  if (q != FMHA_FLOAT64 && !is_fp8(q)) allowed |= kEightBit;
  if (!is_among(k, allowed)) {
    fail(ErrorKind::type, "k is ", dtype_name(k), " but q is ", dtype_name(q), "; expected ",
         dtypes_text(allowed));
  }
  require_same_dtype(arguments, Row::v, Row::k);
}

void check_inputs_agree(const Arguments& arguments, const Options& options,
                        const fmha_attention& a) {
  const auto disagree = [&](int row, int other, const auto&... expected) {
    bad_shape(arguments, row, " but ", arguments.name(other), " has shape ",
              shape_text(arguments[other]), "; in layout '", layout_name(options.layout),
              "' expected ", expected...);
  };
  if (a.k.shape[3] != a.q.shape[3]) disagree(Row::k, Row::q, "the same head dim");
  constexpr const char* axis_names[] = {"batch size", "number of heads", "number of keys"};
  for (int axis = 0; axis < 3; ++axis) {
    if (a.v.shape[axis] != a.k.shape[axis]) disagree(Row::v, Row::k, "the same ", axis_names[axis]);
  }
  const int64_t heads = a.q.shape[1], kv_heads = a.k.shape[1];
  if (heads != kv_heads && (kv_heads == 0 || heads % kv_heads)) {
    disagree(Row::k, Row::q, "a number of heads that divides q's ", heads, ", not ", kv_heads);
  }
  if (!arguments[Row::page_table] && a.k.shape[0] != a.q.shape[0]) {
    disagree(Row::k, Row::q, "the same batch size");
  }
}

void describe_sequences(const Arguments& arguments, fmha_attention& a) {
  const Array& starts = arguments[Row::seqstart_q];
  const bool paged = bool(arguments[Row::page_table]),
             key_starts = bool(arguments[Row::seqstart_k]);
  if (paged && key_starts) {
    fail(ErrorKind::value, "seqstart_k was given with page_table, which replaces it");
  }
  if (paged && !arguments[Row::kv_eff_lens]) {
    fail(ErrorKind::value, "page_table needs kv_eff_lens, each sequence's number of keys");
  }
  if (paged && a.k.shape[2] == 0) bad_shape(arguments, Row::k, "; expected a page size from 1");
  if (key_starts && !starts) fail(ErrorKind::value, "seqstart_k needs seqstart_q as well");
  a.sequences = a.q.shape[0];
  if (starts) {
    if (!paged && !key_starts) fail(ErrorKind::value, "seqstart_q needs seqstart_k or page_table");
    if (starts.ndim != 1 || starts.shape[0] < 1) {
      bad_shape(arguments, Row::seqstart_q, "; expected each sequence's start, then the end");
    }
    if (a.q.shape[0] != 1) {
      bad_shape(arguments, Row::q, "; with seqstart_q expected a batch of 1, or no batch axis");
    }
    a.sequences = starts.shape[0] - 1;
  }
  for (const int row :
       arguments.numbers(arguments.signature->indices & ~row_bit(Row::key_ranges))) {
    tensors_of(a)[row] = by_sequence(arguments, row, a.sequences);
  }
}

fmha_block mask_block_of(const Arguments& arguments, const Options& options) {
  if (!options.mask_block_rows) return kOnePair;
  const int64_t rows = *options.mask_block_rows, keys = options.mask_block_keys.value_or(0);
  if (rows < 1 || keys < 1) {
    fail(ErrorKind::value, "mask_block is (", rows, ", ", keys, "); expected sizes from 1");
  }
  if (!arguments[Row::mask]) fail(ErrorKind::value, "mask_block needs a mask");
  return {int32_t(std::min(rows, FMHA_MAX_LENGTH)), int32_t(std::min(keys, FMHA_MAX_LENGTH))};
}

// Packed and paged axes are checked against the lengths instead, in check_lengths.
fmha_tensor per_score(const Arguments& arguments, int row, const fmha_attention& a) {
  const int ndim = arguments[row].ndim;
  const fmha_block block = block_of(a, row);
  fmha_tensor tensor = to_tensor(arguments[row], trailing_axes(ndim, 4));
  const bool packed = present(a.seqstart_q);
  const bool by_length[] = {false, false, packed, packed || present(a.page_table)};
  const int64_t full[] = {a.sequences, a.q.shape[1], ceil_div(a.q.shape[2], block.rows),
                          ceil_div(key_capacity(a), block.keys)};
  for (int axis = 0; axis < 4; ++axis) {
    if (tensor.shape[axis] == 1) tensor.shape[axis] = full[axis];
    if (tensor.shape[axis] == full[axis] || by_length[axis]) continue;
    bad_shape(
        arguments, row, ", which does not broadcast to [B, Hq, ",
        is_one_pair(block) ? "Sq, Sk"
                           : join("ceil(Sq / ", block.rows, "), ceil(Sk / ", block.keys, ")"),
        "] = (", full[0], ", ", full[1], ", ", by_length[2] ? "M" : join(full[2]), ", ",
        by_length[3] ? "N" : join(full[3]), ")",
        ndim == 2 && tensor.shape[2] == a.sequences
            ? join("; for one row per sequence write ", arguments.name(row), "[:, None, None, :]")
            : "");
  }
  return tensor;
}

// Packed rows are checked against the lengths instead, as a mask's are.
fmha_tensor ranges_by_row(const Arguments& arguments, const fmha_attention& a) {
  const Array& array = arguments[Row::key_ranges];
  const bool packed = present(a.seqstart_q);
  const auto refuse = [&](const char* advice) {
    bad_shape(arguments, Row::key_ranges, "; expected [B, Hq, Sq, R, 2] = (", a.sequences, ", ",
              a.q.shape[1], ", ", packed ? "M" : join(a.q.shape[2]), ", 1 to ", FMHA_MAX_KEY_RANGES,
              ", 2), or a shape that broadcasts to it", advice);
  };
  if (array.ndim == 0 || array.shape[array.ndim - 1] != 2) refuse("");
  fmha_tensor tensor = to_tensor(array, trailing_axes(array.ndim - 1, 4));
  if (tensor.shape[3] < 1) refuse("");
  if (tensor.shape[3] > FMHA_MAX_KEY_RANGES) {
    refuse("; for one range in each row write key_ranges[..., None, :]");
  }
  const int64_t full[] = {a.sequences, a.q.shape[1], a.q.shape[2]};
  for (int axis = 0; axis < 3; ++axis) {
    if (tensor.shape[axis] == 1) tensor.shape[axis] = full[axis];
    if (tensor.shape[axis] != full[axis] && !(axis == 2 && packed)) refuse("");
  }
  return tensor;
}

void describe_score_terms(const Arguments& arguments, fmha_attention& a) {
  const int64_t heads = a.q.shape[1];
  if (arguments[Row::mask]) a.mask = per_score(arguments, Row::mask, a);
  if (arguments[Row::bias]) a.bias = per_score(arguments, Row::bias, a);
  if (arguments[Row::key_ranges]) a.key_ranges = ranges_by_row(arguments, a);
  if (const Array& slopes = arguments[Row::alibi_slopes]) {
    a.alibi_slopes = to_tensor(slopes, trailing_axes(slopes.ndim, 2));
    int64_t* shape = a.alibi_slopes.shape;
    if (shape[0] == 1) shape[0] = a.sequences;
    if (slopes.ndim < 1 || slopes.ndim > 2 || shape[0] != a.sequences || shape[1] != heads) {
      bad_shape(arguments, Row::alibi_slopes, "; expected (", heads, ",) or (", a.sequences, ", ",
                heads, "): one slope per query head");
    }
  }
  if (const Array& sinks = arguments[Row::sinks]) {
    if (sinks.ndim != 1 || sinks.shape[0] != heads) {
      bad_shape(arguments, Row::sinks, "; expected (", heads, ",): one logit per query head");
    }
    a.sinks = to_tensor(sinks, trailing_axes(1, 1));
  }
}

// `widest` is the furthest that any key can lie from a row's position on this side.
int64_t window_side(std::optional<int64_t> side, const char* name, int64_t widest) {
  if (side && *side < 0) {
    fail(ErrorKind::value, "window's ", name, " side is ", *side,
         "; expected 0 or more: write None for an unbounded side, as in window=(255, None)");
  }
  return side && *side < widest ? *side : FMHA_UNBOUNDED;
}

void describe_positions(const Options& options, fmha_attention& a) {
  if (options.top_left && (options.q_offset || present(a.q_offset))) {
    fail(ErrorKind::value, "q_offset was given with align='top_left', which it replaces");
  }
  const int64_t rows = a.q.shape[2], keys = key_capacity(a);
  a.top_left = options.top_left || options.q_offset;
  a.offset = options.q_offset.value_or(0);
  require_q_offset(a.offset, rows, keys, [] { return "q_offset"; });
  // The furthest that a key can lie from a row's position, on each side.
  int64_t to_left = a.top_left ? a.offset + rows - 1 : keys - 1;
  int64_t to_right = a.top_left ? keys - 1 - a.offset : rows - 1;
  // A side that this batch's shapes make idle would otherwise change the kernel.
  if (present(a.q_offset) || options.batch_invariant) to_left = to_right = FMHA_UNBOUNDED;
  a.window_left = window_side(options.window_left, "left", to_left);
  a.window_right = window_side(options.window_right, "right", to_right);
  if (options.causal) a.window_right = window_side(0, "right", to_right);
}

// Returns the product of q's and k's, as far as they are numbers.
double describe_scales(const Arguments& arguments, const Options& options, Problem& problem) {
  const auto number = [&](int row, std::optional<double> given, int of) {
    return describe_scale(arguments, row, given, of, options.layout, problem);
  };
  const double of_q = number(Row::q_scale, options.q_scale, Row::q);
  const double of_k = number(Row::k_scale, options.k_scale, Row::k);
  problem.attention.value_scale = number(Row::v_scale, options.v_scale, Row::v);
  return of_q * of_k;
}

void describe_scalars(const Options& options, double array_scales, fmha_attention& a) {
  // Kernels fold log2(e) into these, in the precision of their sums.
  const bool wide = sum_dtype(a.q.dtype) == FMHA_FLOAT64;
  const double largest = (wide ? DBL_MAX : FLT_MAX) / 2, smallest = wide ? DBL_MIN : FLT_MIN;
  a.scale = options.scale ? *options.scale : 1 / std::sqrt(double(a.q.shape[3]));
  a.scale *= array_scales;
  if (!(std::abs(a.scale) <= largest)) {
    fail(ErrorKind::value, array_scales == 1 ? "scale is " : "scale * q_scale * k_scale is ",
         a.scale, "; expected a number from ", -largest, " to ", largest);
  }
  a.softcap = options.softcap.value_or(0);
  if (options.softcap && !(a.softcap >= smallest && a.softcap <= largest)) {
    fail(ErrorKind::value, "softcap is ", a.softcap, "; expected a positive number from ", smallest,
         " to ", largest, ", or None for no cap");
  }
  if (options.max_seqlen_q && *options.max_seqlen_q < 0) {
    fail(ErrorKind::value, "max_seqlen_q is ", *options.max_seqlen_q, "; expected 0 or more");
  }
}

void describe_dropout(const Arguments& arguments, const Options& options, Problem& problem) {
  const Array& pair = arguments[Row::seed];
  if (pair && (pair.ndim != 1 || pair.shape[0] != 2)) {
    bad_shape(arguments, Row::seed, "; expected (2,): a seed and an offset");
  }
  const double rate = options.dropout;
  if (!(rate >= 0 && rate <= 1)) fail(ErrorKind::value, "dropout is ", rate, "; expected 0 to 1");
  if (rate == 0 || pair.on_host()) problem.exclude(Row::seed);
  if (rate == 0) return;
  if (options.batch_invariant) {
    fail(ErrorKind::value, "dropout was given with batch_invariant, but its mask depends on a ",
         "sequence's place in the batch");
  }
  if (!pair && !options.has_seed) {
    fail(ErrorKind::value, "dropout needs a seed, and the backward pass the same one");
  }
  problem.features |= FMHA_DROPOUT;
  fmha_attention& a = problem.attention;
  a.dropout_threshold = rate == 1 ? 0 : clamp_to(std::nearbyint(256 * (1 - rate)), 1, 255);
  a.dropout_seed = options.seed;
  a.dropout_offset = options.seed_offset;
  if (pair.place.is_gpu()) a.seed = to_tensor(pair, trailing_axes(1, 1));
}

// Those that no operand brings with it.
uint32_t scalar_features(const Options& options, const fmha_attention& a) {
  uint32_t features = present(a.seqstart_q) ? 0 : FMHA_BATCH_MODE;
  if (a.window_left == FMHA_UNBOUNDED && a.window_right == 0) {
    features |= FMHA_CAUSAL;
  } else if (a.window_left != FMHA_UNBOUNDED || a.window_right != FMHA_UNBOUNDED) {
    features |= FMHA_WINDOW;
  }
  if (a.softcap != 0) features |= FMHA_SOFTCAP;
  if (!is_one_pair(a.mask_block)) features |= FMHA_MASK_BLOCK;
  if (options.q_offset) features |= FMHA_Q_OFFSET;
  if (options.batch_invariant) features |= FMHA_BATCH_INVARIANT;
  if (a.k.dtype != a.q.dtype) features |= FMHA_NARROW_KV;
  if (out_dtype_of(options, a) != usual_out_dtype(a.q.dtype)) features |= FMHA_WIDE_OUT;
  return features;
}

}  // namespace

fmha_dtype out_dtype_of(const Options& options, const fmha_attention& a) {
  const fmha_dtype usual = usual_out_dtype(a.q.dtype);
  if (options.out_dtype == FMHA_ABSENT) return usual;
  const fmha_dtypes allowed = only(usual, sum_dtype(usual));
  if (is_among(options.out_dtype, allowed)) return options.out_dtype;
  fail(ErrorKind::type, "out_dtype is ", dtype_name(options.out_dtype), " but q is ",
       dtype_name(a.q.dtype), "; expected ", dtypes_text(allowed));
}

void describe_arguments(const Arguments& arguments, Problem& problem) {
  const Options& options = arguments.options<Options>();
  fmha_attention& a = problem.attention;
  check_dtypes(arguments);
  a.mask_block = mask_block_of(arguments, options);
  check_shapes(arguments, Row::q, Row::seqstart_q, options.layout, [&] {
    a.q = heads_tensor(arguments, Row::q, options.layout);
    a.k = heads_tensor(arguments, Row::k, options.layout);
    a.v = heads_tensor(arguments, Row::v, options.layout);
    check_inputs_agree(arguments, options, a);
    describe_sequences(arguments, a);
    describe_score_terms(arguments, a);
  });
  describe_scalars(options, describe_scales(arguments, options, problem), a);
  describe_positions(options, a);
  describe_dropout(arguments, options, problem);
  problem.features |= scalar_features(options, a);
}

void describe(const Arguments& arguments, Description& description) {
  describe_arguments(arguments, description.problem);
  const Options& options = arguments.options<Options>();
  const Array& q = arguments[Row::q];
  const fmha_attention& a = description.problem.attention;
  description.add_result(Row::out,
                         output_like(q, options.layout, a.v.shape[3], out_dtype_of(options, a)));
  if (options.return_lse) description.add_result(Row::lse, lse_like(q, options.layout, q.dtype));
}

}  // namespace fmha::attention
