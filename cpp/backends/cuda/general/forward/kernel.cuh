// The attention kernel that takes every dtype, head dim, stride and option, without tensor cores.
#pragma once

#include "device/dropout.cuh"
#include "device/scores.cuh"
#include "device/stored.cuh"
#include "general/shared/panel.cuh"
#include "split_kv/stretches.cuh"
#include "split_kv/trim.cuh"

namespace fmha::cuda::general::forward {

using split_kv::Params;
using split_kv::Row;
using split_kv::Work;

// A warp keeps the same rows in both products and in the softmax between them. There, a team of
// neighbouring lanes takes each row. With kMixed, T is float and each array has a dtype of its own.
template <class T, int kRows, int kDimV, bool kMixed, bool kSparse>
class Kernel {
  using Real = RealOf<T>;
  using Partial = PartialSoftmax<Real>;
  static constexpr int M = kRows / 16, kKeys = kWidth, kTeam = kThreads / kRows;
  static constexpr int kOwnKeys = kKeys / kTeam;  // of a tile, for each member of a team
  using Places = AlongRows<kOwnKeys, kTeam>;
  static constexpr int kPanels = (kDimV + kWidth - 1) / kWidth;

  // Rows of q, k or v.
  template <int kCount>
  struct Sources {
    const void* rows[kCount];  // null past the last key
    float scales[kMixed ? kCount : 2];

    FMHA_DEVICE void set(int i, const fmha_tensor& t, const void* origin, int64_t offset) {
      rows[i] =
          static_cast<const char*>(origin) + offset * (kMixed ? element_size(t.dtype) : sizeof(T));
    }
  };

  struct Shared {
    Panel<Real, kRows> left;   // queries, then scores and weights
    Panel<Real, kKeys> right;  // keys, then values
    Sources<kRows> queries;
    Sources<kKeys> sides[2];
    Real factor[kRows];
  };

  struct EarlierChains {
    Carry<Real, kPanels * M * 4> out;
    Partial softmax;
  };

 public:
  static constexpr int kSharedBytes = sizeof(Shared);

  static FMHA_DEVICE void run(const Params& params) {
    extern __shared__ __align__(128) unsigned char memory[];
    __shared__ Work work;
    if (!split_kv::claim_work(params, work, [] {})) return;
    if constexpr (kSparse) {
      split_kv::begin_stretches<kChainTerms<T>>(params, work);
    } else {
      split_kv::trim_to_mask(params, work);
    }
    Kernel block(params, work, *reinterpret_cast<Shared*>(memory));
    EarlierChains earlier;
    const auto attend_keys = [&](Keys keys) {
#pragma unroll 1
      for (int key = keys.begin; key < keys.end; key += kKeys) block.attend_tile(key);
    };
    const Keys& share = kSparse ? work.share : work.keys;
    in_chains<kChainTerms<T>>(
        share.begin, share.end,
        [&](int first, int last) {
          split_kv::for_stretches<kChainTerms<T>, kSparse>(params, work, {first, last}, attend_keys,
                                                           [] {});
        },
        [&] { block.set_aside(earlier); }, [&] { block.take_back(earlier); });
    block.store();
  }

 private:
  FMHA_DEVICE Kernel(const Params& params, const Work& work, Shared& shared)
      : params_(params), p_(params.problem), work_(work), shared_(shared) {
    if (member() > 0) return;
    shared.queries.set(team(), p_.q, p_.q.data, work.row_offset(p_.q, team_row()));
    if constexpr (kMixed) {
      shared.queries.scales[team()] = scale_at(p_.q_scale, work.row_offset(p_.q_scale, team_row()));
    }
  }

  static FMHA_DEVICE int team() { return threadIdx.x / kTeam; }
  static FMHA_DEVICE int member() { return threadIdx.x % kTeam; }
  FMHA_DEVICE Row team_row() const { return work_.row(params_.partition, team()); }
  FMHA_DEVICE bool has_rows() const { return threadIdx.x / 32 * 2 * M < work_.rows; }

  template <class Join>
  static FMHA_DEVICE Real across_team(Real x, Join join) {
#pragma unroll
    for (int step = 1; step < kTeam; step *= 2) x = join(x, __shfl_xor_sync(kAllLanes, x, step));
    return x;
  }

  template <int kCount>
  static FMHA_DEVICE void fill(Panel<Real, kCount>& panel, const Sources<kCount>& sources,
                               const fmha_tensor& t, int first_channel) {
    const int channels = int(t.shape[3]) - first_channel;
    const auto fill_from = [&]<class Stored>(Stored) {
      panel.fill(
          [&](int row, int c) {
            const auto* from = static_cast<const Stored*>(sources.rows[row]);
            return from && c < channels ? from + (first_channel + c) * t.stride[3] : nullptr;
          },
          [&](int row, Stored x) { return kMixed ? sources.scales[row] * widen(x) : widen(x); });
    };
    if constexpr (kMixed) {
      with_stored_type(t.dtype, fill_from);
    } else {
      fill_from(T{});
    }
  }

  FMHA_DEVICE void attend_tile(int key) {
    find_keys(key);
    multiply_keys();
    if (has_rows()) weigh(key);
    multiply_values(min(work_.keys.end - key, kKeys));
  }

  FMHA_DEVICE void set_aside(EarlierChains& earlier) {
    earlier.out.take_from(out_[0][0]);
    earlier.softmax = softmax_;
    softmax_.sum = 0;
  }

  FMHA_DEVICE void take_back(EarlierChains& earlier) {
    const Real factor = softmax_.add(earlier.softmax);
    __syncwarp();
    if (member() == 0) shared_.factor[team()] = factor;
    __syncwarp();
    earlier.out.add_to(out_[0][0],
                       [&](int i) { return shared_.factor[thread_row() * M + i / 4 % M]; });
  }

  FMHA_DEVICE void find_keys(int first_key) {
    if (threadIdx.x >= 2 * kKeys) return;
    const split_kv::Side side = threadIdx.x < kKeys ? split_kv::kKeySide : split_kv::kValueSide;
    const fmha_tensor& t = tensor_of(p_, side);
    Sources<kKeys>& sources = shared_.sides[side];
    const int i = threadIdx.x % kKeys;
    const split_kv::KeyPlace place = work_.place_of(p_, min(first_key + i, work_.keys.end - 1));
    sources.set(i, t, work_.origins[side], place.offset_in(t));
    if (first_key + i >= work_.keys.end) sources.rows[i] = nullptr;
    if constexpr (kMixed) {
      sources.scales[i] = present(scales_of(p_, side)) ? *work_.scale_of(p_, side, place) : 1;
    }
  }

  FMHA_DEVICE void multiply_keys() {
    Real products[M][4] = {};
    const int channels = p_.q.shape[3];
    for (int channel = 0; channel < channels; channel += kWidth) {
      __syncthreads();
      fill(shared_.left, shared_.queries, p_.q, channel);
      fill(shared_.right, shared_.sides[split_kv::kKeySide], p_.k, channel);
      __syncthreads();
      if (!has_rows()) continue;
      Real sum[M][4] = {};
      multiply_transposed(sum, shared_.left, shared_.right, min(channels - channel, kWidth));
#pragma unroll
      for (int i = 0; i < 4 * M; ++i) products[i / 4][i % 4] += sum[i / 4][i % 4];
    }
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 4 * M; ++i) {
      shared_.left.at[thread_row() * M + i / 4][thread_column() + 16 * (i % 4)] =
          products[i / 4][i % 4];
    }
    __syncwarp();
  }

  // Bit i is set if the row sees this thread's i-th key from `first` on.
  FMHA_DEVICE uint32_t seen_keys(Row row, Keys visible, int first) const {
    uint32_t seen = 0;
#pragma unroll
    for (int i = 0; i < kOwnKeys; ++i) {
      const int key = first + i * kTeam;
      if (key >= visible.begin && key < visible.end) seen |= 1u << i;
    }
    if (kSparse && work_.is_broken(first - member(), kKeys)) {
#pragma unroll 1
      for (int half = 0; half < 2; ++half) {
        uint32_t run[1];
        split_kv::find_shown(run, params_, work_, {team()}, sparse::Run{first + 32 * half}, 32);
#pragma unroll
        for (int i = 0; i < kOwnKeys / 2; ++i) {
          seen &= ~((~run[0] >> i * kTeam & 1) << (half * kOwnKeys / 2 + i));
        }
      }
    }
    if (!work_.is_masked) return seen;
    const int64_t offset = offset_of(p_.mask, work_.sequence, row.head, row.index, first);
#pragma unroll 1
    for (int i = 0; i < kOwnKeys; ++i) {
      if (seen >> i & 1 && !mask_shows(p_.mask, offset + i * kTeam * p_.mask.stride[3]))
        seen ^= 1u << i;
    }
    return seen;
  }

  // The options take all of a thread's scores together, so that each is tested for only once.
  FMHA_DEVICE void weigh(int first_key) {
    const Row row = team_row();
    const RowOptions<Real> options[] = {
        row_options<Real>(p_, work_.sequence, row.head, row.index, work_.position(row))};
    const Keys visible = visible_keys(p_, row.index + work_.diagonal, work_.keys.end);
    const int first = first_key + member();
    const uint32_t seen = seen_keys(row, visible, first);
    Real* own = &shared_.left.at[team()][member()];

    Real s[kOwnKeys], top = -kInfinity;
#pragma unroll
    for (int i = 0; i < kOwnKeys; ++i) s[i] = own[i * kTeam];
    apply_options<Exact<Real>, Places>(s, p_, options, {.first = first, .end = work_.keys.end});
#pragma unroll
    for (int i = 0; i < kOwnKeys; ++i) {
      if (!(seen >> i & 1)) s[i] = -kInfinity;
      top = fmax(top, s[i]);
    }
    const Real factor = softmax_.raise(across_team(top, [](Real a, Real b) { return fmax(a, b); }));
    if (member() == 0) shared_.factor[team()] = factor;

    Real sum = 0;
#pragma unroll
    for (Real& x : s) sum += x = softmax_.weight(x);
    if (p_.dropout.is_on()) {
      Kept<Places, kOwnKeys>(p_, {work_.sequence, row.head, row.index, first}).drop(s);
    }
#pragma unroll
    for (int i = 0; i < kOwnKeys; ++i) own[i * kTeam] = s[i];
    softmax_.sum += across_team(sum, [](Real a, Real b) { return a + b; });
  }

  FMHA_DEVICE void multiply_values(int keys) {
#pragma unroll 1
    for (int panel = 0; panel * kWidth < p_.v.shape[3]; ++panel) {
      __syncthreads();
      fill(shared_.right, shared_.sides[split_kv::kValueSide], p_.v, panel * kWidth);
      __syncthreads();
      if (!has_rows()) continue;
      Real sum[M][4] = {};
      multiply(sum, shared_.left, shared_.right, keys);
      // A register array takes only constant indices.
#pragma unroll
      for (int known = 0; known < kPanels; ++known) {
        if (known != panel) continue;
#pragma unroll
        for (int i = 0; i < 4 * M; ++i) {
          Real& out = out_[known][i / 4][i % 4];
          out = out * shared_.factor[thread_row() * M + i / 4] + sum[i / 4][i % 4];
        }
      }
    }
  }

  FMHA_DEVICE void store() {
    const split_kv::Partition& partition = params_.partition;
    const bool is_split = work_.is_split();
    __syncwarp();
    if (member() == 0 && team() < work_.rows) {
      const Row row = team_row();
      if (is_split) {
        static_cast<Partial*>(partition.partial_softmax)[work_.partial_index(partition, team())] =
            softmax_;
      } else {
        const auto [factor, lse] = work_.template close<Exact<Real>>(p_, row, softmax_);
        shared_.factor[team()] = factor;
        store_lse(p_, work_.row_offset(p_.lse, row), lse);
      }
    }
    __syncwarp();

    const int channels = p_.out.shape[3];
#pragma unroll
    for (int m = 0; m < M; ++m) {
      const int r = thread_row() * M + m;
      if (r >= work_.rows) break;
      if (is_split) {
        Real* to = static_cast<Real*>(partition.partial_out) +
                   work_.partial_index(partition, r) * channels;
        for_channels(m, [&](int channel, Real value) { to[channel] = value; });
      } else {
        const int64_t row = work_.row_offset(p_.out, work_.row(partition, r));
        const Real factor = shared_.factor[r];
        with_known_type<std::conditional_t<kMixed, void, T>>(p_.out.dtype, [&]<class Out>(Out) {
          Out* to = static_cast<Out*>(p_.out.data) + row;
          for_channels(m, [&](int channel, Real value) {
            const Real x = value * factor;
            to[channel * p_.out.stride[3]] = kMixed ? narrow_mean<Out>(x) : narrow<Out>(x);
          });
        });
      }
    }
  }

  template <class Body>
  FMHA_DEVICE void for_channels(int m, Body body) const {
#pragma unroll
    for (int i = 0; i < 4 * kPanels; ++i) {
      const int channel = i / 4 * kWidth + 4 * thread_column() + i % 4;
      if (channel < int(p_.out.shape[3])) body(channel, out_[i / 4][m][i % 4]);
    }
  }

  const Params& params_;
  const Problem& p_;
  const Work& work_;
  Shared& shared_;
  Partial softmax_ = Partial::empty();
  Real out_[kPanels][M][4] = {};
};

}  // namespace fmha::cuda::general::forward
