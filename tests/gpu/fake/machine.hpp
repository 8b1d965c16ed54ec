// A pretend GPU over host memory, as unforgiving as the runtime table allows: its addresses cannot
// be dereferenced, fresh memory holds NaN, and queued work runs only when something waits for it.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "fmha/plugin.h"

namespace fake {

using Work = std::function<void()>;

struct Stream {
  std::deque<Work> queue;
  int64_t queued = 0, done = 0;
  bool capturing = false;
  bool is_created = false;  // by the library; with the setting "eager", these run work at once
  std::vector<Work> graph;

  void push(Work work);
  void run_to(int64_t position);
};

// Every member is guarded by `mutex`.
struct Machine {
  std::recursive_mutex mutex;
  // Counters and settings, by the names that tests use. With "only_pretends", kernels do nothing
  // and copies only take "picoseconds_a_byte".
  std::map<std::string, int64_t> values{{"capacity", 64 << 20}, {"kernel_microseconds", 250000}};
  std::string violations;
  std::map<char*, std::vector<char>> allocations;
  std::map<const char*, size_t> pinned;
  std::map<fmha_stream, Stream> streams;

  void violation(const std::string& text) { violations += text + "\n"; }
  // Where `bytes` at a GPU address really are, or null after a violation.
  char* resolve(const void* address, size_t bytes);
  bool is_pinned(const void* address, size_t bytes) const;
  // Counts a call, and fails it if a test has asked for that.
  fmha_status call(const std::string& name, fmha_message* error);
};

Machine& machine();
// Fails while the setting "no_room_for_NAME" is on, after "refusal_milliseconds".
fmha_status need_room(const std::string& name, fmha_message* error);
extern const fmha_runtime runtime;

}  // namespace fake
