// The function that XLA calls, on its own thread and without Python.
#pragma once

#include <memory>

#include "gpu/layout.hpp"
#include "xla_call.hpp"

namespace xla {

// What a call on a GPU needs of XLA: its device, its stream, and working memory.
class GpuServices {
 public:
  explicit GpuServices(const Frame& frame) : runtime_(*frame.runtime), context_(frame.context) {}
  GpuServices(const GpuServices&) = delete;
  // XLA reuses memory in the stream's order, so the kernels need not have run yet.
  ~GpuServices() {
    for (const Release& loan : loans_) succeeds(runtime_.release, loan);
  }

  int device() const { return required(runtime_.get_device, "device").index; }
  fmha_stream stream() const { return required(runtime_.get_stream, "stream").stream; }
  // XLA's pool has most of the GPU, and keeps what the driver's would free at each wait.
  fmha::Lender lender() { return {lend, this, true}; }

 private:
  template <class Request>
  std::optional<Request> succeeds(Failure* (*function)(Request*), Request request) const {
    request.head = {sizeof request, nullptr};
    request.context = context_;
    DropFailure drop{{sizeof drop, nullptr}, function(&request)};
    if (!drop.failure) return request;
    runtime_.drop_failure(&drop);
    return {};
  }

  template <class Request>
  Request required(Failure* (*function)(Request*), const char* what) const {
    if (const auto answer = succeeds(function, {})) return *answer;
    fmha::fail(fmha::ErrorKind::device, "XLA gave the call no ", what);
  }

  static void* lend(void* context, size_t bytes) {
    auto& self = *static_cast<GpuServices*>(context);
    self.loans_.reserve(self.loans_.size() + 1);
    // XLA refuses to promise an alignment above 16.
    size_t room = bytes + fmha::gpu::tensor_alignment;
    auto loan = self.succeeds(self.runtime_.allocate, {.bytes = room, .alignment = 16});
    if (!loan || !loan->data) return nullptr;
    self.loans_.push_back({.bytes = room, .data = loan->data});
    return std::align(fmha::gpu::tensor_alignment, bytes, loan->data, room);
  }

  const Runtime& runtime_;
  Context* const context_;
  std::vector<Release> loans_;
};

inline void run(const Frame& frame, fmha::Platform platform) {
  fmha::Call call;
  fmha::Place place{platform};
  std::optional<GpuServices> gpu;
  if (place.is_gpu()) {
    place.index = gpu.emplace(frame).device();
    call.run_options.stream = gpu->stream();
    call.run_options.lender = gpu->lender();
  }
  read_call(frame, place, call);
  fmha::call(call);
}

constexpr Code code_of(fmha::ErrorKind kind) {
  switch (kind) {
    case fmha::ErrorKind::type:
    case fmha::ErrorKind::value: return invalid_argument;
    case fmha::ErrorKind::memory: return exhausted;
    case fmha::ErrorKind::unsupported: return unimplemented;
    default: return internal;
  }
}

template <fmha::Platform platform>
Failure* handle(Frame* frame) noexcept {
  if (const Extension* asked = frame->head.extension; asked && asked->kind == asks_for_metadata) {
    asked->metadata->version = {{sizeof(Version), nullptr}, major_version, minor_version};
    asked->metadata->traits = 0;
    return nullptr;
  }
  try {
    run(*frame, platform);
    return nullptr;
  } catch (...) {
    const fmha::Error error = fmha::current_error();
    const std::string message = fmha::join("fmha_native: ", error.what());
    NewFailure failure{{sizeof failure, nullptr}, message.c_str(), code_of(error.kind)};
    return frame->runtime->new_failure(&failure);
  }
}

inline void* handler_for(fmha::Platform platform) {
  using enum fmha::Platform;
  constexpr Failure* (*handlers[])(Frame*) noexcept = {handle<cpu>, handle<cuda>, handle<rocm>};
  return reinterpret_cast<void*>(handlers[int(platform)]);
}

}  // namespace xla
