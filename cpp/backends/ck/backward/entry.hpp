// A backward workgroup. It owns a tile of keys for one query head, and CK's loop streams the rows
// that see them.
#pragma once

#include "backward/config.hpp"
#include "shared/device/padding.hpp"
#include "shared/device/tile.hpp"

namespace fmha::ck::backward {

template <typename Config>
struct Workgroup {
  using T = typename Config::T;
  static constexpr Spec kSpec = Config::kSpec;

  const Job& job;
  const fmha_attention& a = job.problem;
  const int tile = job.first_tile + blockIdx.x, first_key = tile * kSpec.keys;
  const int head = job.first_head + blockIdx.y;
  const Sequence sequence = find_sequence(a, job.first_sequence + blockIdx.z);
  const Band band{a, sequence};

  template <int tile_rows, int channels>
  __device__ auto input(const fmha_tensor& t, const Tokens& tokens, int own_head, int first) const {
    const auto view = matrix_view<kSpec.alignment, tile_rows, channels>(
        token_in<T>(t, tokens, own_head), tokens.length, t.shape[3], t.stride[2]);
    return window_on<tile_rows, channels>(view, first);
  }

  template <typename Real>
  __device__ auto one_for_each_row(const fmha_tensor& t) const {
    using namespace ck_tile;
    Real* const first = (Real*)token_in<Real>(t, sequence.queries, head);
    return window_on<kSpec.rows>(make_naive_tensor_view_packed<address_space_enum::global>(
        first, make_tuple(band.rows), number<kSpec.rows>{}));
  }

  __device__ int copy() const { return uniform(uint32_t(tile) % job.dq_copies); }

  // Its rows are as wide as the tile, so only the buffer's size has to stop an addition.
  __device__ auto dq_sums() const {
    using namespace ck_tile;
    if constexpr (Config::gives(Part::dq)) {
      auto* const first = token_in<float>(job.dq, sequence.queries, head * job.dq_copies + copy());
      return window_on<kSpec.rows, kSpec.head_dim>(
          make_naive_tensor_view<address_space_enum::global, memory_operation_enum::atomic_add>(
              (float*)first, make_tuple(present(job.dq) ? band.rows : 0, kSpec.head_dim),
              make_tuple(kSpec.head_dim, 1), number<1>{}, number<1>{}));
    } else {
      return window_on<kSpec.rows, kSpec.head_dim>(FunctionView<float, 2, 1, Discard>{});
    }
  }

  __device__ auto dbias_sums() const {
    const int key_shift = job.dbias.wraps_keys ? (copy() - tile) * kSpec.keys : 0;
    const FunctionView<float, 2, 1, ScoreGradients> view{
        {job.dbias, band, sequence.number, head, kSpec.rows, key_shift}};
    return window_on<kSpec.rows, kSpec.keys>(view, 0, first_key);
  }

  __device__ __forceinline__ Range rows_to_visit() const {
    const Range keys{first_key, min(first_key + kSpec.keys, band.keys)}, rows = band.rows_of(keys);
    if (!(kSpec.features() & FMHA_KEY_RANGES) || !present(a.key_ranges)) return rows;
    return rows_in_ranges({a, band, sequence.number, head}, keys, rows);
  }

  // Returns the tiles of dk and dv.
  __device__ __forceinline__ auto sweep() const {
    __shared__ __attribute__((aligned(16))) char lds[Config::kLdsBytes];
    const Tokens &queries = sequence.queries, &keys = sequence.keys;
    const int kv_head = kv_head_of(a, head);
    const auto unused = no_window<kSpec.rows, kSpec.keys>();
    typename Config::WeightDropper dropper(job, sequence.number, head);
    const Adjuster<typename Config::ScoreLayout, kSpec.dtype, kSpec.features()> adjuster(
        a, band, sequence.number, head);
    float* last_score = nullptr;
    const float scale = uniform_float(a.scale);
    // clang-format off
    return typename Config::Loop{}(
        lds,
        input<kSpec.rows, kSpec.head_dim>(a.q, queries, head, 0),
        input<kSpec.keys, kSpec.head_dim>(a.k, keys, kv_head, first_key),
        input<kSpec.keys, kSpec.head_dim_v>(a.v, keys, kv_head, first_key),
        /*bias*/ unused, /*dropout's bytes*/ unused,
        input<kSpec.rows, kSpec.head_dim_v>(job.dout, queries, head, 0),
        one_for_each_row<LongSum<T>>(a.lse), one_for_each_row<float>(job.deltas),
        dq_sums(), dbias_sums(),
        Mask<Config>{rows_to_visit(), adjuster, last_score}, ScoreFinder{&last_score},
        scale, uniform_float(a.scale * M_LOG2E),
        /*dropout's scale, and both together*/ 1, scale, dropper);
    // clang-format on
  }

  __device__ __forceinline__ void clear_padding(const fmha_tensor& gradient) const {
    const Crew crew{.first_head = uint32_t(head),
                    .heads = 1,
                    .member = blockIdx.x,
                    .members = gridDim.x,
                    .waves = kSpec.waves.count};
    with_type<T>(gradient, [&](auto zero) { fill_padding(gradient, zero, sequence.keys, crew); });
  }

  __device__ __forceinline__ void store(const fmha_tensor& gradient, auto& sums) const {
    with_type<T>(gradient, [&]<typename Stored>(Stored) {
      Global<Stored>* const first = token_in<Stored>(gradient, sequence.keys, head, first_key);
      const int64_t stride = gradient.stride[2];
      store_rows<Stored, kSpec.alignment>(sums, gradient.shape[3], [&](int in_tile) {
        return first_key + in_tile < band.keys ? first + in_tile * stride : nullptr;
      });
    });
  }
};

template <typename Config>
__device__ __forceinline__ void enter(const Job& job) {
  const Workgroup<Config> own{job};
  if (job.first_tile == 0) {
    if (Config::gives(Part::dk)) own.clear_padding(job.dk);
    if (Config::gives(Part::dv)) own.clear_padding(job.dv);
  }
  if (own.first_key >= own.band.keys) return;
  auto [dk, dv] = own.sweep();
  if (Config::gives(Part::dk)) own.store(job.dk, dk);
  if (Config::gives(Part::dv)) own.store(job.dv, dv);
}

}  // namespace fmha::ck::backward
