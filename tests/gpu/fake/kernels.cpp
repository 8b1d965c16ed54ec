// The fake GPU's kernels: plain loops that run when their stream gets to them.
#include <cmath>
#include <cstring>

#include "fmha/half.hpp"
#include "fmha/lengths.hpp"
#include "fmha/message.hpp"
#include "machine.hpp"

namespace fake {
namespace {

using namespace fmha;

template <class Problem>
std::vector<fmha_tensor*> tensors_of(Problem& p) {
  auto& a = p.attention;
  if (p.op == FMHA_OP_MATMUL) return {&p.matmul.a, &p.matmul.b, &p.matmul.out};
  return {&a.q,          &a.k,          &a.v,           &a.out,
          &a.lse,        &a.mask,       &a.bias,        &a.alibi_slopes,
          &a.sinks,      &a.q_eff_lens, &a.kv_eff_lens, &a.seqstart_q,
          &a.seqstart_k, &a.page_table};
}

// Points a tensor at the memory behind its GPU address.
bool resolve(fmha_tensor& t, bool may_be_pinned) {
  int64_t lowest = 0, highest = 0;
  for (int axis = 0; axis < 4; ++axis) {
    if (!present(t) || t.shape[axis] == 0) return true;
    (t.stride[axis] < 0 ? lowest : highest) += (t.shape[axis] - 1) * t.stride[axis];
  }
  const int64_t item = element_size(t.dtype);
  const size_t bytes = (highest - lowest + 1) * item;
  char* first = static_cast<char*>(t.data) + lowest * item;
  if (may_be_pinned && machine().is_pinned(first, bytes)) {
    machine().values["bytes_written_down"] += bytes;
    return true;
  }
  first = machine().resolve(first, bytes);
  t.data = first - lowest * item;
  return first;
}

void store(const fmha_tensor& t, int64_t offset, double value) {
  if (t.dtype == FMHA_FLOAT16) static_cast<uint16_t*>(t.data)[offset] = narrow_to_float16(value);
  if (t.dtype == FMHA_FLOAT32) static_cast<float*>(t.data)[offset] = value;
}

// The score of one key for one row, or minus infinity.
double score(const fmha_attention& a, int64_t s, int64_t h, int64_t i, int64_t j, int64_t p,
             double dot) {
  double x = a.softcap ? a.softcap * tanh(dot * a.scale / a.softcap) : dot * a.scale;
  if (present(a.bias)) x += load_float(a.bias, offset_of(a.bias, s, h, i, j));
  if (present(a.alibi_slopes))
    x -= load_float(a.alibi_slopes, offset_of(a.alibi_slopes, s, h)) * std::abs(p - j);
  const bool hidden =
      present(a.mask) && !static_cast<const char*>(a.mask.data)[offset_of(a.mask, s, h, i, j)];
  return hidden ? -INFINITY : x;
}

void attend_row(const fmha_attention& a, int64_t s, int64_t h, int64_t i) {
  const Span rows = query_span(a, s), keys = key_span(a, s);
  const int64_t p = i + diagonal_of(a, rows.length, keys.length);
  const int64_t kv_head = h / (a.q.shape[1] / a.k.shape[1]), page_size = a.k.shape[2];
  std::vector<double> sums(a.v.shape[3]);
  double total = present(a.sinks) ? exp(load_float(a.sinks, offset_of(a.sinks, h))) : 0;
  const KeyRange seen = keys_in_window(a, p, p, keys.length);
  for (int64_t j = seen.begin; j < seen.end; ++j) {
    const bool paged = present(a.page_table);
    const int64_t batch = paged ? page_of(a, s, j / page_size) : keys.batch;
    const int64_t at = paged ? j % page_size : keys.start + j;
    double dot = 0;
    for (int64_t c = 0; c < a.q.shape[3]; ++c) {
      dot += load_float(a.q, offset_of(a.q, rows.batch, h, rows.start + i, c)) *
             load_float(a.k, offset_of(a.k, batch, kv_head, at, c));
    }
    const double weight = exp(score(a, s, h, i, j, p, dot));
    total += weight;
    for (int64_t c = 0; c < a.v.shape[3]; ++c) {
      sums[c] += weight * load_float(a.v, offset_of(a.v, batch, kv_head, at, c));
    }
  }
  for (int64_t c = 0; c < a.v.shape[3]; ++c) {
    store(a.out, offset_of(a.out, rows.batch, h, rows.start + i, c), total ? sums[c] / total : 0);
  }
  store(a.lse, offset_of(a.lse, rows.batch, h, rows.start + i), log(total));
}

void fill(const fmha_tensor& t, double value) {
  for (int64_t b = 0; b < t.shape[0]; ++b)
    for (int64_t h = 0; h < t.shape[1]; ++h)
      for (int64_t i = 0; i < t.shape[2]; ++i)
        for (int64_t c = 0; c < t.shape[3]; ++c) store(t, offset_of(t, b, h, i, c), value);
}

void attend(const fmha_attention& a) {
  fill(a.out, 0);
  fill(a.lse, -INFINITY);
  for (int64_t s = 0; s < a.sequences; ++s)
    for (int64_t h = 0; h < a.q.shape[1]; ++h)
      for (int64_t i = 0; i < query_span(a, s).length; ++i) attend_row(a, s, h, i);
}

void multiply(const fmha_matmul& m) {
  for (int64_t i = 0; i < m.out.shape[0]; ++i) {
    for (int64_t j = 0; j < m.out.shape[1]; ++j) {
      double sum = 0;
      for (int64_t k = 0; k < m.a.shape[1]; ++k) {
        sum += load_float(m.a, offset_of(m.a, i, k)) * load_float(m.b, offset_of(m.b, k, j));
      }
      store(m.out, offset_of(m.out, i, j), sum);
    }
  }
}

int32_t rate(const fmha_kernel*, const fmha_problem* problem, const fmha_device_info*,
             fmha_message* why) {
  if (problem->op == FMHA_OP_MATMUL) return 1;
  const fmha_attention& a = problem->attention;
  const std::lock_guard lock(machine().mutex);
  if (a.k.shape[1] < machine().values["min_heads"]) return FMHA_DECLINE(why, "too few heads");
  if (element_size(a.mask.dtype) > 1) return FMHA_DECLINE(why, "the mask is not boolean");
  for (const fmha_tensor* t :
       {&a.q_eff_lens, &a.kv_eff_lens, &a.seqstart_q, &a.seqstart_k, &a.page_table}) {
    if (t->dtype == FMHA_INT64) return FMHA_DECLINE(why, "an index array is int64");
  }
  return 1;
}

fmha_status launch(const fmha_kernel* kernel, const fmha_problem* given, fmha_call* call,
                   fmha_message* error) {
  fmha_problem problem = *given;
  for (const fmha_tensor* t : {&given->attention.q, &given->attention.k, &given->attention.v}) {
    if (!t->on_gpu) return say(error, "an operand is on the host"), FMHA_DEVICE_ERROR;
  }
  for (fmha_tensor* t : tensors_of(problem)) {
    if (!call->upload_tensor(call, t)) return FMHA_OUT_OF_MEMORY;
  }
  // The scale takes the long way round, to use the other services.
  const double scale = problem.attention.scale;
  const void* uploaded = call->upload(call, &scale, sizeof scale);
  const void* scratch = uploaded ? call->scratch(call, 1000) : nullptr;
  if (!scratch) return FMHA_OUT_OF_MEMORY;

  if (const fmha_status status = need_room("module", error)) return status;
  const std::lock_guard lock(machine().mutex);
  if (const fmha_status status = machine().call("launch", error)) return status;
  if (machine().values["launch"] == machine().values["fills_after_launch"]) {
    machine().values["no_room_for_buffer"] = 1;
  }
  machine().values["launch_stream"] = reinterpret_cast<intptr_t>(call->stream);
  machine().streams[call->stream].push([=] {
    fmha_problem p = problem;
    const char* scale_bytes = machine().resolve(uploaded, sizeof scale);
    if (!scale_bytes || !machine().resolve(scratch, 1000)) return;
    for (fmha_tensor* t : tensors_of(p)) {
      const bool is_output = p.op == FMHA_OP_MATMUL
                                 ? t == &p.matmul.out
                                 : t == &p.attention.out || t == &p.attention.lse;
      if (!resolve(*t, is_output && kernel->writes_to_host)) return;
    }
    if (p.op == FMHA_OP_MATMUL) return multiply(p.matmul);
    memcpy(&p.attention.scale, scale_bytes, sizeof scale);
    attend(p.attention);
  });
  return FMHA_OK;
}

constexpr fmha_kernel kernel(const char* name, fmha_op op, fmha_dtype dtype, bool writes_to_host) {
  const int32_t head_dim = op == FMHA_OP_ATTENTION ? FMHA_MAX_HEAD_DIM : 0;
  const uint32_t features = op == FMHA_OP_ATTENTION ? FMHA_ALL_FEATURES : 0;
  return {name,      "fake",  op,   dtype,  head_dim, head_dim,      features,
          {1, 1, 1}, "loops", rate, launch, nullptr,  writes_to_host};
}

constexpr fmha_kernel kernels[] = {kernel("fake_f16", FMHA_OP_ATTENTION, FMHA_FLOAT16, false),
                                   kernel("fake_f32", FMHA_OP_ATTENTION, FMHA_FLOAT32, true),
                                   kernel("fake_matmul_f32", FMHA_OP_MATMUL, FMHA_FLOAT32, true)};

}  // namespace
}  // namespace fake

const fmha_plugin* fmha_plugin_entry() {
  static const fmha_plugin plugin{
      FMHA_ABI_VERSION,
      "fake",
      getenv("FMHA_FAKE_GPU"),
      fake::kernels,
      std::size(fake::kernels),
      [](const fmha_kernel*, const fmha_device_info*, fmha_message*) { return 1; },
      &fake::runtime};
  return &plugin;
}
