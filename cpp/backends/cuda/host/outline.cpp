#include "host/outline.hpp"

#include <cmath>
#include <numeric>

namespace fmha::cuda {
namespace {

// The share of a kernel's tiles that a `mask_block` would leave if it showed a quarter of its
// blocks at random. A tile that lies across several is seldom hidden.
float share_left_by_blocks(const fmha_kernel* kernel, const Outline& o) {
  const auto straddled = [](int64_t tile, int64_t block) {
    return float(tile + block - std::gcd(tile, block)) / block;
  };
  const float rows = o.length <= o.block_rows
                         ? 1
                         : straddled(std::min<int64_t>(kernel->tile[0], o.length), o.block_rows);
  return 1 - std::pow(0.75f, rows * straddled(kernel->tile[1], o.block_keys));
}

int64_t typical(int64_t longest, const fmha_tensor& starts, const fmha_tensor& packed,
                int64_t sequences) {
  if (!present(starts) || !starts.on_gpu || sequences == 0) return longest;
  return std::min(longest, ceil_div(packed.shape[2], sequences));
}

class Answers {
 public:
  // Inlined, the compiler would look its address up again for each field.
  [[gnu::noinline]] static Answers& of_this_thread() {
    static thread_local Answers answers;
    return answers;
  }

  // 0 until it is set.
  int32_t& rating(const fmha_kernel* kernel, const Outline& outline) {
    if (outline != outline_) outline_ = outline, ++question_;
    auto& answer = answers_[reinterpret_cast<uintptr_t>(kernel) / sizeof *kernel % kCount];
    if (answer.kernel != kernel || answer.question != question_) answer = {kernel, question_, 0};
    return answer.rating;
  }

 private:
  static constexpr int kCount = 128;

  Outline outline_;
  uint64_t question_;
  struct {
    const fmha_kernel* kernel;
    uint64_t question;
    int32_t rating;
  } answers_[kCount];
};

}  // namespace

Outline::Outline(const fmha_problem& problem, const fmha_device_info* device) {
  const fmha_attention& a = problem.attention;
  sequences = a.sequences, heads = a.q.shape[1], kv_heads = a.k.shape[1];
  tokens = a.q.shape[0] * a.q.shape[2];
  longest = a.max_q_len, most_keys = a.max_kv_len;
  if (a.top_left && !present(a.q_offset)) {
    most_keys = clamp_to(a.offset + longest + a.window_right, 0, most_keys);
  }
  length = typical(longest, a.seqstart_q, a.q, sequences);
  keys = typical(most_keys, a.seqstart_k, a.k, sequences);
  window_left = a.window_left, window_right = a.window_right;
  d = a.q.shape[3], dv = a.v.shape[3], element_bytes = element_size(a.q.dtype);
  kv_element_bytes = element_size(a.k.dtype);
  piece_bytes = std::min(cuda::piece_bytes(a.k), cuda::piece_bytes(a.v));
  keys_differ = sequences > 1 && (present(a.kv_eff_lens) || present(a.seqstart_k) ||
                                  present(a.q_offset) || has_padding_mask(a));
  lengths_differ = present(a.seqstart_q) || present(a.q_eff_lens);
  page_size = page_size_of(a);
  reads_cache = page_size || a.k.shape[2] > 2 * a.q.shape[2];
  const bool has_loose_bias = present(a.bias) && !has_plain_rows(a.bias);
  loose_bias_bytes = has_loose_bias ? distinct_rows(a.bias) * a.bias.shape[3] * element_bytes : 0;
  block_rows = a.mask_block.rows, block_keys = a.mask_block.keys;
  multiprocessors = device->multiprocessors;
  features = problem.features & ~FMHA_LSE;  // so that it changes no split, and so no bits
  if (features & FMHA_BATCH_INVARIANT) forget_batch();
}

// Puts a middling batch in its place, so that every batch gets the same kernel.
void Outline::forget_batch() {
  sequences = 8, length = longest = 256, tokens = sequences * length, keys = most_keys = 4096;
  window_left = window_right = FMHA_UNBOUNDED;
  keys_differ = lengths_differ = reads_cache = page_size = loose_bias_bytes = 0;
  piece_bytes = 8;
  features &= FMHA_BATCH_INVARIANT | FMHA_BIAS | FMHA_ALIBI | FMHA_SOFTCAP;
}

Load load_of(const Outline& o, int64_t group, int tile_rows, int tile_keys) {
  const float length = std::max<int64_t>(o.length, 1), sequences = o.sequences;
  const float tokens = std::min<float>(sequences * length, o.tokens);
  const float rows = std::min<float>(length * group, tile_rows);
  const float runs = std::max(tokens / length * whole(length * group / tile_rows), sequences);

  // Under a causal mask the last rows see the most keys, and each row before them one fewer.
  const float span = rows / group, band = o.window_left + o.window_right, reach = o.keys;
  const float most = std::min(reach, band + span);
  const float fall = std::clamp((length - span) / 2 - o.window_right, 0.f, reach / 2);
  const float steps = std::max(whole(most / tile_keys), 1.f);

  const float keys = std::min(reach, band + length) * tokens / length;
  return {.jobs = std::max(runs * o.heads / group, 1.f),
          .mean_steps = std::max(steps - std::max(most - (reach - fall), 0.f) / tile_keys, 1.f),
          .most_steps = steps,
          .rows = rows,
          .bytes = (tokens * o.heads * o.element_bytes + keys * o.kv_heads * o.kv_element_bytes) *
                   (o.d + o.dv),
          .partial_bytes = tokens * o.heads * o.dv * sizeof(float)};
}

[[gnu::flatten]] int32_t rate_by(float (*estimate)(const fmha_kernel*, const Outline&),
                                 const fmha_kernel* kernel, const fmha_problem& problem,
                                 const fmha_device_info* device) {
  const Outline outline(problem, device);
  int32_t& rating = Answers::of_this_thread().rating(kernel, outline);
  if (rating == 0) {
    const float share =
        outline.features & FMHA_MASK_BLOCK ? share_left_by_blocks(kernel, outline) : 1;
    rating = rating_of(share * estimate(kernel, outline));
  }
  return rating;
}

}  // namespace fmha::cuda
