// Loops that do nothing but multiply, read or copy, to measure what this CPU can do at best.
#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <cstdint>
#include <cstring>
#include <latch>
#include <thread>
#include <vector>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace {

// Threads claim pieces as the kernels' do, so that one slow core does not hold up the rest. A new
// thread may share its parent's CPU for as long as these loops run, so each is moved to another.
template <typename Work>
void on_threads(int count, int64_t pieces, Work work) {
  cpu_set_t elsewhere;
  sched_getaffinity(0, sizeof elsewhere, &elsewhere);
  CPU_CLR(sched_getcpu(), &elsewhere);
  std::atomic<int64_t> next = 0;
  const auto claim = [&] {
    for (int64_t piece; (piece = next++) < pieces;) work(piece);
  };
  std::latch moved(1);
  std::vector<std::jthread> others;
  for (int i = 1; i < count; ++i) {
    others.emplace_back([&] { moved.wait(), claim(); });
    pthread_setaffinity_np(others.back().native_handle(), sizeof elsewhere, &elsewhere);
  }
  moved.count_down();
  claim();
}

typedef float Floats4 __attribute__((vector_size(16)));
typedef float Floats8 __attribute__((vector_size(32)));
typedef float Floats16 __attribute__((vector_size(64)));

// Enough independent sums to cover the latency of every pipe, within 16 registers.
constexpr int kSums = 12;

template <typename Vector>
[[gnu::always_inline]] inline int64_t multiply_add(int64_t steps) {
  constexpr int kLanes = sizeof(Vector) / sizeof(float);
  volatile float opaque = 0.5f;
  const Vector factor = Vector{} + opaque, addend = Vector{} + opaque;
  Vector sums[kSums];
  for (Vector& sum : sums) sum = Vector{} + opaque;
  for (int64_t step = 0; step < steps; ++step) {
#pragma GCC unroll 12
    for (Vector& sum : sums) sum = sum * factor + addend;
  }
  for (Vector& sum : sums)
    for (int lane = 0; lane < kLanes; ++lane) opaque = sum[lane];
  return steps * kSums * kLanes * 2;
}

// Two operands that together overflow the nearest cache, as an attention kernel's do.
constexpr int kDepth = 256, kWidth = 64, kTileRows = 6;
alignas(64) float left[kDepth][kWidth], right[kDepth][kWidth];

[[gnu::constructor]] void fill_operands() {
  for (int i = 0; i < kDepth * kWidth; ++i) {
    left[i / kWidth][i % kWidth] = right[i / kWidth][i % kWidth] = 1.0f / float(1 + i % 7);
  }
}

template <typename Vector, int kVectors>
[[gnu::always_inline]] inline int64_t multiply_panels() {
  constexpr int kLanes = sizeof(Vector) / sizeof(float), kRows = kWidth / kTileRows * kTileRows;
  Vector total{};
  for (int column = 0; column < kWidth; column += kVectors * kLanes) {
    for (int row = 0; row < kRows; row += kTileRows) {
      Vector sums[kTileRows * kVectors] = {};
      for (int i = 0; i < kDepth; ++i) {
        const auto* vectors = reinterpret_cast<const Vector*>(&right[i][column]);
#pragma GCC unroll 24
        for (int j = 0; j < kTileRows * kVectors; ++j)
          sums[j] += left[i][row + j / kVectors] * vectors[j % kVectors];
      }
#pragma GCC unroll 24
      for (const Vector& sum : sums) total += sum;
    }
  }
  [[maybe_unused]] volatile float kept;
  for (int lane = 0; lane < kLanes; ++lane) kept = total[lane];
  return 2 * kRows * kWidth * kDepth;
}

// Several streams at once keep more cache misses in flight than one does.
[[gnu::always_inline]] inline void read_streams(const char* data, int64_t bytes) {
  typedef uint64_t Line __attribute__((vector_size(64), aligned(8)));
  constexpr int kStreams = 4;
  const Line* lines = reinterpret_cast<const Line*>(data);
  const int64_t length = bytes / 64 / kStreams;
  Line seen{};
  for (int64_t i = 0; i < length; ++i)
    for (int stream = 0; stream < kStreams; ++stream) seen ^= lines[stream * length + i];
  [[maybe_unused]] volatile uint64_t kept;
  for (int lane = 0; lane < 8; ++lane) kept = seen[lane];
}

#if defined(__x86_64__)
[[gnu::target("avx512f")]] int64_t multiply_add_avx512(int64_t n) {
  return multiply_add<Floats16>(n);
}
[[gnu::target("avx2,fma")]] int64_t multiply_add_avx2(int64_t n) {
  return multiply_add<Floats8>(n);
}
[[gnu::target("avx512f")]] int64_t product_avx512() { return multiply_panels<Floats16, 4>(); }
[[gnu::target("avx2,fma")]] int64_t product_avx2() { return multiply_panels<Floats8, 2>(); }
[[gnu::target("avx512f")]] void read_avx512(const char* p, int64_t n) { read_streams(p, n); }

[[gnu::target("avx512f,avx512bf16")]] int64_t dot_bfloat16(int64_t steps) {
  volatile float opaque = 0.5f;
  const __m512bh factor = _mm512_cvtne2ps_pbh(_mm512_set1_ps(opaque), _mm512_set1_ps(opaque));
  __m512 sums[2 * kSums];
  for (__m512& sum : sums) sum = _mm512_set1_ps(opaque);
  for (int64_t step = 0; step < steps / 2; ++step) {
#pragma GCC unroll 24
    for (__m512& sum : sums) sum = _mm512_dpbf16_ps(sum, factor, factor);
  }
  for (__m512& sum : sums) opaque = sum[0];
  return steps * kSums * 32 * 2;
}
#endif

int64_t multiply([[maybe_unused]] bool bfloat16, int64_t steps) {
#if defined(__x86_64__)
  if (bfloat16 && __builtin_cpu_supports("avx512bf16")) return dot_bfloat16(steps);
  if (__builtin_cpu_supports("avx512f")) return multiply_add_avx512(steps);
  if (__builtin_cpu_supports("fma")) return multiply_add_avx2(steps);
#endif
  return multiply_add<Floats4>(steps);
}

int64_t product() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512f")) return product_avx512();
  if (__builtin_cpu_supports("fma")) return product_avx2();
#endif
  return multiply_panels<Floats4, 2>();
}

void read_part(const char* data, int64_t bytes) {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512f")) return read_avx512(data, bytes);
#endif
  read_streams(data, bytes);
}

constexpr int kPiecesPerThread = 50;

// Returns the operations done.
template <typename Work>
int64_t count_on_threads(int threads, Work work) {
  std::atomic<int64_t> operations = 0;
  on_threads(threads, threads * kPiecesPerThread, [&](int64_t) { operations += work(); });
  return operations;
}

}  // namespace

// Without bfloat16 vector instructions, the operations are float32 ones.
extern "C" int64_t multiply_on_threads(int threads, bool bfloat16, int64_t steps) {
  return count_on_threads(threads, [=] { return multiply(bfloat16, steps / kPiecesPerThread); });
}

extern "C" int64_t product_on_threads(int threads, int64_t products) {
  return count_on_threads(threads, [=] {
    int64_t operations = 0;
    for (int64_t i = 0; i < products / kPiecesPerThread; ++i) operations += product();
    return operations;
  });
}

extern "C" void read_on_threads(int threads, const char* data, int64_t bytes) {
  const int64_t pieces = threads * kPiecesPerThread, part = bytes / pieces / 256 * 256;
  on_threads(threads, pieces, [=](int64_t piece) { read_part(data + piece * part, part); });
}

// One piece for each thread, since memcpy writes past the caches only when it is given much.
extern "C" void copy_on_threads(int threads, char* to, const char* from, int64_t bytes) {
  on_threads(threads, threads, [=](int64_t piece) {
    const int64_t begin = bytes * piece / threads, end = bytes * (piece + 1) / threads;
    std::memcpy(to + begin, from + begin, end - begin);
  });
}
