// Moving panels between global memory, shared memory and registers.
//
// In shared memory a panel has rows of 128 bytes, whose 16-byte pieces are permuted by row % 8.
#pragma once

#include "sm90/shared/barriers.cuh"
#include "sm90/shared/row_map.hpp"

namespace fmha::cuda::sm90 {

// Up to a box of rows, from `first` on. `count` may be negative, or more than a box.
struct Rows {
  int batch, head, first, count;
};

struct Coordinates {
  int row, fine, coarse;

  FMHA_DEVICE Coordinates(const RowMap& map, Rows rows)
      : row(map.box_rows - min(max(rows.count, 0), map.box_rows)) {
    const uint64_t offset = rows.batch * map.batch_bytes + rows.head * map.head_bytes +
                            (rows.first - row) * map.row_bytes;
    fine = offset >> kFineShift & (1 << kOffsetBits) - 1;
    coarse = offset >> kCoarseShift;
  }
};

FMHA_DEVICE void prefetch_map(const RowMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map.map) : "memory");
}

FMHA_DEVICE void prefetch_panel(const RowMap& map, Coordinates at, int channel) {
  asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(&map.map),
               "r"(channel), "r"(at.row), "r"(at.fine), "r"(at.coarse)
               : "memory");
}

// With two blocks, both get the panel, and each one's barrier counts its bytes.
FMHA_DEVICE void load_panel(const RowMap& map, Coordinates at, int channel, uint32_t to,
                            Barrier& barrier, int blocks = 1) {
#define FMHA_LOAD_PANEL(qualifier, operand)                                                   \
  asm volatile(                                                                               \
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes" qualifier \
      " [%0], [%1, {%2, %3, %4, %5}], [%6]" operand ";" ::"r"(to),                            \
      "l"(&map.map), "r"(channel), "r"(at.row), "r"(at.fine), "r"(at.coarse),                 \
      "r"(barrier.address()), "h"(uint16_t{3})                                                \
      : "memory")
  if (blocks == 1) {
    FMHA_LOAD_PANEL("", "");
  } else {
    FMHA_LOAD_PANEL(".multicast::cluster", ", %7");
  }
#undef FMHA_LOAD_PANEL
}

FMHA_DEVICE void store_panel(const RowMap& map, Coordinates at, int channel, uint32_t from) {
  asm volatile(
      "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%1, %2, %3, %4}], [%5];" ::"l"(
          &map.map),
      "r"(channel), "r"(at.row), "r"(at.fine), "r"(at.coarse), "r"(from)
      : "memory");
}

FMHA_DEVICE void commit_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Spares the L2 cache from writing back 128 bytes that will not be read again.
FMHA_DEVICE void discard_line(void* line) {
  asm volatile("discard.global.L2 [%0], 128;" ::"l"(line) : "memory");
}

// Runs of whole 16-byte pieces.
FMHA_DEVICE void load_bytes(uint32_t to, const void* from, int bytes, Barrier& barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(to),
      "l"(from), "r"(bytes), "r"(barrier.address())
      : "memory");
}

FMHA_DEVICE void store_bytes(void* to, uint32_t from, int bytes) {
  asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" ::"l"(to), "r"(from),
               "r"(bytes)
               : "memory");
}

FMHA_DEVICE void add_floats(void* to, uint32_t from, int bytes) {
  asm volatile(
      "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;" ::"l"(to),
      "r"(from), "r"(bytes)
      : "memory");
}

// What this thread has stored or added is in global memory.
FMHA_DEVICE void wait_until_stored() {
  commit_stores();
  asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
}

// These order a thread's own accesses against those of the copy engine and the tensor cores.
FMHA_DEVICE void fence_shared_for_copies() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}
FMHA_DEVICE void fence_global_for_copies() {
  asm volatile("fence.proxy.async.global;" ::: "memory");
}

// Where this lane points for a 16 x 16 block of a warp's 16 rows, `block` from 0 to 3.
FMHA_DEVICE uint32_t matrix_offset(int block, unsigned row = lane() % 16) {
  return row * kPanelRowBytes + ((2 * block + lane() / 16) ^ row % 8) * 16;
}

FMHA_DEVICE void load_block(uint32_t* four, uint32_t from) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(four[0]), "=r"(four[1]), "=r"(four[2]), "=r"(four[3])
               : "r"(from)
               : "memory");
}

FMHA_DEVICE void store_block(uint32_t to, uint4 four) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(to),
               "r"(four.x), "r"(four.y), "r"(four.z), "r"(four.w)
               : "memory");
}

// A warp's 16 rows, as the A operands of kChannels / 16 products.
template <int kChannels>
FMHA_DEVICE void load_operand(uint32_t (&a)[kChannels / 4], uint32_t rows, int panel_bytes) {
#pragma unroll
  for (int i = 0; i < kChannels / 16; ++i) {
    load_block(a + 4 * i, rows + i / 4 * panel_bytes + matrix_offset(i % 4));
  }
}

constexpr int kWarpRows = 16;
constexpr int kStagedPanelBytes = kWarpRows * kPanelRowBytes;

// The copy engine has read everything that this thread asked it to store.
FMHA_DEVICE void wait_for_stores() {
  asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
}

// Writes a warp's packed fragment of 64 columns to its 16 rows of a panel.
FMHA_DEVICE void stage_packed(const uint32_t (&x)[16], uint32_t to) {
#pragma unroll
  for (int i = 0; i < 16; i += 4) {
    store_block(to + matrix_offset(i / 4), {x[i], x[i + 1], x[i + 2], x[i + 3]});
  }
}

// Narrows one panel of a warp's accumulator into shared memory. Its last may be a part of one.
template <auto kPack, int N>
FMHA_DEVICE void stage_panel(const float (&accumulator)[N], int panel, uint32_t to) {
  const float* x = accumulator + 32 * panel;
  uint32_t packed[16];
#pragma unroll
  for (int i = 0; i < 16; ++i)
    packed[i] = 32 * panel + 2 * i < N ? kPack(x[2 * i], x[2 * i + 1]) : 0;
  stage_packed(packed, to);
}

// Stores a warp's accumulator through its own kStaged panels of shared memory.
template <auto kPack, int kStaged, int N>
FMHA_DEVICE void store_rows(const float (&accumulator)[N], const RowMap& map, Rows rows,
                            int channel, uint32_t staging) {
  const Coordinates at(map, rows);
#pragma unroll
  for (int first = 0; 32 * first < N; first += kStaged) {
    wait_for_stores();
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kStaged; ++i)
      stage_panel<kPack>(accumulator, first + i, staging + i * kStagedPanelBytes);
    fence_shared_for_copies();
    __syncwarp();
    if (elect()) {
#pragma unroll
      for (int i = 0; i < kStaged; ++i) {
        store_panel(map, at, channel + (first + i) * kPanelChannels,
                    staging + i * kStagedPanelBytes);
      }
      commit_stores();
    }
  }
}

}  // namespace fmha::cuda::sm90
