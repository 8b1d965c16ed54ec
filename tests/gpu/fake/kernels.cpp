// The fake GPU's kernels: plain loops that run when their stream gets to them.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "fmha/half.hpp"
#include "fmha/lengths.hpp"
#include "fmha/message.hpp"
#include "fmha/operands.hpp"
#include "fmha/ops/merge.hpp"
#include "machine.hpp"

namespace fake {
namespace {

using namespace fmha;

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

// A row of values, averaged with the exponentials of their logits as weights.
class Average {
 public:
  explicit Average(int64_t channels) : values_(channels) {}

  template <class Values>
  void add(double logit, const Values& value_at) {
    if (logit == -INFINITY) return;
    lse_ = std::max(lse_, logit) + log1p(exp(-std::abs(lse_ - logit)));
    const double share = exp(logit - lse_);
    for (size_t c = 0; c < values_.size(); ++c) values_[c] += share * (value_at(c) - values_[c]);
  }

  void write(const fmha_tensor& out, const fmha_tensor& lse, int64_t b, int64_t h,
             int64_t i) const {
    for (size_t c = 0; c < values_.size(); ++c) store(out, offset_of(out, b, h, i, c), values_[c]);
    store(lse, offset_of(lse, b, h, i), lse_);
  }

 private:
  std::vector<double> values_;
  double lse_ = -INFINITY;
};

void attend_row(const fmha_attention& a, int64_t s, int64_t h, int64_t i) {
  const Span rows = query_span(a, s), keys = key_span(a, s);
  const int64_t p = i + diagonal_of(a, s, rows.length, keys.length);
  const int64_t kv_head = h / (a.q.shape[1] / a.k.shape[1]), page_size = a.k.shape[2];
  Average row(a.v.shape[3]);
  if (present(a.sinks)) row.add(load_float(a.sinks, offset_of(a.sinks, h)), [](int) { return 0; });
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
    row.add(score(a, s, h, i, j, p, dot),
            [&](int c) { return load_float(a.v, offset_of(a.v, batch, kv_head, at, c)); });
  }
  row.write(a.out, a.lse, rows.batch, h, rows.start + i);
}

void fill(const fmha_tensor& t, double value) {
  for (int64_t b = 0; b < t.shape[0]; ++b)
    for (int64_t h = 0; h < t.shape[1]; ++h)
      for (int64_t i = 0; i < t.shape[2]; ++i)
        for (int64_t c = 0; c < t.shape[3]; ++c) store(t, offset_of(t, b, h, i, c), value);
}

void attend(const fmha_problem& problem) {
  const fmha_attention& a = problem.attention;
  fill(a.out, 0);
  fill(a.lse, -INFINITY);
  for (int64_t s = 0; s < a.sequences; ++s)
    for (int64_t h = 0; h < a.q.shape[1]; ++h)
      for (int64_t i = 0; i < query_span(a, s).length; ++i) attend_row(a, s, h, i);
}

void multiply(const fmha_problem& problem) {
  const fmha_matmul& m = problem.matmul;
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

void merge_row(const fmha_problem& problem, int64_t b, int64_t h, int64_t i) {
  const fmha_merge& m = problem.merge;
  Average row(m.out.shape[3]);
  for (int64_t index = 0; index < part_count(problem); ++index) {
    const MergePart part = part_of(problem, index);
    row.add(load_float(part.lse, offset_of(part.lse, b, h, i)),
            [&](int c) { return load_float(part.out, offset_of(part.out, b, h, i, c)); });
  }
  row.write(m.out, m.lse, b, h, i);
}

void merge(const fmha_problem& problem) {
  const int64_t* shape = problem.merge.out.shape;
  for (int64_t b = 0; b < shape[0]; ++b)
    for (int64_t h = 0; h < shape[1]; ++h)
      for (int64_t i = 0; i < shape[2]; ++i) merge_row(problem, b, h, i);
}

int32_t rate_attention(const fmha_kernel*, const fmha_problem* problem, const fmha_device_info*,
                       fmha_message* why) {
  const std::lock_guard lock(machine().mutex);
  const bool has_enough = problem->attention.k.shape[1] >= machine().values["min_heads"];
  return has_enough ? 1 : FMHA_DECLINE(why, "too few heads");
}

int32_t accept(const fmha_kernel*, const fmha_problem*, const fmha_device_info*, fmha_message*) {
  return 1;
}

// A problem with its own copy of the lists' later items.
template <class Operation>
struct Queued {
  explicit Queued(const fmha_problem& given)
      : problem(given), items(given.later_items, given.later_items + given.later_item_count) {}

  // Whether `visit(tensor, role)` is true of every tensor that is present.
  template <class Visit>
  bool all(const Visit& visit) {
    problem.later_items = items.data();
    const std::span tensors = tensors_of(reinterpret_cast<Operation&>(problem.attention));
    for (size_t row = 0; row < tensors.size(); ++row) {
      const Role role = Table<Operation>::operands[row].role;
      if (present(tensors[row]) && !visit(tensors[row], role)) return false;
    }
    return std::ranges::all_of(items, [&](fmha_tensor& item) { return visit(item, Role::input); });
  }

  fmha_problem problem;
  std::vector<fmha_tensor> items;
};

// Lets a test see where each launch said that it lies.
void note_origin(const fmha_origin& origin) {
  const std::string launch = "origin_" + std::to_string(machine().values["launch"]);
  machine().values[launch + "_sequence"] = origin.sequence;
  machine().values[launch + "_head"] = origin.head;
  machine().values[launch + "_row"] = origin.row;
  machine().values[launch + "_heads"] = origin.heads;
}

template <class Operation, void (*compute)(const fmha_problem&)>
fmha_status launch(const fmha_kernel* kernel, const fmha_problem* given, fmha_call* call,
                   fmha_message* error) {
  Queued<Operation> queued(*given);
  if (!queued.all([](fmha_tensor& t, Role role) { return t.on_gpu || role != Role::input; })) {
    return say(error, "an input is on the host"), FMHA_DEVICE_ERROR;
  }
  if (!queued.all([&](fmha_tensor& t, Role) { return call->upload_tensor(call, &t); })) {
    return FMHA_OUT_OF_MEMORY;
  }
  // The features take the long way round, to use the other services.
  const uint64_t features = given->features;
  const void* uploaded = call->upload(call, &features, sizeof features);
  const void* scratch = uploaded ? call->scratch(call, 1000) : nullptr;
  if (!scratch) return FMHA_OUT_OF_MEMORY;

  if (const fmha_status status = need_room("module", error)) return status;
  const std::lock_guard lock(machine().mutex);
  if (const fmha_status status = machine().call("launch", error)) return status;
  if (machine().values["launch"] == machine().values["fills_after_launch"]) {
    machine().values["no_room_for_buffer"] = 1;
  }
  machine().values["launch_stream"] = reinterpret_cast<intptr_t>(call->stream);
  note_origin(given->origin);
  machine().streams[call->stream].push([=] {
    const char* arrived = machine().resolve(uploaded, sizeof features);
    if (!arrived || memcmp(arrived, &features, sizeof features)) return;
    if (!machine().resolve(scratch, 1000)) return;
    Queued<Operation> resolved = queued;
    const auto find = [&](fmha_tensor& t, Role role) {
      return resolve(t, role == Role::result && kernel->writes_to_host);
    };
    if (resolved.all(find)) compute(resolved.problem);
  });
  return FMHA_OK;
}

template <fmha_dtype dtype>
constexpr fmha_attention_dtypes attention_dtypes{.q = only(dtype),
                                                 .k = only(dtype),
                                                 .v = only(dtype),
                                                 .mask = only(FMHA_BOOL, FMHA_INT8, FMHA_UINT8),
                                                 .bias = kFloats,
                                                 .alibi_slopes = kFloats,
                                                 .sinks = kFloats,
                                                 .q_eff_lens = only(FMHA_INT32),
                                                 .kv_eff_lens = only(FMHA_INT32),
                                                 .seqstart_q = only(FMHA_INT32),
                                                 .seqstart_k = only(FMHA_INT32),
                                                 .page_table = only(FMHA_INT32),
                                                 .q_offset = only(FMHA_INT32),
                                                 .out = only(dtype),
                                                 .lse = only(FMHA_FLOAT32)};

template <fmha_dtype dtype>
constexpr fmha_kernel attention_kernel(const char* name) {
  return {.name = name,
          .arch = "fake",
          .op = FMHA_OP_ATTENTION,
          .dtype = dtype,
          .dtypes = &attention_dtypes<dtype>,
          .head_dim = FMHA_MAX_HEAD_DIM,
          .head_dim_v = FMHA_MAX_HEAD_DIM,
          .features = FMHA_BATCH_MODE | FMHA_GROUP_MODE | FMHA_EFF_LENS | FMHA_CAUSAL |
                      FMHA_WINDOW | FMHA_MASK | FMHA_BIAS | FMHA_ALIBI | FMHA_SOFTCAP | FMHA_SINKS |
                      FMHA_PAGED | FMHA_LSE | FMHA_Q_OFFSET,
          .tile = {1, 1, 1},
          .pipeline = "loops",
          .rate = rate_attention,
          .launch = launch<fmha_attention, attend>,
          .writes_to_host = dtype == FMHA_FLOAT32};
}

constexpr fmha_matmul_dtypes matmul_dtypes{only(FMHA_FLOAT32), only(FMHA_FLOAT32),
                                           only(FMHA_FLOAT32)};

constexpr fmha_dtypes stored = only(FMHA_FLOAT16, FMHA_FLOAT32);
constexpr fmha_merge_dtypes merge_dtypes{stored, only(FMHA_FLOAT32), stored, only(FMHA_FLOAT32)};

constexpr fmha_kernel matmul_kernel{.name = "fake_matmul_f32",
                                    .arch = "fake",
                                    .op = FMHA_OP_MATMUL,
                                    .dtype = FMHA_FLOAT32,
                                    .dtypes = &matmul_dtypes,
                                    .pipeline = "loops",
                                    .rate = accept,
                                    .launch = launch<fmha_matmul, multiply>,
                                    .writes_to_host = true};

constexpr fmha_kernel merge_kernel{.name = "fake_merge_f32",
                                   .arch = "fake",
                                   .op = FMHA_OP_MERGE,
                                   .dtype = FMHA_FLOAT32,
                                   .dtypes = &merge_dtypes,
                                   .head_dim_v = FMHA_MAX_HEAD_DIM,
                                   .pipeline = "loops",
                                   .rate = accept,
                                   .launch = launch<fmha_merge, merge>,
                                   .writes_to_host = true};

constexpr fmha_kernel kernels[] = {attention_kernel<FMHA_FLOAT16>("fake_f16"),
                                   attention_kernel<FMHA_FLOAT32>("fake_f32"), matmul_kernel,
                                   merge_kernel};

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
