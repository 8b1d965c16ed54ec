#include "host_copy.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "host/thread_count.hpp"
#include "host/thread_pool.hpp"
#include "problem/tensors.hpp"

namespace fmha::gpu {
namespace {

// On a smaller task, another thread costs more than it saves.
constexpr int64_t min_task_bytes = 64 << 10, max_task_bytes = 128 << 10;
// Below these, keeping lines out of the caches costs more than it saves.
constexpr int64_t min_bypass_bytes = 32 << 10, min_bypass_item = 64;

// More threads than this add no memory bandwidth that a bus could use.
int copy_threads() { return std::min(thread_count(), 16); }

// A `known_item` of 0 takes the size from the box.
template <int known_item>
void copy_items(const Box& box) {
  const Box::Axis inner = box.axes[box.rank - 1];
  const size_t item = known_item ? known_item : box.item;
  walk(box.axes, box.rank - 1, box.to, box.from, [=](char* to, const char* from) {
    for (int64_t i = 0; i < inner.size; ++i) memcpy(to + i * inner.to, from + i * inner.from, item);
  });
}

void copy_box(const Box& box) {
  switch (box.item) {
    case 1: return copy_items<1>(box);
    case 2: return copy_items<2>(box);
    case 4: return copy_items<4>(box);
    case 8: return copy_items<8>(box);
    default: return copy_items<0>(box);
  }
}

// A GPU is slow to read or write lines that a core holds in its own cache.
#ifdef __x86_64__
constexpr size_t line_bytes = 64;

void store_past_caches(char* to, const char* from, size_t bytes) {
  size_t i = std::min(bytes, -reinterpret_cast<uintptr_t>(to) % 16);
  if (i > 0) memcpy(to, from, i);
  const auto move = [&](size_t at) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(to + at),
                     _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + at)));
  };
  for (; i + line_bytes <= bytes; i += line_bytes) {
    __builtin_prefetch(from + i + 4096, 0, 2);  // the hardware's own stops at each page's end
    move(i), move(i + 16), move(i + 32), move(i + 48);
  }
  for (; i + 16 <= bytes; i += 16) move(i);
  if (i < bytes) memcpy(to + i, from + i, bytes - i);
}

// Processors without CLDEMOTE take it for a no-op.
[[gnu::target("cldemote")]] void copy_and_let_go(char* to, const char* from, size_t bytes) {
  memcpy(to, from, bytes);
  for (size_t i = 0; i < bytes; i += line_bytes) _cldemote(const_cast<char*>(from + i));
}

void finish_stores() { _mm_sfence(); }
#else
void store_past_caches(char* to, const char* from, size_t bytes) { memcpy(to, from, bytes); }
void copy_and_let_go(char* to, const char* from, size_t bytes) { memcpy(to, from, bytes); }
void finish_stores() {}
#endif

// For one long item. Null for a plain copy.
using CopyRun = void (*)(char* to, const char* from, size_t bytes);

void copy_serially(std::span<const Box> boxes, CopyRun copy_run) {
  for (const Box& whole : boxes) {
    if (whole.bytes() == 0) continue;
    Box box = whole.collapsed();
    if (box.rank == 0) box.add_axis(1, 0, 0);
    if (copy_run && box.item >= min_bypass_item) {
      walk(box.axes, box.rank, box.to, box.from,
           [&](char* to, const char* from) { copy_run(to, from, box.item); });
    } else {
      copy_box(box);
    }
  }
  if (copy_run) finish_stores();
}

void copy_on_threads(std::span<const Box> boxes, CopyRun copy_run) {
  int64_t total = 0;
  for (const Box& box : boxes) total += box.bytes();
  if (total < min_bypass_bytes) copy_run = nullptr;
  const int threads = total < 2 * min_task_bytes ? 1 : copy_threads();
  if (threads == 1) return copy_serially(boxes, copy_run);

  struct Work {
    std::vector<Box> parts;
    std::vector<size_t> task_starts;
    CopyRun copy_run;
  } work{{}, {}, copy_run};
  const int64_t task_bytes =
      std::clamp(round_up(total / threads, 64), min_task_bytes, max_task_bytes);
  int64_t in_task = task_bytes;
  for (const Box& box : boxes) {
    cut(box, task_bytes, [&](const Box& part) {
      if (in_task + part.bytes() > task_bytes || work.parts.empty()) {
        work.task_starts.push_back(work.parts.size());
        in_task = 0;
      }
      work.parts.push_back(part);
      in_task += part.bytes();
    });
  }
  const auto tasks = static_cast<int64_t>(work.task_starts.size());
  work.task_starts.push_back(work.parts.size());
  const fmha_task copy_task = [](void* context, int64_t task, int32_t) {
    const auto& [parts, starts, copy_run] = *static_cast<Work*>(context);
    copy_serially({parts.data() + starts[task], parts.data() + starts[task + 1]}, copy_run);
  };
  parallel_for(tasks, static_cast<int>(std::min<int64_t>(threads, tasks)), copy_task, &work);
}

}  // namespace

void copy_on_host(std::span<const Box> boxes) { copy_on_threads(boxes, nullptr); }

void copy_for_gpu(std::span<const Box> boxes) { copy_on_threads(boxes, store_past_caches); }

void copy_from_gpu(std::span<const Box> boxes) { copy_on_threads(boxes, copy_and_let_go); }

void prefault([[maybe_unused]] const fmha_tensor& output) {
#ifdef MADV_POPULATE_WRITE
  constexpr uintptr_t huge_page = 2 << 20;
  const int64_t bytes = distinct_bytes(output);
  int64_t last = 0;
  for (int axis = 0; axis < 4; ++axis) {
    if (output.stride[axis] < 0) return;
    last += (output.shape[axis] - 1) * output.stride[axis];
  }
  const bool is_dense = (last + 1) * element_size(output.dtype) == bytes;
  if (!is_dense || bytes < int64_t{4 * huge_page} || copy_threads() == 1) return;

  struct Range {
    uintptr_t begin, end;
  } range{reinterpret_cast<uintptr_t>(output.data),
          reinterpret_cast<uintptr_t>(output.data) + bytes};
  range.begin -= range.begin % sysconf(_SC_PAGESIZE);
  // Memory that is used again, as a recycled result is, has its pages already.
  unsigned char is_resident = 0;
  const uintptr_t middle = (range.begin + bytes / 2) / huge_page * huge_page;
  if (mincore(reinterpret_cast<void*>(middle), 1, &is_resident) == 0 && is_resident & 1) return;
  const fmha_task populate = [](void* context, int64_t task, int32_t) {
    const auto [begin, end] = *static_cast<Range*>(context);
    const uintptr_t page = (begin / huge_page + task) * huge_page, first = std::max(page, begin);
    madvise(reinterpret_cast<void*>(first), std::min(page + huge_page, end) - first,
            MADV_POPULATE_WRITE);
  };
  parallel_for((range.end - 1) / huge_page - range.begin / huge_page + 1, copy_threads(), populate,
               &range);
#endif
}

}  // namespace fmha::gpu
