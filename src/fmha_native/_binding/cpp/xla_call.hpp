// Reads XLA's call of a handler into a call of the core.
//
// Its attributes are `operation`, then `operands`, which names the arguments and the results with
// spaces between, and the scalar options that are set. Exported programs hold these names.
#pragma once

#include <sstream>

#include "call.hpp"
#include "dispatch/registry.hpp"
#include "ops/attention_backward/options.hpp"
#include "problem/results.hpp"
#include "xla_abi.hpp"

namespace xla {

// Hands out each attribute once, so that one which nothing asked for can be refused.
class AttributeReader {
 public:
  explicit AttributeReader(const Attributes& all) : all_(all), is_read_(all.count) {}

  std::string_view word(std::string_view name) {
    const auto* found = static_cast<const Text*>(take(name, text));
    return found ? view(*found) : "";
  }

  template <class Field>
  void read(std::string_view name, Field& field) {
    const auto* found = static_cast<const Scalar*>(take(name, scalar));
    if (!found) return;
    if (found->dtype == FLOAT64) {
      field = *static_cast<const double*>(found->value);
    } else if (found->dtype == INT64) {
      field = *static_cast<const int64_t*>(found->value);
    } else {
      fmha::fail(fmha::ErrorKind::type, name, " is neither an int64 nor a float64");
    }
  }

  void refuse_the_rest() const {
    for (int64_t index = 0; index < all_.count; ++index) {
      if (is_read_[index]) continue;
      fmha::fail(fmha::ErrorKind::unsupported, "this release has no option ",
                 view(*all_.names[index]));
    }
  }

 private:
  static std::string_view view(const Text& its) { return {its.data, its.size}; }

  const void* take(std::string_view name, AttributeKind kind) {
    for (int64_t index = 0; index < all_.count; ++index) {
      if (all_.kinds[index] != kind || view(*all_.names[index]) != name) continue;
      is_read_[index] = true;
      return all_.items[index];
    }
    return nullptr;
  }

  const Attributes& all_;
  std::vector<bool> is_read_;
};

inline fmha_dtype dtype_of(const Buffer& buffer) {
#define FMHA_ROW(id, ...) \
  if (buffer.dtype == id) return FMHA_##id;
  FMHA_DTYPES(FMHA_ROW)
#undef FMHA_ROW
  return FMHA_ABSENT;
}

inline void add_buffer(fmha::Arguments& arguments, const std::string& name, const Buffer& buffer,
                       fmha::Place place) {
  const auto operands = arguments.signature->operands;
  const auto found = std::ranges::find(operands, name, &fmha::Operand::name);
  const fmha_dtype dtype = dtype_of(buffer);
  if (found == operands.end() || dtype == FMHA_ABSENT || buffer.rank > fmha::max_rank) {
    fmha::fail(fmha::ErrorKind::type, arguments.signature->name, " takes no such '", name, "'");
  }
  fmha::Array& array = arguments.add(found - operands.begin());
  array = fmha::fresh_array(found->name, buffer.shape, buffer.rank, dtype, place);
  // JAX has no 64-bit arrays by default, so a seed comes as its four halves.
  if (name == "seed" && dtype == FMHA_UINT32 && buffer.rank == 1) {
    const int64_t words = buffer.shape[0] / 2;
    array = fmha::fresh_array(found->name, &words, 1, FMHA_UINT64, place);
  }
  array.data = buffer.data;
}

inline void read_options(AttributeReader& reader, const fmha::Arguments& arguments,
                         fmha::attention::Options& options) {
#define FMHA_READ(name) reader.read(#name, options.name)
  FMHA_READ(scale), FMHA_READ(softcap), FMHA_READ(dropout), FMHA_READ(q_offset);
  FMHA_READ(q_scale), FMHA_READ(k_scale), FMHA_READ(v_scale);
  FMHA_READ(window_left), FMHA_READ(window_right), FMHA_READ(max_seqlen_q);
  FMHA_READ(mask_block_rows), FMHA_READ(mask_block_keys);
  FMHA_READ(causal), FMHA_READ(top_left), FMHA_READ(batch_invariant);
#undef FMHA_READ
  if (reader.word("layout") == "bshd") options.layout = fmha::attention::Layout::bshd;
  options.out_dtype = arguments[fmha::Table<fmha_attention>::out].dtype;
}

inline void read_call(const Frame& frame, fmha::Place place, fmha::Call& call) {
  AttributeReader reader(frame.attributes);
  const std::string_view operation = reader.word("operation");
  const bool is_forward = operation == "attention";
  if (!is_forward && operation != "attention_backward") {
    fmha::fail(fmha::ErrorKind::unsupported, "this release has no operation '", operation, "'");
  }
  fmha::Arguments& arguments = call.arguments;
  arguments.signature =
      &fmha::signatures[is_forward ? FMHA_OP_ATTENTION : FMHA_OP_ATTENTION_BACKWARD];

  std::istringstream names{std::string(reader.word("operands"))};
  for (const Buffers* buffers : {&frame.arguments, &frame.results}) {
    for (int64_t index = 0; index < buffers->count; ++index) {
      std::string name;
      names >> name;
      add_buffer(arguments, name, *buffers->items[index], place);
    }
  }

  if (is_forward) {
    auto& options = arguments.add_options<fmha::attention::Options>();
    read_options(reader, arguments, options);
    options.return_lse = arguments.has(fmha::Table<fmha_attention>::lse);
  } else {
    auto& options = arguments.add_options<fmha::attention_backward::Options>();
    read_options(reader, arguments, options.forward);
    options.wanted = arguments.given() & arguments.signature->results;
    reader.read("deterministic", options.deterministic);
  }
  call.request.device = place;
  if (const std::string_view kernel = reader.word("kernel"); !kernel.empty()) {
    call.request.kernel = &fmha::kernel_named(kernel);
  }
  reader.refuse_the_rest();
}

}  // namespace xla
