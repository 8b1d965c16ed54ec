// NVIDIA's driver, opened when first needed.
#pragma once

#include <cuda.h>

#include "fmha/status.h"

// cuda.h maps some of these names to versioned ones, here as at each call.
// clang-format off
#define FMHA_DRIVER_FUNCTIONS(X) \
  X(cuInit) X(cuDriverGetVersion) X(cuGetErrorName) X(cuGetErrorString) X(cuDeviceGetCount) \
  X(cuDeviceGet) X(cuDeviceGetName) X(cuDeviceGetAttribute) X(cuDeviceTotalMem) \
  X(cuDevicePrimaryCtxRetain) X(cuCtxGetCurrent) X(cuCtxSetCurrent) X(cuMemGetInfo) X(cuMemAlloc) \
  X(cuMemFree) X(cuMemPoolCreate) X(cuMemPoolSetAttribute) X(cuMemAllocFromPoolAsync) \
  X(cuMemFreeAsync) X(cuMemHostAlloc) X(cuMemFreeHost) X(cuMemcpyHtoDAsync) X(cuMemcpyDtoHAsync) \
  X(cuMemcpyDtoDAsync) X(cuMemcpy2DAsync) X(cuMemsetD8Async) X(cuStreamCreate) X(cuStreamDestroy) \
  X(cuStreamSynchronize) X(cuStreamGetId) X(cuStreamIsCapturing) X(cuStreamWaitEvent) \
  X(cuThreadExchangeStreamCaptureMode) X(cuEventCreate) X(cuEventDestroy) X(cuEventRecord) \
  X(cuEventSynchronize) X(cuEventQuery) X(cuEventElapsedTime) X(cuModuleLoadData) \
  X(cuModuleGetFunction) X(cuFuncGetAttribute) X(cuFuncSetAttribute) X(cuLaunchKernelEx) \
  X(cuTensorMapEncodeTiled)
// clang-format on

namespace fmha::cuda {

constexpr int kMaxDevices = 64;

struct Driver {
#define FMHA_DECLARE(name) decltype(&::name) name;
  FMHA_DRIVER_FUNCTIONS(FMHA_DECLARE)
#undef FMHA_DECLARE
};

// Filled in once open_driver has succeeded.
extern Driver driver;
fmha_status open_driver(fmha_message* error);

// `version` is written as CUDA_VERSION is, and `user` names what needs it.
bool driver_supports(int version, const char* user, fmha_message* why);

fmha_status report(CUresult result, const char* action, fmha_message* error);

inline fmha_status check(CUresult result, const char* action, fmha_message* error) {
  return result == CUDA_SUCCESS ? FMHA_OK : report(result, action, error);
}

// 0 if the driver does not know it.
int device_attribute(int device, CUdevice_attribute attribute);

// Lets this thread allocate or load code without breaking a graph that is being captured.
class OutsideCapture {
 public:
  OutsideCapture() { driver.cuThreadExchangeStreamCaptureMode(&mode_); }
  OutsideCapture(const OutsideCapture&) = delete;
  ~OutsideCapture() { driver.cuThreadExchangeStreamCaptureMode(&mode_); }

 private:
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

}  // namespace fmha::cuda

#define FMHA_TRY(status)                                                \
  do {                                                                  \
    if (const fmha_status fmha_failure = (status)) return fmha_failure; \
  } while (0)
