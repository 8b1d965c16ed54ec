// The checks on host-held scales that tokens share. One for each token is used as it is: `append`
// writes NaN there for a token that holds one, and a pass over them would slow every decode down.
#include "problem/indices.hpp"
#include "scales.hpp"
#include "steps.hpp"

namespace fmha::attention {

void check_scales(const Arguments& arguments, const fmha_attention& a, Interruption& interruption) {
  Progress progress{interruption};
  const int64_t sequences = distinct_sequences(arguments, a.sequences);
  const auto check = [&](int row, const fmha_tensor& scales) {
    const bool of_q = row == Row::q_scale, knows_lengths = of_q ? knows_queries(a) : knows_keys(a);
    if (!on_host(scales) || is_empty(scales) || scales.stride[2]) return;
    // The entry of a page, or of an empty sequence, may never have been filled in.
    const bool by_batch = scales.stride[0];
    if (by_batch && !of_q && present(a.page_table)) return;
    if (!knows_lengths && (by_batch || scales.shape[2] == 1)) return;
    for (int64_t sequence = 0; sequence < (by_batch ? a.sequences : sequences); ++sequence) {
      progress.step();
      if (knows_lengths && (of_q ? query_span(a, sequence) : key_span(a, sequence)).length == 0)
        continue;
      for (int64_t head = 0; head < (scales.stride[1] ? scales.shape[1] : 1); ++head) {
        progress.step();
        require_usable_scale(
            static_cast<const float*>(scales.data)[offset_of(scales, sequence, head)],
            [&] { return join("an entry of ", arguments.name(row)); });
      }
      if (!by_batch) return;
    }
  };
  check(Row::q_scale, a.q_scale);
  check(Row::k_scale, a.k_scale);
  check(Row::v_scale, a.v_scale);
}

}  // namespace fmha::attention
