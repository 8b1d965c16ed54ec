#include "launch.hpp"

#include <exception>

#include "host_copy.hpp"
#include "layout.hpp"
#include "transfer.hpp"

namespace fmha::gpu {
namespace {

bool same_view(const fmha_tensor& a, const fmha_tensor& b) {
  return a.data == b.data && a.dtype == b.dtype && std::ranges::equal(a.shape, b.shape) &&
         std::ranges::equal(a.stride, b.stride);
}

class Services : public fmha_call {
 public:
  Services(Gpu& gpu, fmha_stream on_stream, std::span<const Uploaded> uploaded, Lender lender)
      : fmha_call{}, gpu_(gpu), uploaded_(uploaded), lender_(lender) {
    device = &gpu.device.info;
    stream = on_stream;
    threads = 1;
    scratch = [](fmha_call* call, size_t bytes) {
      return guard(call, [&](Services& self) -> void* { return self.allocate(bytes); });
    };
    upload = [](fmha_call* call, const void* host, size_t bytes) {
      return guard(call, [&](Services& self) -> void* { return self.copy_bytes(host, bytes); });
    };
    upload_tensor = [](fmha_call* call, fmha_tensor* tensor) {
      return guard(call, [&](Services& self) -> int32_t {
        if (on_host(*tensor)) *tensor = self.copy_tensor(*tensor);
        return 1;
      });
    };
  }
  Services(const Services&) = delete;
  ~Services() {
    for (void* memory : allocations_) gpu_.runtime.release_on(stream, memory);
  }

  std::exception_ptr failure;

 private:
  // No exception may cross the plug-in.
  template <class Service>
  static std::invoke_result_t<Service, Services&> guard(fmha_call* call, const Service& service) {
    auto& self = *static_cast<Services*>(call);
    try {
      return service(self);
    } catch (...) {
      self.failure = std::current_exception();
      return {};
    }
  }

  char* allocate(size_t wanted) {
    const size_t bytes = std::max<size_t>(wanted, tensor_alignment);
    allocations_.reserve(allocations_.size() + 1);
    const auto take = [&] { allocations_.push_back(gpu_.allocate_on(stream, bytes)); };
    if (!lender_.lend || lender_.comes_first || !gpu_.for_scratch.attempt(take)) {
      // A graph would go on using a loan after its end.
      const bool may_borrow = lender_.lend && !gpu_.is_capturing(stream);
      void* loan = may_borrow ? lender_.lend(lender_.context, bytes) : nullptr;
      if (loan) return static_cast<char*>(loan);
      take();
    }
    return static_cast<char*>(allocations_.back());
  }

  char* copy_bytes(const void* host, size_t bytes) {
    Box box{allocate(bytes), static_cast<const char*>(host), 1, 0, {}};
    box.add_axis(bytes, 1, 1);
    send(box);
    return box.to;
  }

  fmha_tensor copy_tensor(const fmha_tensor& host) {
    for (const Uploaded& uploaded : uploaded_) {
      if (same_view(uploaded.host, host)) return uploaded.copy;
    }
    Placed placed = place_compactly(host, nullptr);
    placed.tensor.data = allocate(placed.bytes);
    send(box_between(placed.tensor, host));
    return placed.tensor;
  }

  void send(const Box& box) {
    if (box.bytes() == 0) return;
    if (!gpu_.is_capturing(stream)) return Transfer::send(gpu_, stream, box);
    // A graph reads the source at each replay and does not say when it is destroyed, so the
    // source is never freed.
    const Relay relay = relay_through(new char[box.bytes()], box, FMHA_TO_GPU);
    copy_on_host({&relay.in, 1});
    gpu_.copy(stream, relay.out, FMHA_TO_GPU);
  }

  Gpu& gpu_;
  std::span<const Uploaded> uploaded_;
  const Lender lender_;
  std::vector<void*> allocations_;
};

}  // namespace

void KernelTimer::start(fmha_stream stream) {
  if (!marks_.empty()) gpu_.call(&fmha_runtime::await_event, stream, marks_.back().get());
  stop(stream);
}

void KernelTimer::stop(fmha_stream stream) {
  marks_.push_back(gpu_.timed_events.take());
  gpu_.call(&fmha_runtime::record_event, stream, marks_.back().get());
}

double KernelTimer::seconds() {
  double total = 0;
  for (size_t i = 0; i + 1 < marks_.size(); i += 2) {
    double seconds = 0;
    gpu_.call(&fmha_runtime::finish_event, marks_[i + 1].get());
    gpu_.call(&fmha_runtime::elapsed, marks_[i].get(), marks_[i + 1].get(), &seconds);
    total += seconds;
  }
  return total;
}

void launch(Gpu& gpu, const fmha_kernel& kernel, const fmha_problem& problem, fmha_stream stream,
            KernelTimer* timer, std::span<const Uploaded> uploaded, Lender lender) {
  Services services(gpu, stream, uploaded, lender);
  if (timer) timer->start(stream);
  fmha_message error;
  error.text[0] = '\0';
  const fmha_status status = kernel.launch(&kernel, &problem, &services, &error);
  if (services.failure) std::rethrow_exception(services.failure);
  check(status, error);
  if (timer) timer->stop(stream);
}

}  // namespace fmha::gpu
