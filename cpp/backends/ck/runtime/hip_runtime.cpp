// The core's GPU services, on HIP.
#include "runtime/hip_runtime.hpp"

#include <cstring>
#include <map>
#include <mutex>
#include <string_view>

#include "fmha/message.hpp"
#include "runtime/hip_library.hpp"

namespace fmha::ck {
namespace {

hipStream_t as_stream(fmha_stream stream) { return static_cast<hipStream_t>(stream); }
hipEvent_t as_event(fmha_event event) { return static_cast<hipEvent_t>(event); }

fmha_status device_count(int32_t* count, fmha_message* error) {
  *count = 0;
  if (*hip().problem.text) {
    say(error, "%s", hip().problem.text);
    return FMHA_DEVICE_ERROR;
  }
  const hipError_t result = hip().hipGetDeviceCount(count);
  const fmha_status status = check(result, "hipGetDeviceCount", error);
  if (result != hipErrorNoDevice) return status;
  say(error, "no AMD GPU was found: the HIP runtime reports hipErrorNoDevice");
  return status;
}

// Half-precision operations of one compute unit in one clock.
double matrix_rate(std::string_view arch) {
  return arch == "gfx90a" ? 1024 : arch == "gfx950" ? 4096 : 2048;
}

fmha_status describe(int32_t device, fmha_device_info* info, fmha_message* error) {
  hipDeviceProp_tR0600 found{};
  if (auto failed = FMHA_HIP(error, hipGetDevicePropertiesR0600, &found, device)) return failed;
  info->index = device;
  snprintf(info->name, sizeof info->name, "%.127s", found.name);
  // As in "gfx942:sramecc+:xnack-". The code objects run with either setting of each feature.
  const int arch_length = strcspn(found.gcnArchName, ":");
  snprintf(info->arch, sizeof info->arch, "%.*s", arch_length, found.gcnArchName);
  info->multiprocessors = found.multiProcessorCount;
  info->memory_bytes = found.totalGlobalMem;
  info->flops = matrix_rate(info->arch) * found.multiProcessorCount * found.clockRate * 1e3;
  return FMHA_OK;
}

fmha_status enter(int32_t device, intptr_t* previous, fmha_message* error) {
  int current = 0;
  if (auto failed = FMHA_HIP(error, hipGetDevice, &current)) return failed;
  *previous = current == device ? -1 : current;
  return current == device ? FMHA_OK : FMHA_HIP(error, hipSetDevice, device);
}

void leave(intptr_t previous) {
  if (previous >= 0) FMHA_HIP(nullptr, hipSetDevice, previous);
}

fmha_status free_memory(size_t* bytes, fmha_message* error) {
  size_t total = 0;
  return FMHA_HIP(error, hipMemGetInfo, bytes, &total);
}

fmha_status allocate(size_t bytes, void** memory, fmha_message* error) {
  return FMHA_HIP(error, hipMalloc, memory, bytes);
}

void release(void* memory) { FMHA_HIP(nullptr, hipFree, memory); }

fmha_status is_capturing(fmha_stream stream, int32_t* capturing, fmha_message* error) {
  hipStreamCaptureStatus capture = hipStreamCaptureStatusNone;
  const auto status = FMHA_HIP(error, hipStreamIsCapturing, as_stream(stream), &capture);
  *capturing = capture != hipStreamCaptureStatusNone;
  return status;
}

// HIP's default pool gives all its memory back at every synchronisation, so each device gets one
// that keeps some.
fmha_status find_pool(hipMemPool_t& pool, fmha_message* error) {
  static std::mutex mutex;
  static auto& pools = *new std::map<int, hipMemPool_t>;  // outlives static objects
  int device = 0;
  if (auto failed = FMHA_HIP(error, hipGetDevice, &device)) return failed;
  const std::lock_guard lock(mutex);
  if ((pool = pools[device])) return FMHA_OK;
  hipMemPoolProps properties{};
  properties.allocType = hipMemAllocationTypePinned;
  properties.location = {hipMemLocationTypeDevice, device};
  if (auto failed = FMHA_HIP(error, hipMemPoolCreate, &pool, &properties)) return failed;
  pools[device] = pool;
  uint64_t kept = 256 << 20;
  return FMHA_HIP(error, hipMemPoolSetAttribute, pool, hipMemPoolAttrReleaseThreshold, &kept);
}

fmha_status allocate_on(fmha_stream stream, size_t bytes, void** memory, fmha_message* error) {
  int32_t capturing = 0;
  if (auto failed = is_capturing(stream, &capturing, error)) return failed;
  // A graph owns what it allocates, and making a pool could spoil its capture.
  if (capturing) return FMHA_HIP(error, hipMallocAsync, memory, bytes, as_stream(stream));
  hipMemPool_t pool = nullptr;
  if (auto failed = find_pool(pool, error)) return failed;
  return FMHA_HIP(error, hipMallocFromPoolAsync, memory, bytes, pool, as_stream(stream));
}

void release_on(fmha_stream stream, void* memory) {
  FMHA_HIP(nullptr, hipFreeAsync, memory, as_stream(stream));
}

fmha_status allocate_pinned(size_t bytes, void** memory, fmha_message* error) {
  return FMHA_HIP(error, hipHostMalloc, memory, bytes, hipHostMallocPortable);
}

void release_pinned(void* memory) { FMHA_HIP(nullptr, hipHostFree, memory); }

fmha_status copy(fmha_stream stream, const fmha_copy* c, fmha_message* error) {
  const hipMemcpyKind kind = c->direction == FMHA_TO_GPU    ? hipMemcpyHostToDevice
                             : c->direction == FMHA_TO_HOST ? hipMemcpyDeviceToHost
                                                            : hipMemcpyDeviceToDevice;
  if (c->rows == 1) {
    return FMHA_HIP(error, hipMemcpyAsync, c->to, c->from, c->row_bytes, kind, as_stream(stream));
  }
  return FMHA_HIP(error, hipMemcpy2DAsync, c->to, c->to_pitch, c->from, c->from_pitch, c->row_bytes,
                  c->rows, kind, as_stream(stream));
}

fmha_status create_stream(fmha_stream* stream, fmha_message* error) {
  hipStream_t created = nullptr;
  const auto status = FMHA_HIP(error, hipStreamCreateWithFlags, &created, hipStreamNonBlocking);
  *stream = created;
  return status;
}

void destroy_stream(fmha_stream stream) { FMHA_HIP(nullptr, hipStreamDestroy, as_stream(stream)); }

fmha_status finish_stream(fmha_stream stream, fmha_message* error) {
  return FMHA_HIP(error, hipStreamSynchronize, as_stream(stream));
}

fmha_status create_event(int32_t timed, fmha_event* event, fmha_message* error) {
  hipEvent_t created = nullptr;
  const unsigned flags = timed ? hipEventDefault : hipEventDisableTiming;
  const auto status = FMHA_HIP(error, hipEventCreateWithFlags, &created, flags);
  *event = created;
  return status;
}

void destroy_event(fmha_event event) { FMHA_HIP(nullptr, hipEventDestroy, as_event(event)); }

fmha_status record_event(fmha_stream stream, fmha_event event, fmha_message* error) {
  return FMHA_HIP(error, hipEventRecord, as_event(event), as_stream(stream));
}

fmha_status await_event(fmha_stream stream, fmha_event event, fmha_message* error) {
  return FMHA_HIP(error, hipStreamWaitEvent, as_stream(stream), as_event(event), 0);
}

fmha_status finish_event(fmha_event event, fmha_message* error) {
  return FMHA_HIP(error, hipEventSynchronize, as_event(event));
}

fmha_status query_event(fmha_event event, int32_t* done, fmha_message* error) {
  const hipError_t result = hip().hipEventQuery(as_event(event));
  const fmha_status status = check(result, "hipEventQuery", error);
  *done = result == hipSuccess;
  return result == hipErrorNotReady ? FMHA_OK : status;
}

fmha_status elapsed(fmha_event start, fmha_event end, double* seconds, fmha_message* error) {
  float ms = 0;
  const auto status = FMHA_HIP(error, hipEventElapsedTime, &ms, as_event(start), as_event(end));
  *seconds = ms * 1e-3;
  return status;
}

}  // namespace

const fmha_runtime* hip_runtime() {
  static constexpr fmha_runtime table{
      device_count,  describe,       enter,         leave,           free_memory,    allocate,
      release,       allocate_on,    release_on,    allocate_pinned, release_pinned, copy,
      create_stream, destroy_stream, finish_stream, is_capturing,    create_event,   destroy_event,
      record_event,  await_event,    finish_event,  query_event,     elapsed};
  return &table;
}

}  // namespace fmha::ck
