// Draws a chart. A block takes one line, and has a thread for each of its rows.
#pragma once

#include "device/masking.cuh"
#include "device/overlap.cuh"
#include "device/running_sum.cuh"
#include "sparse/chart.cuh"

namespace fmha::cuda::sparse {

class Survey {
 public:
  static constexpr int kSharedBytes = 0;

  static FMHA_DEVICE void run(const SurveyParams& params) { draw(params.problem, params.chart); }

  // Returns the block's line, once its patches are written.
  static FMHA_DEVICE Line draw(const Problem& p, const Chart& chart) {
    __shared__ Shared shared;
    if (threadIdx.x < kBands * FMHA_MAX_KEY_RANGES) {
      shared.hulls[threadIdx.x % kBands][threadIdx.x / kBands] = {no_keys(), all_keys()};
    }
    await_previous_kernel();
    admit_next_kernel();
    const Survey survey(p, chart, shared);
    const Line line = survey.rows_ > 0 ? survey.draw_line() : Line{-1};
    if (threadIdx.x == 0) chart.lines[blockIdx.x] = shared.line = line;
    __syncthreads();
    return shared.line;
  }

 private:
  static FMHA_DEVICE Keys no_keys() { return {INT32_MAX, 0}; }
  static FMHA_DEVICE Keys all_keys() { return {0, INT32_MAX}; }

  static constexpr int kBatch = 32;  // patches

  // Of the ranges that have one number, in a band's rows.
  struct Hull {
    Keys any;  // has every key that one of them shows
    Keys all;  // has no key that one of them hides and the window does not
  };

  struct Shared {
    Hull hulls[kBands][FMHA_MAX_KEY_RANGES];
    int patches, words[most_patches(FMHA_MAX_KEY_RANGES, kBands)];  // unless it has every word
    Patch batch[kBatch];
    Line line;
  };

  struct Coverage {
    bool shows, hides;
  };

  FMHA_DEVICE Survey(const Problem& p, const Chart& chart, Shared& shared)
      : p_(p),
        chart_(chart),
        shared_(shared),
        patches_(chart.patches + int64_t{blockIdx.x} * chart.capacity),
        first_head_(blockIdx.x / chart.count * chart.group.value) {
    const int line = blockIdx.x % chart.count;
    const auto first_line = [&](int i) { return chart.first_line(i, query_span(p, i).start); };
    sequence_ = chart.per_sequence ? line / chart.per_sequence
                                   : last_starting_by(line, p.sequences, first_line);
    tile_ = line - first_line(sequence_);
    const int q_len = query_span(p, sequence_).length;
    kv_len_ = key_span(p, sequence_).length;
    diagonal_ = diagonal_of(p, sequence_, q_len, kv_len_);
    const int64_t left =
        int64_t{q_len} * chart.group.value - int64_t{tile_} * chart.tile_rows.value;
    rows_ = tile_ < 0 ? 0 : clamp_to(left, 0, chart.tile_rows.value);
  }

  // Without `key_ranges`, a row has one that hides nothing.
  FMHA_DEVICE int ranges() const { return max(p_.ranges, 1); }
  FMHA_DEVICE int bands() const { return (rows_ - 1) / chart_.band_rows + 1; }
  FMHA_DEVICE uint32_t in_run(int row) const { return tile_ * chart_.tile_rows.value + row; }
  FMHA_DEVICE int token_of(int row) const { return chart_.group.quotient(in_run(row)); }

  // Only the first warp's result is right.
  FMHA_DEVICE Line draw_line() const {
    __syncthreads();
    read_ranges();
    __syncthreads();
    const bool has_every_word = chart_.capacity == chart_.words;
    if (!has_every_word) {
      if (threadIdx.x < 32) place_patches();
      __syncthreads();
    }
    const int count = has_every_word ? chart_.words : shared_.patches;
    int shown = 0;
#pragma unroll 1
    for (int first = 0; first < count; first += kBatch) {
      const int batch = min(count - first, kBatch);
#pragma unroll 1
      for (int i = threadIdx.x / 32; i < batch; i += blockDim.x / 32) {
        fill(shared_.batch[i], has_every_word ? first + i : shared_.words[first + i]);
      }
      __syncthreads();
      if (threadIdx.x < 32) shown += rank_and_store(first, batch, has_every_word, shown);
      __syncthreads();
    }
    return {sequence_, tile_, count, shown};
  }

  // It may be reversed, and reach outside the keys.
  FMHA_DEVICE Keys range_of(int head, int token, int r) const {
    if (r >= p_.ranges) return r == 0 ? all_keys() : no_keys();
    const auto bound = [&](int i) {
      return int(
          clamp_to(load_index(p_.key_ranges, sequence_, head, token, 2 * r + i), 0, INT32_MAX));
    };
    return {bound(0), bound(1)};
  }

  FMHA_DEVICE void read_ranges() const {
    if (threadIdx.x / 32 * 32 >= chart_.tile_rows.value) return;
    const int row = min(int(threadIdx.x), rows_ - 1), token = token_of(row);
    const int head = first_head_ + chart_.group.remainder(in_run(row));
    const Keys window = visible_keys(p_, token + diagonal_, kv_len_);
    Bounds* const bounds = chart_.bounds_at(p_, blockIdx.x) + threadIdx.x * p_.range_pairs;
#pragma unroll 1
    for (int pair = 0; pair < p_.range_pairs; ++pair) {
      const Keys ranges[] = {range_of(head, token, 2 * pair), range_of(head, token, 2 * pair + 1)};
      Bounds cut;
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const Keys any =
            add_to_hull(shared_.hulls[row / chart_.band_rows][2 * pair + i], ranges[i], window);
        cut.begin[i] = min(any.begin, any.end), cut.end[i] = any.end;
      }
      if (threadIdx.x < chart_.tile_rows.value) bounds[pair] = cut;
    }
  }

  // The warp's rows are in one band. Returns the keys that are in both the range and the window.
  static FMHA_DEVICE Keys add_to_hull(Hull& hull, Keys range, Keys window) {
    const bool is_blind = window.begin >= window.end;
    Keys any{max(range.begin, window.begin), min(range.end, window.end)};
    if (any.begin >= any.end) any = no_keys();
    lower(hull.any.begin, any.begin), raise(hull.any.end, any.end);
    raise(hull.all.begin, is_blind || range.begin <= window.begin ? 0 : range.begin);
    lower(hull.all.end, is_blind || range.end >= window.end ? INT32_MAX : range.end);
    return any;
  }

  static FMHA_DEVICE void lower(int& bound, int own) {
    const int least = __reduce_min_sync(kAllLanes, own);
    if (lane() == 0) atomicMin(&bound, least);
  }
  static FMHA_DEVICE void raise(int& bound, int own) {
    const int greatest = __reduce_max_sync(kAllLanes, own);
    if (lane() == 0) atomicMax(&bound, greatest);
  }

  // A word that holds a hull's bound starts a patch, and so does the word after it.
  FMHA_DEVICE void place_patches() const {
    int count = 0;
    for (int word = 0; word < chart_.words; ++count) {
      if (lane() == 0) shared_.words[count] = word;
      int next = INT32_MAX;
      for (int i = lane(); i < bands() * ranges(); i += 32) {
        const Hull hull = shared_.hulls[i / ranges()][i % ranges()];
        for (const int bound : {hull.any.begin, hull.any.end, hull.all.begin, hull.all.end}) {
          const int its_word = bound / (32 * chart_.tile_keys);
          if (its_word >= word) next = min(next, max(its_word, word + 1));
        }
      }
      word = __reduce_min_sync(kAllLanes, next);
    }
    if (lane() == 0) shared_.patches = count;
  }

  // Each lane takes a tile of keys.
  FMHA_DEVICE void fill(Patch& patch, int word) const {
    const int first = (32 * word + lane()) * chart_.tile_keys;
    const Keys tile{first, first + chart_.tile_keys};
    if (lane() == 0) patch = {word};
#pragma unroll 1
    for (int band = 0; band < bands(); ++band) {
      Coverage found = by_ranges(band, tile);
      if (p_.has_blocks && found.shows) {
        const Coverage blocks = by_blocks(band, tile);
        found = {blocks.shows, found.hides || blocks.hides};
      }
      const uint32_t shown = __ballot_sync(kAllLanes, found.shows);
      const uint32_t broken = shown & __ballot_sync(kAllLanes, found.hides);
      if (lane() == 0) patch.shown[band] = shown, patch.broken[band] = broken;
    }
  }

  FMHA_DEVICE Coverage by_ranges(int band, Keys tile) const {
    Coverage found{false, true};
#pragma unroll 1
    for (int r = 0; r < ranges(); ++r) {
      const auto [any, all] = shared_.hulls[band][r];
      found.shows |= max(tile.begin, any.begin) < min(tile.end, any.end);
      found.hides &= tile.begin < all.begin || tile.end > all.end;
    }
    return found;
  }

  FMHA_DEVICE Coverage by_blocks(int band, Keys tile) const {
    const fmha_tensor& mask = p_.mask;
    const auto entries = [&](int axis, const Divisor& size, int first, int last) {
      return mask.stride[axis] ? Keys{int(size.quotient(first)), int(size.quotient(last)) + 1}
                               : Keys{0, 1};
    };
    const int top = band * chart_.band_rows, bottom = min(top + chart_.band_rows, rows_) - 1;
    const Keys rows = entries(2, p_.block_rows, token_of(top), token_of(bottom));
    const Keys columns = entries(3, p_.block_keys, tile.begin, min(tile.end, kv_len_) - 1);
    const int heads = mask.stride[1] ? chart_.group.value : 1;
    Coverage found{};
#pragma unroll 1
    for (int i = 0; i < heads * rows.count() && !(found.shows && found.hides); ++i) {
      const int64_t row =
          offset_of(mask, sequence_, first_head_ + i % heads, rows.begin + i / heads);
#pragma unroll 4
      for (int column = columns.begin; column < columns.end; ++column) {
        const bool shows = mask_shows(mask, row + column * mask.stride[3]);
        found.shows |= shows, found.hides |= !shows;
      }
    }
    return found;
  }

  // Returns how many tiles the batch shows.
  FMHA_DEVICE int rank_and_store(int first, int count, bool has_every_word, int before) const {
    Patch patch = shared_.batch[min(lane(), count - 1)];
    const int next = first + lane() + 1;
    const int end = has_every_word           ? next
                    : next < shared_.patches ? shared_.words[next]
                                             : chart_.words;
    const int shown = lane() < count ? (end - patch.word) * __popc(patch.shown_in_any()) : 0;
    const int through = running_sum(shown);
    patch.shown_before = before + through - shown;
    if (lane() < count) patches_[first + lane()] = patch;
    return __shfl_sync(kAllLanes, through, 31);
  }

  const Problem& p_;
  const Chart& chart_;
  Shared& shared_;
  Patch* const patches_;
  const int first_head_;
  int sequence_, tile_, rows_, kv_len_, diagonal_;
};

}  // namespace fmha::cuda::sparse
