#include "host/runtime.hpp"

#include <algorithm>
#include <atomic>
#include <mutex>

#include "fmha/message.hpp"
#include "host/driver.hpp"

namespace fmha::cuda {
namespace {

// Stream-ordered memory beyond this goes back to the driver at the next synchronisation.
constexpr cuuint64_t kPoolKeepsBytes = 256 << 20;

struct Device {
  std::atomic<CUcontext> context;
  CUmemoryPool pool;
};

Device devices[kMaxDevices];

CUstream handle(fmha_stream stream) { return static_cast<CUstream>(stream); }
CUevent event_handle(fmha_event event) { return static_cast<CUevent>(event); }
CUdeviceptr address(const void* memory) { return reinterpret_cast<CUdeviceptr>(memory); }

fmha_status device_count(int32_t* count, fmha_message* error) {
  FMHA_TRY(open_driver(error));
  FMHA_TRY(check(driver.cuDeviceGetCount(count), "counting GPUs", error));
  *count = std::min(*count, kMaxDevices);
  return FMHA_OK;
}

fmha_status describe(int32_t index, fmha_device_info* info, fmha_message* error) {
  CUdevice device;
  size_t bytes;
  FMHA_TRY(check(driver.cuDeviceGet(&device, index), "finding the GPU", error));
  FMHA_TRY(check(driver.cuDeviceGetName(info->name, sizeof info->name, device), "naming the GPU",
                 error));
  FMHA_TRY(check(driver.cuDeviceTotalMem(&bytes, device), "sizing the GPU's memory", error));
  const int major = device_attribute(index, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  const int minor = device_attribute(index, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  snprintf(info->arch, sizeof info->arch, "sm%d%d", major, minor);
  info->index = index;
  info->memory_bytes = bytes;
  info->multiprocessors = device_attribute(index, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  const double per_cycle = major == 9 ? 4096 : minor == 0 && major <= 10 ? 2048 : 512;
  const double hertz = 1e3 * device_attribute(index, CU_DEVICE_ATTRIBUTE_CLOCK_RATE);
  info->flops = per_cycle * hertz * info->multiprocessors;
  return FMHA_OK;
}

fmha_status start(int32_t index, fmha_message* error) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (devices[index].context) return FMHA_OK;
  const OutsideCapture outside;
  CUdevice device;
  CUcontext context;
  FMHA_TRY(check(driver.cuDeviceGet(&device, index), "finding the GPU", error));
  FMHA_TRY(check(driver.cuDevicePrimaryCtxRetain(&context, device), "starting the GPU", error));
  CUmemPoolProps properties{};
  properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties.location.id = index;
  // Without a pool, only allocate_on fails. But a lack of room may pass, so that is tried again.
  const CUresult pooled = driver.cuMemPoolCreate(&devices[index].pool, &properties);
  if (pooled == CUDA_ERROR_OUT_OF_MEMORY) return report(pooled, "starting the GPU", error);
  if (pooled == CUDA_SUCCESS) {
    cuuint64_t kept = kPoolKeepsBytes;
    driver.cuMemPoolSetAttribute(devices[index].pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &kept);
  }
  devices[index].context = context;
  return FMHA_OK;
}

constexpr intptr_t kAlreadyEntered = -1;

fmha_status enter(int32_t index, intptr_t* previous, fmha_message* error) {
  if (!devices[index].context) FMHA_TRY(start(index, error));
  CUcontext current;
  FMHA_TRY(check(driver.cuCtxGetCurrent(&current), "reading the current GPU", error));
  *previous = kAlreadyEntered;
  if (current == devices[index].context) return FMHA_OK;
  *previous = reinterpret_cast<intptr_t>(current);
  return check(driver.cuCtxSetCurrent(devices[index].context), "selecting the GPU", error);
}

void leave(intptr_t previous) {
  if (previous != kAlreadyEntered) driver.cuCtxSetCurrent(reinterpret_cast<CUcontext>(previous));
}

CUmemoryPool entered_pool() {
  CUcontext current = nullptr;
  driver.cuCtxGetCurrent(&current);
  for (const Device& device : devices) {
    if (device.context == current) return device.pool;
  }
  return nullptr;
}

fmha_status copy_run(CUstream stream, const fmha_copy& c, size_t bytes, fmha_message* error) {
  const CUresult result =
      c.direction == FMHA_TO_GPU ? driver.cuMemcpyHtoDAsync(address(c.to), c.from, bytes, stream)
      : c.direction == FMHA_TO_HOST
          ? driver.cuMemcpyDtoHAsync(c.to, address(c.from), bytes, stream)
          : driver.cuMemcpyDtoDAsync(address(c.to), address(c.from), bytes, stream);
  return check(result, "copying", error);
}

fmha_status copy(fmha_stream stream, const fmha_copy* request, fmha_message* error) {
  fmha_copy c = *request;
  if (!c.rows || !c.row_bytes) return FMHA_OK;
  if (c.rows == 1 || (c.to_pitch == c.row_bytes && c.from_pitch == c.row_bytes)) {
    return copy_run(handle(stream), c, c.rows * c.row_bytes, error);
  }
  // The driver's two-dimensional copy takes neither overlapping rows nor a pitch past 31 bits.
  if (std::max(c.to_pitch, c.from_pitch) > INT32_MAX || c.from_pitch < c.row_bytes) {
    for (size_t row = 0; row < c.rows; ++row) {
      FMHA_TRY(copy_run(handle(stream), c, c.row_bytes, error));
      c.to = static_cast<char*>(c.to) + c.to_pitch;
      c.from = static_cast<const char*>(c.from) + c.from_pitch;
    }
    return FMHA_OK;
  }
  CUDA_MEMCPY2D plan{};
  plan.srcMemoryType = c.direction == FMHA_TO_GPU ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
  plan.dstMemoryType = c.direction == FMHA_TO_HOST ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
  plan.srcHost = c.from;
  plan.srcDevice = address(c.from);
  plan.srcPitch = c.from_pitch;
  plan.dstHost = c.to;
  plan.dstDevice = address(c.to);
  plan.dstPitch = c.to_pitch;
  plan.WidthInBytes = c.row_bytes;
  plan.Height = c.rows;
  return check(driver.cuMemcpy2DAsync(&plan, handle(stream)), "copying rows", error);
}

}  // namespace

const fmha_runtime runtime{
    .device_count = device_count,
    .describe = describe,
    .enter = enter,
    .leave = leave,
    .free_memory =
        [](size_t* bytes, fmha_message* error) {
          size_t total;
          return check(driver.cuMemGetInfo(bytes, &total), "measuring free GPU memory", error);
        },
    .allocate =
        [](size_t bytes, void** memory, fmha_message* error) {
          const OutsideCapture outside;
          return check(driver.cuMemAlloc(reinterpret_cast<CUdeviceptr*>(memory), bytes),
                       "allocating GPU memory", error);
        },
    .release =
        [](void* memory) {
          const OutsideCapture outside;
          driver.cuMemFree(address(memory));
        },
    .allocate_on =
        [](fmha_stream stream, size_t bytes, void** memory, fmha_message* error) {
          return check(driver.cuMemAllocFromPoolAsync(reinterpret_cast<CUdeviceptr*>(memory), bytes,
                                                      entered_pool(), handle(stream)),
                       "allocating GPU memory on a stream", error);
        },
    .release_on =
        [](fmha_stream stream, void* memory) {
          const OutsideCapture outside;  // an array may be freed while another stream captures
          driver.cuMemFreeAsync(address(memory), handle(stream));
        },
    .allocate_pinned =
        [](size_t bytes, void** memory, fmha_message* error) {
          const OutsideCapture outside;
          return check(driver.cuMemHostAlloc(memory, bytes, CU_MEMHOSTALLOC_PORTABLE),
                       "allocating page-locked memory", error);
        },
    .release_pinned =
        [](void* memory) {
          const OutsideCapture outside;
          driver.cuMemFreeHost(memory);
        },
    .copy = copy,
    .create_stream =
        [](fmha_stream* stream, fmha_message* error) {
          return check(
              driver.cuStreamCreate(reinterpret_cast<CUstream*>(stream), CU_STREAM_NON_BLOCKING),
              "creating a stream", error);
        },
    .destroy_stream = [](fmha_stream stream) { driver.cuStreamDestroy(handle(stream)); },
    .finish_stream =
        [](fmha_stream stream, fmha_message* error) {
          return check(driver.cuStreamSynchronize(handle(stream)), "waiting for the GPU", error);
        },
    .is_capturing =
        [](fmha_stream stream, int32_t* capturing, fmha_message* error) {
          CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
          const CUresult result = driver.cuStreamIsCapturing(handle(stream), &status);
          *capturing = status != CU_STREAM_CAPTURE_STATUS_NONE;
          return check(result, "asking whether the stream is being captured", error);
        },
    .create_event =
        [](int32_t timed, fmha_event* event, fmha_message* error) {
          const unsigned flags = timed ? CU_EVENT_DEFAULT : CU_EVENT_DISABLE_TIMING;
          return check(driver.cuEventCreate(reinterpret_cast<CUevent*>(event), flags),
                       "creating an event", error);
        },
    .destroy_event = [](fmha_event event) { driver.cuEventDestroy(event_handle(event)); },
    .record_event =
        [](fmha_stream stream, fmha_event event, fmha_message* error) {
          return check(driver.cuEventRecord(event_handle(event), handle(stream)),
                       "recording an event", error);
        },
    .await_event =
        [](fmha_stream stream, fmha_event event, fmha_message* error) {
          return check(driver.cuStreamWaitEvent(handle(stream), event_handle(event), 0),
                       "ordering two streams", error);
        },
    .finish_event =
        [](fmha_event event, fmha_message* error) {
          return check(driver.cuEventSynchronize(event_handle(event)), "waiting for the GPU",
                       error);
        },
    .query_event =
        [](fmha_event event, int32_t* done, fmha_message* error) {
          const OutsideCapture outside;
          const CUresult result = driver.cuEventQuery(event_handle(event));
          *done = result == CUDA_SUCCESS;
          return result == CUDA_ERROR_NOT_READY ? FMHA_OK
                                                : check(result, "polling an event", error);
        },
    .elapsed =
        [](fmha_event start, fmha_event end, double* seconds, fmha_message* error) {
          float milliseconds = 0;
          const CUresult result =
              driver.cuEventElapsedTime(&milliseconds, event_handle(start), event_handle(end));
          *seconds = 1e-3 * milliseconds;
          return check(result, "timing", error);
        },
};

}  // namespace fmha::cuda
