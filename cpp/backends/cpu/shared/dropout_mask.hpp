// Which weights dropout keeps, for a task's rows against one block of keys.
#pragma once

#include "shared/coverage.hpp"
#include "simd/integers.hpp"

namespace fmha::cpu::FMHA_VARIANT {

class DropoutMask {
 public:
  DropoutMask(const AttentionJob& job, Arena& arena)
      : job_(job),
        pitch_(job.tile.rows),
        bits_(arena.take<uint8_t>(job.dropout.is_on() ? job.tile.columns / 8 * pitch_ : 0)) {}

  void start_block() { undrawn_ = 0; }

  // A block's panels must come in order, since one draw may serve several of them.
  void draw(const Panel& panel) {
    undrawn_ = greater(undrawn_, panel.rows[0].index & -kSpan);
    for (; undrawn_ <= panel.last_row().index; undrawn_ += kSpan) draw_span(panel, undrawn_);
  }

  // All ones in the lanes that keep a key, of the vector at the task's `row`. It may say anything
  // of a key outside a row's window.
  FMHA_INLINE Words kept(int row, int key) const {
    return (widen_bytes(bits_ + (key >> 3) * pitch_ + row) & 1 << (key & 7)) != 0;
  }

  // Zeroes the dropped ones among a strip's operands. `row` is that of its first lane.
  FMHA_NOINLINE void apply(Strip strip, int row, Real* weights) const {
    const DropoutMask mask = *this;
    for (int key = strip.begin; key < strip.end; key += kPerOperand, weights += kPanel) {
      for (int lane = 0; lane < strip.vectors * kLanes; lane += kLanes) {
        Words keeps = mask.kept(row + lane, key);
        if constexpr (kPerOperand == 2)
          keeps = (keeps & 0xffff) | (mask.kept(row + lane, key + 1) & ~0xffff);
        store(weights + lane, load<Words>(weights + lane) & keeps);
      }
    }
  }

 private:
  // Two draws give one key's bytes for this many positions: each has two runs of eight.
  static constexpr int kSpan = 32, kRun = 8;
  // A lane draws for eight keys in turn, so that their bits make one byte for each row.
  static constexpr int kKeysPerPass = 8 * kLongLanes;

  // The high halves of the lanes hold rubbish throughout, which no product reads.
  struct Multiply {
    FMHA_INLINE void operator()(Longs a, uint32_t b, Longs& high, Longs& low) const {
      low = multiply_low_halves(a, b);
      high = low >> 32;
    }
  };

  FMHA_NOINLINE void draw_span(const Panel& panel, int32_t index) {
    const Task& task = panel.task;
    const int64_t first = panel.first_key, group = job_.group;
    const KeyRange keys =
        overlap(keys_in_any_window(job_.a, task, {index, 0}, {index + kSpan - 1, 0}),
                {first, first + job_.tile.columns});
    for (int32_t head = 0; head < group; ++head) {
      const uint64_t stream =
          job_.dropout.stream(task.sequence.index, head_of(job_, task, {index, head}));
      for (int32_t start = index; start < index + 2 * kRun; start += kRun) {
        const int64_t row = start * group + head - task.first_row;
        for (int64_t key = keys.begin & -kKeysPerPass; key < keys.end && row < task.rows;
             key += kKeysPerPass) {
          Longs runs[2];
          draw_runs(stream, start, key, runs);
          uint8_t* const bits = bits_ + (key - first) / 8 * pitch_;
          record(runs[0], row, task.rows, bits);
          record(runs[1], row + 2 * kRun * group, task.rows, bits);
        }
      }
    }
  }

  // Byte i of lane j of a run gets the bits of its row i, for the keys from `first + 8 * j`.
  FMHA_INLINE void draw_runs(uint64_t stream, int32_t index, int64_t first,
                             Longs (&runs)[2]) const {
    uint32_t of_key_0[4];
    Dropout::counter(stream, index, 0, of_key_0);
    Longs keys;
    FMHA_UNROLL for (int j = 0; j < kLongLanes; ++j) keys[j] = 8 * j;
    keys += first;
    Longs position = (of_key_0[0] | uint64_t{of_key_0[1]} << 32) + keys % 32;
    const Bytes threshold = Bytes{} + uint8_t(job_.dropout.threshold);
    runs[0] = runs[1] = Longs{};
    Longs bit = Longs{} + 0x0101010101010101;
    for (int turn = 0; turn < 8; ++turn, bit += bit, position += 1) {
      Longs x[4] = {position, position >> 32, Longs{} + of_key_0[2], keys / 32};
      Philox::scramble(x, job_.dropout.seed, Multiply{});
      FMHA_UNROLL for (int i = 0; i < 2; ++i) {
        const Longs bytes = (x[2 * i] & 0xffffffff) | x[2 * i + 1] << 32;
        runs[i] |= Longs(Bytes(bytes) < threshold) & bit;
      }
    }
  }

  // For the run of one head that starts at the task's `row`, which may be outside its `rows`.
  FMHA_INLINE void record(Longs run, int64_t row, int rows, uint8_t* bits) const {
    const int64_t pitch = pitch_, group = job_.group;
    uint8_t bytes[kLongLanes][kRun];
    store(bytes, run);
    if (group == 1 && row >= 0 && row + kRun <= rows) {
      FMHA_UNROLL for (int j = 0; j < kLongLanes; ++j)
          std::memcpy(bits + j * pitch + row, bytes[j], kRun);
      return;
    }
    for (int i = 0; i < kRun && row < rows; ++i, row += group) {
      if (row < 0) continue;
      FMHA_UNROLL for (int j = 0; j < kLongLanes; ++j) bits[j * pitch + row] = bytes[j][i];
    }
  }

  const AttentionJob& job_;
  const int pitch_;
  uint8_t* const bits_;  // for each eight keys, a byte for each row
  int32_t undrawn_ = 0;
};

}  // namespace fmha::cpu::FMHA_VARIANT
