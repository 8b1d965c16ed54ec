#include "thread_pool.hpp"

#include <alloca.h>
#include <pthread.h>
#include <signal.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <new>

#include "thread_count.hpp"

namespace fmha {
namespace {

using namespace std::chrono_literals;

// Long enough to catch the next call of a loop, since waking a sleeper costs tens of microseconds.
constexpr auto spin_time = 200us;
// System calls slow a thread that shares the core, and may be ending its part of the same job.
constexpr auto quiet_time = 50us;
// Polling takes the interpreter's lock, for which a call may have to wait.
constexpr auto poll_interval = 40ms;

std::chrono::nanoseconds now() { return std::chrono::steady_clock::now().time_since_epoch(); }

template <class Condition>
bool spin_until(Condition condition, bool give_way) {
  for (auto start = now(), waited = 0ns; waited < spin_time; waited = now() - start) {
    for (int turn = 0; turn < 64; ++turn) {
      if (condition()) return true;
#if defined(__x86_64__)
      __builtin_ia32_pause();
#elif defined(__aarch64__)
      asm volatile("yield");
#endif
    }
    // On a busy machine this costs a whole time slice, which only an idle worker can afford.
    if (give_way && waited >= quiet_time) std::this_thread::yield();
  }
  return false;
}

// Where threads sleep. Ringing is free while nobody does.
class Bell {
 public:
  void ring() {
    if (sleepers_ == 0) return;
    const std::lock_guard lock(mutex_);
    rung_.notify_all();
  }

  // `wait(condition_variable, lock)` must test its condition before it sleeps.
  template <class Wait>
  void sleep(Wait wait) {
    std::unique_lock lock(mutex_);
    ++sleepers_;
    wait(rung_, lock);
    --sleepers_;
  }

 private:
  std::atomic<int> sleepers_{0};
  std::mutex mutex_;
  std::condition_variable rung_;
};

struct Job {
  int64_t count;
  fmha_task task;
  void* context;
  Interruption* interruption;
  alignas(64) std::atomic<int64_t> next_task{0};
  alignas(64) std::atomic<int> helpers{0};  // workers that hold a seat at this job, or are at it

  void work(int worker) {
    for (int64_t index; (index = next_task.fetch_add(1, std::memory_order_relaxed)) < count;) {
      if (interruption && index > 0 && interruption->check()) return;
      task(context, index, worker);
    }
  }
};

// Seats go to the free workers in order, so that a thread keeps its number from job to job, and
// finds that number's working memory in its own cache.
struct Seat {
  Job* job;
  int number;
};

struct alignas(64) Worker {
  std::atomic<Seat*> offer{nullptr};  // null when free, `taken` while at a job
  Bell offered;

  bool replace_offer(Seat* expected, Seat* replacement) {
    return offer.compare_exchange_strong(expected, replacement);
  }
};

Seat taken{};

class Pool {
 public:
  void run(Job& job, int helpers) {
    // No more than is needed, as the caller's stack may be small.
    auto* const seats = static_cast<Seat*>(alloca(helpers * sizeof(Seat)));
    auto** const holders = static_cast<Worker**>(alloca(helpers * sizeof(Worker*)));
    for (int seat = 0; seat < helpers; ++seat) seats[seat] = {&job, seat + 1};
    job.helpers = helpers;
    int offered = 0;
    for (int index = 0, size = grow_to(helpers); index < size && offered < helpers; ++index) {
      Worker& worker = *workers_[index];
      if (!worker.replace_offer(nullptr, seats + offered)) continue;
      holders[offered++] = &worker;
      worker.offered.ring();
    }
    job.work(0);
    // No need to wait for a worker that has not even woken.
    int absent = helpers - offered;
    for (int seat = 0; seat < offered; ++seat) {
      Worker& holder = *holders[seat];
      absent += holder.offer == seats + seat && holder.replace_offer(seats + seat, nullptr);
    }
    if (absent > 0) job.helpers -= absent;
    wait_for_helpers(job);
  }

  // It takes the whole team, since the runtime ends the threads that a smaller one leaves out.
  void run_on(const OpenMp& runtime, Job& job, int helpers) {
    auto body = [&] {
      const int number = runtime.omp_get_thread_num();
      if (number > helpers) return;
      const ScopedFloatMode mode(kernel_float_mode);
      if (number == 0) return job.work(0), wait_for_helpers(job);
      ++job.helpers;
      job.work(number);
      if (--job.helpers == 0) finished_.ring();
    };
    // Threads that start here inherit this mode, and keep it for their own library's work.
    const ScopedFloatMode mode(job.interruption->callers_mode());
    runtime.GOMP_parallel([](void* data) { (*static_cast<decltype(body)*>(data))(); }, &body, 0, 0);
  }

 private:
  void wait_for_helpers(Job& job) {
    const auto done = [&] { return job.helpers == 0; };
    if (done() || spin_until(done, false)) return;
    while (!done()) {
      finished_.sleep([&](auto& bell, auto& lock) { bell.wait_for(lock, poll_interval, done); });
      if (job.interruption) job.interruption->check();
    }
  }

  void serve(Worker& self) {
    set_float_mode(kernel_float_mode);
#ifdef __linux__
    pthread_setname_np(pthread_self(), "fmha_native");
#endif
    const auto offered = [&] { return self.offer != nullptr; };
    for (;;) {
      if (!spin_until(offered, true)) {
        // A withdrawn offer wakes the worker too: it then spins, ready for the caller's next job.
        self.offered.sleep([&](auto& bell, auto& lock) {
          if (!offered()) bell.wait(lock);
        });
      }
      Seat* const seat = self.offer;
      if (!seat || !self.replace_offer(seat, &taken)) continue;
      Job* const job = seat->job;
      job->work(seat->number);
      self.offer = nullptr;
      if (--job->helpers == 0) finished_.ring();
    }
  }

  // Returns the number of workers, which is less than asked for if the system refuses a thread.
  int grow_to(int wanted) {
    if (size_ >= wanted) return size_;
    const std::lock_guard lock(growth_);
    // Workers inherit this mask, so that signals go to the program's own threads.
    sigset_t blocked, previous;
    sigfillset(&blocked);
    for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGPROF}) sigdelset(&blocked, fault);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    try {
      for (; size_ < wanted; ++size_) {
        auto worker = std::make_unique<Worker>();
        std::thread([this, self = worker.get()] { serve(*self); }).detach();
        workers_[size_] = worker.release();
      }
    } catch (const std::exception&) {
      // The threads that exist do the work, with the same result.
    }
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
    return size_;
  }

  std::atomic<int> size_{0};
  Worker* workers_[max_threads] = {};
  std::mutex growth_;
  Bell finished_;
};

// Never destroyed, since its threads outlive the program's static objects. A forked child has
// none of them, and may have inherited a held lock, so it starts afresh.
alignas(Pool) char pool_storage[sizeof(Pool)];
Pool* pool = new (pool_storage) Pool;
[[maybe_unused]] const int fork_handler =
    pthread_atfork(nullptr, nullptr, [] { pool = new (pool_storage) Pool; });

}  // namespace

bool Interruption::check() {
  if (happened() || !poll_ || std::this_thread::get_id() != owner_) return happened();
  const auto time = now();
  if (time.count() < next_poll_) return false;
  if (next_poll_ != 0) {
    const ScopedFloatMode mode(callers_mode_);
    if (poll_()) happened_ = true;
  }
  next_poll_ = (time + poll_interval).count();
  return happened();
}

void parallel_for(int64_t count, int workers, fmha_task task, void* context,
                  Interruption* interruption, const OpenMp* borrowed) {
  if (interruption && interruption->happened()) return;
  Job job{count, task, context, interruption};
  const int64_t threads = std::min<int64_t>({count, workers, max_threads});
  if (threads > 1 && borrowed) {
    pool->run_on(*borrowed, job, static_cast<int>(threads) - 1);
  } else if (threads > 1) {
    pool->run(job, static_cast<int>(threads) - 1);
  } else {
    job.work(0);
  }
}

}  // namespace fmha
