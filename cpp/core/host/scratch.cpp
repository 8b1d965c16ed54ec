#include "scratch.hpp"

#include <sys/mman.h>

#include <new>

namespace fmha {
namespace {

// Fresh pages cost a fault each, which matters only while the call itself is short.
#ifdef FMHA_EXACT_SCRATCH  // so that a sanitizer sees each block's true end
constexpr size_t most_kept = 0;
#else
constexpr size_t most_kept = size_t{64} << 20;
#endif
constexpr size_t huge_page = size_t{2} << 20;

void* allocate(size_t bytes) {
  void* memory = nullptr;
  if (posix_memalign(&memory, bytes >= huge_page ? huge_page : 256, bytes)) return nullptr;
#ifdef MADV_HUGEPAGE
  if (bytes >= huge_page) madvise(memory, bytes / huge_page * huge_page, MADV_HUGEPAGE);
#endif
  return memory;
}

}  // namespace

thread_local std::vector<HostScratch::Block> HostScratch::kept_;

HostScratch::~HostScratch() {
  size_t total = 0;
  for (const Block& block : blocks_) total += block.bytes;
  if (total > 0 && total <= most_kept) kept_.swap(blocks_);
}

void* HostScratch::take(size_t bytes) noexcept {
  if (blocks_.empty()) blocks_.swap(kept_);
  try {
    if (used_ == blocks_.size()) blocks_.emplace_back();
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
  Block& block = blocks_[used_++];
  if (!block.memory || block.bytes < bytes) {
    block = {};
    block.memory.reset(allocate(bytes ? bytes : 1));
    if (block.memory) block.bytes = bytes;
  }
  return block.memory.get();
}

}  // namespace fmha
