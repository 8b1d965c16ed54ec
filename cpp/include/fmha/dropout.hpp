// The one generator of dropout masks, so that a seed means the same on every back end.
#pragma once

#include "fmha/tensor.hpp"

namespace fmha {

// Philox4x32 with seven rounds. `Word` is uint32_t, or a vector of them whose `multiply` gives
// both halves of each lane's product.
struct Philox {
  static constexpr int kRounds = 7;

  template <class Word, class Multiply>
  FMHA_INLINE static void scramble(Word (&x)[4], uint64_t key, Multiply multiply) {
    uint32_t low_key = uint32_t(key), high_key = uint32_t(key >> 32);

    for (int round = 0; round < kRounds; ++round) {
      Word high0, low0, high1, low1;
      multiply(x[0], 0xD2511F53u, high0, low0);
      multiply(x[2], 0xCD9E8D57u, high1, low1);
      x[0] = high1 ^ x[1] ^ low_key;
      x[1] = low1;
      x[2] = high0 ^ x[3] ^ high_key;
      x[3] = low0;
      low_key += 0x9E3779B9;
      high_key += 0xBB67AE85;
    }
  }

  struct MultiplyWords {
    FMHA_INLINE void operator()(uint32_t a, uint32_t b, uint32_t& high, uint32_t& low) const {
      const uint64_t product = uint64_t(a) * b;
      high = uint32_t(product >> 32);
      low = uint32_t(product);
    }
  };
};

// A problem's mask. Each weight has a random byte, and is kept if that is below `threshold`.
// One draw gives the bytes of one key in 16 rows: in an aligned block of 32, either rows 0-7 and
// 16-23, or rows 8-15 and 24-31. Rows and keys count from the start of their sequence.
struct Dropout {
  uint64_t seed, offset;
  int64_t heads;       // in the caller's problem
  uint32_t threshold;  // 0 to 255; or 256, with no dropout
  // A seed and an offset on the GPU, which `loaded` adds to the two above.
  const int64_t* pair;
  int64_t pair_stride;

  FMHA_INLINE bool is_on() const { return threshold < 256; }

  // What a kept weight is multiplied by.
  template <class Real>
  FMHA_INLINE Real scale() const {
    return threshold ? Real(256) / Real(threshold) : Real(0);
  }

  // A GPU kernel draws from this. On the CPU there is nothing to load.
  FMHA_INLINE Dropout loaded() const {
    if (!pair) return *this;
    return {
        seed + uint64_t(pair[0]), offset + uint64_t(pair[pair_stride]), heads, threshold, {}, 0};
  }

  // The first of a head's 64 offsets.
  FMHA_INLINE uint64_t stream(int64_t sequence, int64_t head) const {
    return offset + uint64_t(sequence * heads + head) * 64;
  }

  FMHA_INLINE static void counter(uint64_t stream, uint32_t row, uint32_t key, uint32_t (&x)[4]) {
    const uint64_t position = stream + 32 * (row >> 3 & 1) + key % 32;
    x[0] = uint32_t(position);
    x[1] = uint32_t(position >> 32);
    x[2] = row / 32;
    x[3] = key / 32;
  }

  // The draw that has this row's byte, as little-endian words.
  FMHA_INLINE void draw(uint64_t stream, uint32_t row, uint32_t key, uint32_t (&words)[4]) const {
    counter(stream, row, key, words);
    Philox::scramble(words, seed, Philox::MultiplyWords{});
  }

  FMHA_INLINE static constexpr int byte_of(uint32_t row) { return 8 * (row >> 4 & 1) + row % 8; }

  // For one weight. It throws 15 bytes away.
  FMHA_INLINE bool keeps(uint64_t stream, uint32_t row, uint32_t key) const {
    uint32_t w[4];
    draw(stream, row, key, w);
    const int byte = byte_of(row);
    const uint32_t word = byte < 8 ? (byte < 4 ? w[0] : w[1]) : (byte < 12 ? w[2] : w[3]);
    return (word >> byte % 4 * 8 & 255) < threshold;
  }
};

// Of attention or its backward pass. Sequences and heads are the problem's own, even in a chunk.
FMHA_INLINE Dropout dropout_of(const fmha_problem& problem) {
  const fmha_attention& a = problem.attention;
  const fmha_origin& origin = problem.origin;
  Dropout dropout{a.dropout_seed,
                  a.dropout_offset,
                  origin.heads,
                  problem.features & FMHA_DROPOUT ? uint32_t(a.dropout_threshold) : 256,
                  present(a.seed) ? static_cast<const int64_t*>(a.seed.data) : nullptr,
                  a.seed.stride[0]};
  dropout.offset = dropout.stream(origin.sequence, origin.head);
  return dropout;
}

}  // namespace fmha
