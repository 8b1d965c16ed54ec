#include "machine.hpp"

#include <cstring>
#include <thread>

#include "fmha/message.hpp"

namespace fake {
namespace {

struct Event {
  Stream* stream = nullptr;
  int64_t position = 0;
  bool captured = false;
};

thread_local intptr_t entered = -1;

#define FAKE_LOCK const std::lock_guard lock(machine().mutex)
#define FAKE_CALL(name) \
  FAKE_LOCK;            \
  if (const fmha_status status = machine().call(name, error)) return status

// DLPack names CUDA's default stream 1.
Stream& stream_of(fmha_stream handle) {
  return machine().streams[handle == reinterpret_cast<fmha_stream>(1) ? nullptr : handle];
}

void finish_everything() {
  ++machine().values["waits"];
  for (auto& [handle, stream] : machine().streams) stream.run_to(stream.queued);
}

fmha_status reserve(size_t bytes, void** memory, fmha_message* error) {
  static uintptr_t next_address = uintptr_t{1} << 60;
  if (const fmha_status status = need_room("buffer", error)) return status;
  auto& values = machine().values;
  if (values["memory"] + static_cast<int64_t>(bytes) > values["capacity"]) {
    fmha::say(error, "the fake GPU has no room for %zu bytes", bytes);
    return FMHA_OUT_OF_MEMORY;
  }
  values["peak_memory"] = std::max<int64_t>(values["peak_memory"], values["memory"] += bytes);
  *memory = reinterpret_cast<void*>(next_address);
  next_address += (bytes / 256 + 2) * 256;
  machine().allocations[static_cast<char*>(*memory)].assign(bytes, -1);
  return FMHA_OK;
}

// Returns the memory to the accounts at once, as a stream-ordered allocator would reuse it.
Work discard(void* memory) {
  const auto found = machine().allocations.find(static_cast<char*>(memory));
  if (found == machine().allocations.end()) {
    return [] { machine().violation("released memory that was not allocated"); };
  }
  machine().values["memory"] -= found->second.size();
  return [found] { machine().allocations.erase(found); };
}

fmha_status copy(fmha_stream handle, const fmha_copy* request, fmha_message* error) {
  FAKE_CALL("copy");
  const fmha_copy c = *request;
  const bool up = c.direction == FMHA_TO_GPU, down = c.direction == FMHA_TO_HOST;
  const size_t to_bytes = (c.rows - 1) * c.to_pitch + c.row_bytes;
  const size_t from_bytes = (c.rows - 1) * c.from_pitch + c.row_bytes;
  if (c.rows > 1 && std::min(c.to_pitch, c.from_pitch) < c.row_bytes) {
    machine().violation("a copy's rows overlap");
  }
  const bool pageable = (up && !machine().is_pinned(c.from, from_bytes)) ||
                        (down && !machine().is_pinned(c.to, to_bytes));
  if (pageable && !stream_of(handle).capturing) machine().violation("copied pageable memory");
  machine().values[up ? "bytes_up" : down ? "bytes_down" : "bytes_within"] += c.rows * c.row_bytes;
  const uint64_t from_watched =
      reinterpret_cast<intptr_t>(c.from) - machine().values["watch_begin"];
  machine().values["watched"] += from_watched < uint64_t(machine().values["watch_bytes"]);
  if (machine().values["only_pretends"]) {
    const int64_t nanoseconds =
        c.rows * c.row_bytes * machine().values["picoseconds_a_byte"] / 1000;
    stream_of(handle).push(
        [=] { std::this_thread::sleep_for(std::chrono::nanoseconds(nanoseconds)); });
    return FMHA_OK;
  }
  stream_of(handle).push([=] {
    char* to = down ? static_cast<char*>(c.to) : machine().resolve(c.to, to_bytes);
    const char* from =
        up ? static_cast<const char*>(c.from) : machine().resolve(c.from, from_bytes);
    for (size_t row = 0; to && from && row < c.rows; ++row) {
      memcpy(to + row * c.to_pitch, from + row * c.from_pitch, c.row_bytes);
    }
  });
  return FMHA_OK;
}

fmha_status wait_for(Stream* stream, int64_t position, const char* name, fmha_message* error) {
  ++machine().values["waits"];
  if (stream && stream->capturing) machine().violation("waited for a capturing stream");
  if (stream) stream->run_to(position);
  return machine().call(name, error);
}

}  // namespace

fmha_status need_room(const std::string& name, fmha_message* error) {
  FAKE_LOCK;
  auto& values = machine().values;
  if (!values["no_room_for_" + name]) return FMHA_OK;
  ++values["refusals"];
  std::this_thread::sleep_for(std::chrono::milliseconds(values["refusal_milliseconds"]));
  fmha::say(error, "the fake GPU has no room for a %s", name.c_str());
  return FMHA_OUT_OF_MEMORY;
}

void Stream::push(Work work) {
  if (capturing) return graph.push_back(std::move(work));
  queue.push_back(std::move(work));
  ++queued;
  if (is_created && machine().values["eager"]) run_to(queued);
}

void Stream::run_to(int64_t position) {
  while (done < position) {
    const Work work = std::move(queue.front());
    queue.pop_front();
    ++done;
    work();
  }
}

char* Machine::resolve(const void* address, size_t bytes) {
  auto* begin = static_cast<char*>(const_cast<void*>(address));
  auto found = allocations.upper_bound(begin);
  if (found != allocations.begin()) {
    auto& [start, contents] = *--found;
    if (begin - start + bytes <= contents.size()) return contents.data() + (begin - start);
  }
  violation("touched memory outside every allocation");
  return nullptr;
}

bool Machine::is_pinned(const void* address, size_t bytes) const {
  const auto* begin = static_cast<const char*>(address);
  auto found = pinned.upper_bound(begin);
  return found != pinned.begin() && begin + bytes <= (--found)->first + found->second;
}

fmha_status Machine::call(const std::string& name, fmha_message* error) {
  if (entered < 0) violation(name + " was called with no device entered");
  if (++values[name] != values["fail_" + name]) return FMHA_OK;
  fmha::say(error, "injected fault in %s", name.c_str());
  return name.starts_with("allocate") ? FMHA_OUT_OF_MEMORY : FMHA_DEVICE_ERROR;
}

Machine& machine() {
  static auto* const never_destroyed = new Machine;
  return *never_destroyed;
}

const fmha_runtime runtime{
    .device_count =
        [](int32_t* count, fmha_message*) {
          FAKE_LOCK;
          ++machine().values["started"];
          *count = 2;
          return FMHA_OK;
        },
    .describe =
        [](int32_t index, fmha_device_info* info, fmha_message*) {
          *info = {index, "Fake GPU", "fake", 4, index == 0 ? 4u << 20 : 32u << 10, 500e12};
          return FMHA_OK;
        },
    .enter =
        [](int32_t index, intptr_t* previous, fmha_message* error) {
          if (const fmha_status status = need_room("context", error)) return status;
          *previous = entered;
          entered = index;
          return FMHA_OK;
        },
    .leave = [](intptr_t previous) { entered = previous; },
    .free_memory =
        [](size_t* bytes, fmha_message* error) {
          FAKE_CALL("free_memory");
          *bytes = machine().values["capacity"] - machine().values["memory"];
          return FMHA_OK;
        },
    .allocate =
        [](size_t bytes, void** memory, fmha_message* error) {
          FAKE_CALL("allocate");
          return reserve(bytes, memory, error);
        },
    .release =
        [](void* memory) {
          FAKE_LOCK;
          finish_everything();
          discard(memory)();
        },
    .allocate_on =
        [](fmha_stream, size_t bytes, void** memory, fmha_message* error) {
          FAKE_CALL("allocate_on");
          return reserve(bytes, memory, error);
        },
    .release_on =
        [](fmha_stream stream, void* memory) {
          FAKE_LOCK;
          Work release = discard(memory);
          if (!stream_of(stream).capturing) stream_of(stream).push(std::move(release));
        },
    .allocate_pinned =
        [](size_t bytes, void** memory, fmha_message* error) {
          FAKE_CALL("allocate_pinned");
          *memory = memset(aligned_alloc(256, (bytes + 255) / 256 * 256), -1, bytes);
          machine().pinned[static_cast<char*>(*memory)] = bytes;
          machine().values["pinned_memory"] += bytes;
          return FMHA_OK;
        },
    .release_pinned =
        [](void* memory) {
          FAKE_LOCK;
          finish_everything();
          machine().values["pinned_memory"] -=
              machine().pinned.extract(static_cast<char*>(memory)).mapped();
          free(memory);
        },
    .copy = copy,
    .create_stream =
        [](fmha_stream* stream, fmha_message* error) {
          FAKE_CALL("create_stream");
          *stream = reinterpret_cast<fmha_stream>(0x10000 + machine().values["create_stream"]);
          stream_of(*stream).is_created = true;
          return FMHA_OK;
        },
    .destroy_stream = [](fmha_stream) {},
    .finish_stream =
        [](fmha_stream stream, fmha_message* error) {
          FAKE_LOCK;
          return wait_for(&stream_of(stream), stream_of(stream).queued, "finish_stream", error);
        },
    .is_capturing =
        [](fmha_stream stream, int32_t* capturing, fmha_message* error) {
          FAKE_CALL("is_capturing");
          *capturing = stream_of(stream).capturing;
          return FMHA_OK;
        },
    .create_event =
        [](int32_t, fmha_event* event, fmha_message* error) {
          FAKE_CALL("create_event");
          *event = new Event;
          return FMHA_OK;
        },
    .destroy_event = [](fmha_event event) { delete static_cast<Event*>(event); },
    .record_event =
        [](fmha_stream handle, fmha_event event, fmha_message* error) {
          FAKE_CALL("record_event");
          Stream& stream = stream_of(handle);
          *static_cast<Event*>(event) = {&stream, stream.queued, stream.capturing};
          return FMHA_OK;
        },
    .await_event =
        [](fmha_stream handle, fmha_event event, fmha_message* error) {
          FAKE_CALL("await_event");
          const Event at = *static_cast<Event*>(event);
          if (stream_of(handle).capturing != at.captured) {
            machine().violation("ordered work inside a capture with work outside it");
          }
          stream_of(handle).push(
              [at] { at.stream->run_to(at.captured ? at.stream->queued : at.position); });
          return FMHA_OK;
        },
    .finish_event =
        [](fmha_event event, fmha_message* error) {
          FAKE_LOCK;
          const Event& at = *static_cast<Event*>(event);
          return wait_for(at.stream, at.position, "finish_event", error);
        },
    .query_event =
        [](fmha_event event, int32_t* done, fmha_message* error) {
          FAKE_CALL("query_event");
          const Event& at = *static_cast<Event*>(event);
          if (at.captured) machine().violation("polled an event of a capture");
          *done = at.stream->done >= at.position;
          return FMHA_OK;
        },
    .elapsed =
        [](fmha_event, fmha_event, double* seconds, fmha_message* error) {
          FAKE_CALL("elapsed");
          *seconds = machine().values["kernel_microseconds"] / 1e6;
          return FMHA_OK;
        },
};

}  // namespace fake

// The controls that tests reach through ctypes.
extern "C" {

int64_t fake_get(const char* name) {
  using namespace fake;
  FAKE_LOCK;
  return machine().values[name];
}

void fake_set(const char* name, int64_t value) {
  using namespace fake;
  FAKE_LOCK;
  machine().values[name] = value;
}

// Runs all queued work, then returns and forgets what went wrong.
const char* fake_settle() {
  using namespace fake;
  static std::string text;
  FAKE_LOCK;
  finish_everything();
  if (entered >= 0) machine().violation("a device was left entered");
  text = std::move(machine().violations);
  machine().violations.clear();
  return text.c_str();
}

int64_t fake_pending(fmha_stream stream) { return fake::stream_of(stream).queue.size(); }

void fake_capture(fmha_stream stream, int capturing) {
  fake::stream_of(stream).capturing = capturing;
  if (capturing) fake::stream_of(stream).graph.clear();
}

void fake_replay(fmha_stream stream) {
  for (const fake::Work& work : fake::stream_of(stream).graph) fake::stream_of(stream).push(work);
}
}
