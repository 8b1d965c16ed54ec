// Validation: turns a caller's arguments into the problem that kernels receive, or throws.
#pragma once

#include <forward_list>
#include <optional>
#include <vector>

#include "arguments.hpp"

namespace fmha {

struct AttentionOptions {
  std::optional<double> scale, softcap;
  std::optional<int64_t> window_left, window_right, max_seqlen_q;
  bool causal = false, top_left = false, return_lse = false;
  bool heads_last = false;  // layout "bshd"
};

// All that follows from shapes, strides, dtypes and options, so a plan keeps it.
struct Description {
  fmha_problem problem;
  Array fresh_out, fresh_lse;  // the results, as they are to be allocated
};

struct Call : Description {
  Call() {}  // as for Arguments

  Place home;  // see home_of
  std::forward_list<std::vector<int32_t>> converted_indices;

  void describe_as(const Description& planned) { Description::operator=(planned); }

  // Hands over the memory of the fresh arrays. `out` is null when the caller's own is written.
  void set_results(void* out, void* lse) {
    if (out) (problem.op == FMHA_OP_MATMUL ? problem.matmul.out : problem.attention.out).data = out;
    if (lse) problem.attention.lse.data = lse;
  }
};

// Reads no array's contents.
void describe_attention(const Arguments&, const AttentionOptions&, Description&);
// Completes a described call with these arrays' addresses, and checks lengths, pages, the mask and
// `out`. `poll_interrupt` is as in RunOptions.
void bind_attention(const Arguments&, const AttentionOptions&, Call&,
                    bool (*poll_interrupt)() = nullptr);
// Whether that may read so much that other threads should run meanwhile.
bool takes_long_to_bind(const Description&);

void validate_matmul(const Arguments&, Call&);

}  // namespace fmha
