// The fake GPU's kernels: records, and launches that run when their stream gets to them.
#include <algorithm>
#include <cstring>

#include "fmha/message.hpp"
#include "fmha/operands.hpp"
#include "fmha/tensor.hpp"
#include "loops.hpp"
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

int32_t rate_attention(const fmha_kernel*, const fmha_problem* problem, const fmha_device_info*,
                       fmha_message* why) {
  const std::lock_guard lock(machine().mutex);
  ++machine().values["ratings"];
  const fmha_tensor& lengths = problem->attention.kv_eff_lens;
  if (present(lengths) && !lengths.on_gpu && lengths.shape[0] &&
      *static_cast<const int32_t*>(lengths.data) < machine().values["min_first_length"]) {
    return FMHA_DECLINE(why, "too few keys");
  }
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
  if (machine().values["only_pretends"]) return FMHA_OK;
  machine().streams[call->stream].push([=] {
    const char* arrived = machine().resolve(uploaded, sizeof features);
    if (!arrived || memcmp(arrived, &features, sizeof features)) return;
    if (!machine().resolve(scratch, 1000)) return;
    Queued<Operation> resolved = queued;
    const auto find = [&](fmha_tensor& t, Role role) {
      const bool may_be_pinned = role == Role::result || kernel->op == FMHA_OP_APPEND;
      return resolve(t, may_be_pinned && kernel->writes_to_host);
    };
    if (resolved.all(find)) compute(resolved.problem);
  });
  return FMHA_OK;
}

// Of either pass.
template <class Dtypes>
constexpr Dtypes attention_dtypes(fmha_dtype dtype) {
  Dtypes d{};
  d.q = d.k = d.v = d.out = only(dtype);
  d.mask = only(FMHA_BOOL, FMHA_INT8, FMHA_UINT8);
  d.bias = d.alibi_slopes = d.sinks = kFloats;
  d.q_eff_lens = d.kv_eff_lens = d.seqstart_q = d.seqstart_k = only(FMHA_INT32);
  d.page_table = d.q_offset = d.key_ranges = only(FMHA_INT32);
  d.seed = only(FMHA_INT64, FMHA_UINT64);
  d.lse = only(FMHA_FLOAT32);
  return d;
}

template <fmha_dtype dtype>
constexpr auto forward_dtypes = [] {
  auto d = attention_dtypes<fmha_attention_dtypes>(dtype);
  d.k = d.v = only(dtype, FMHA_INT8);
  d.k_scale = d.v_scale = kScaleDtypes;
  return d;
}();

constexpr auto backward_dtypes = [] {
  auto d = attention_dtypes<fmha_attention_backward_dtypes>(FMHA_FLOAT32);
  d.dout = d.dlse = d.dq = d.dk = d.dv = only(FMHA_FLOAT32);
  d.dbias = d.dsinks = kFloats;
  return d;
}();

constexpr uint32_t of_both_passes = FMHA_BATCH_MODE | FMHA_GROUP_MODE | FMHA_EFF_LENS |
                                    FMHA_CAUSAL | FMHA_WINDOW | FMHA_MASK | FMHA_BIAS | FMHA_ALIBI |
                                    FMHA_SOFTCAP | FMHA_SINKS | FMHA_Q_OFFSET | FMHA_DROPOUT |
                                    FMHA_KEY_RANGES | FMHA_MASK_BLOCK;

template <fmha_dtype dtype>
constexpr fmha_kernel attention_kernel(const char* name) {
  return {
      .name = name,
      .arch = "fake",
      .op = FMHA_OP_ATTENTION,
      .dtype = dtype,
      .dtypes = &forward_dtypes<dtype>,
      .head_dim = FMHA_MAX_HEAD_DIM,
      .head_dim_v = FMHA_MAX_HEAD_DIM,
      .features = of_both_passes | FMHA_PAGED | FMHA_LSE | FMHA_NARROW_KV | FMHA_BATCH_INVARIANT,
      .tile = {1, 1, 1},
      .pipeline = "loops",
      .rate = rate_attention,
      .launch = launch<fmha_attention, attend>,
      .writes_to_host = dtype == FMHA_FLOAT32};
}

constexpr fmha_kernel backward_kernel{.name = "fake_backward_f32",
                                      .arch = "fake",
                                      .op = FMHA_OP_ATTENTION_BACKWARD,
                                      .dtype = FMHA_FLOAT32,
                                      .dtypes = &backward_dtypes,
                                      .head_dim = FMHA_MAX_HEAD_DIM,
                                      .head_dim_v = FMHA_MAX_HEAD_DIM,
                                      .features = of_both_passes | FMHA_DETERMINISTIC,
                                      .tile = {1, 1, 1},
                                      .pipeline = "loops",
                                      .rate = accept,
                                      .launch = launch<fmha_attention_backward, differentiate>};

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

constexpr auto append_dtypes = [] {
  fmha_append_dtypes d{};
  d.k = d.v = d.q = d.k_cache = d.v_cache = d.rotated = stored;
  d.at = d.page_table = only(FMHA_INT32);
  return d;
}();

constexpr fmha_kernel append_kernel{.name = "fake_append_f32",
                                    .arch = "fake",
                                    .op = FMHA_OP_APPEND,
                                    .dtype = FMHA_FLOAT32,
                                    .dtypes = &append_dtypes,
                                    .head_dim = FMHA_MAX_HEAD_DIM,
                                    .head_dim_v = FMHA_MAX_HEAD_DIM,
                                    .features = FMHA_BATCH_MODE | FMHA_PAGED,
                                    .pipeline = "loops",
                                    .rate = accept,
                                    .launch = launch<fmha_append, append>,
                                    .writes_to_host = true};

constexpr fmha_kernel kernels[] = {attention_kernel<FMHA_FLOAT16>("fake_f16"),
                                   attention_kernel<FMHA_FLOAT32>("fake_f32"),
                                   backward_kernel,
                                   matmul_kernel,
                                   merge_kernel,
                                   append_kernel};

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
      &fake::runtime,
      getenv("FMHA_FAKE_RATES_NO_CONTENTS") != nullptr};
  return &plugin;
}
