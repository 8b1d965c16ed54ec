#include "gradients/launch.hpp"

#include <algorithm>
#include <cstring>
#include <numbers>
#include <utility>
#include <vector>

#include "device/chains.hpp"
#include "gradients/division.hpp"
#include "sparse/launch.hpp"

namespace fmha::cuda::gradients {
namespace {

// Gathers a pass's needs into one piece of scratch memory. Counters come first, and are cleared.
class Workspace {
 public:
  explicit Workspace(fmha_dtype sums) : real_bytes_(element_size(sums)) {}

  template <class Counters>
  void want_counters(Counters*& counters, int64_t count) {
    counters_.push_back({&counters, counter_count});
    counter_count += round_up(count * sizeof(Counters) / 4, 32);
  }
  void want_reals(void*& reals, int64_t count) {
    reals_.push_back({&reals, bytes_});
    bytes_ += round_up(count * real_bytes_, 256);
  }
  void want_relay(Relay& relay, int64_t places, int64_t place_size) {
    want_counters(relay.turns, places * Relay::kCounters);
    want_reals(relay.sums, places * place_size);
  }

  // Returns all the counters, or null for FMHA_OUT_OF_MEMORY.
  uint32_t* allocate(fmha_call* call) const {
    const int64_t counter_bytes = round_up(4 * counter_count + 1, 256);
    char* memory = static_cast<char*>(call->scratch(call, counter_bytes + bytes_));
    if (!memory) return nullptr;
    auto* counters = reinterpret_cast<uint32_t*>(memory);
    for (const auto& [pointer, offset] : counters_) {
      const uint32_t* first = counters + offset;
      memcpy(pointer, &first, sizeof first);
    }
    for (const auto& [pointer, offset] : reals_) *pointer = memory + counter_bytes + offset;
    return counters;
  }

  int64_t counter_count = 0;

 private:
  int64_t real_bytes_, bytes_ = 0;
  std::vector<std::pair<void*, int64_t>> counters_;
  std::vector<std::pair<void**, int64_t>> reals_;
};

// No score shares its term of the bias, no softcap sets their gradients apart, no chart hides
// tiles, and the rows of dbias lie as `Weights::store_dbias` needs them.
bool dbias_is_ds(const Problem& p, const fmha_tensor& dbias) {
  return present(dbias) && p.softcap == 0 && !p.is_sparse && dbias.shape[0] == p.sequences &&
         dbias.shape[1] == p.q.shape[1] && dbias.shape[2] >= p.max_q_len &&
         dbias.shape[3] >= p.max_kv_len && dbias.stride[3] == 1 &&
         std::in_range<int32_t>(dbias.stride[2]);
}

int64_t rows_to_clear(const Pass& pass) {
  const Problem& p = pass.problem;
  const auto [sequences, heads, rows, keys] = pass.dbias.shape;
  const bool all_are_seen = std::min(p.window_left, p.window_right) >= FMHA_UNBOUNDED &&
                            !p.may_have_padding(Tokens::kQueries) && rows == p.max_q_len &&
                            !p.may_have_padding(Tokens::kKeys) && keys == p.max_kv_len;
  return pass.sweeps_dbias && !all_are_seen ? sequences * heads * rows : 0;
}

bool stage_pass(const fmha_problem& problem, int tile_rows, fmha_call* call, Pass& pass) {
  const fmha_attention_backward& b = problem.attention_backward;
  pass = {};
#define FMHA_COPY(name, ...) pass.name = b.name;
  FMHA_GRADIENT_OPERANDS(FMHA_COPY)
#undef FMHA_COPY
  pass.is_ordered = (problem.features & FMHA_DETERMINISTIC) != 0;
  if (!stage(problem, call, pass.problem)) return false;
  pass.sweeps_dbias = dbias_is_ds(pass.problem, pass.dbias);
  pass.rows = tiling_of(pass.problem, Tokens::kQueries, tile_rows);
  return true;
}

int64_t places_of(const Pass& pass) { return pass.row_place(pass.problem.q.shape[1], 0); }

int64_t blocks_at_a_time(const Function& function, const fmha_call* call) {
  return int64_t{call->device->multiprocessors} * function.resident_blocks;
}

void plan_sweep(const SweepShape& shape, int64_t blocks, Pass& pass, Sweep& sweep,
                Workspace& workspace) {
  const bool owns_keys = shape.own == Tokens::kKeys;
  const bool makes_dq = present(pass.dq) && (!owns_keys || shape.dq_channels);
  const bool by_keys = present(pass.dk) || present(pass.dv) || pass.sweeps_dbias ||
                       (pass.problem.is_sparse && present(pass.dbias));  // for its chart
  const bool is_wanted = makes_dq || (owns_keys && by_keys);
  sweep = is_wanted ? divide_sweep(pass, shape, blocks) : Sweep{};
  if (!sweep.jobs) return;
  workspace.want_counters(sweep.tickets, 1);
  if (pass.problem.is_sparse) {
    workspace.want_counters(sweep.roster.census, 1);
    workspace.want_counters(sweep.roster.duties, int64_t{sweep.roster.planes} * sweep.own.count);
  }
  if (sweep.parts.value > 1 || pass.problem.is_sparse) {
    workspace.want_relay(sweep.relay, sweep.jobs / sweep.parts.value,
                         shape.own_size * shape.own_channels);
  }
  if (makes_dq && owns_keys && pass.problem.max_kv_len > shape.own_size) {
    workspace.want_relay(pass.dq_relay, places_of(pass) * shape.slices,
                         shape.step_size * shape.dq_channels);
  }
}

// Follows the clearing of the counters.
fmha_status list_sparse_jobs(const fmha_kernel* kernel, const SweepShape& shape, const Pass& pass,
                             Sweep& sweep, fmha_call* call, fmha_message* error) {
  const Problem& p = pass.problem;
  const sparse::Tiles tiles = shape.own == Tokens::kKeys
                                  ? sparse::Tiles{shape.step_size, shape.own_size}
                                  : sparse::Tiles{shape.own_size, shape.step_size};
  if (!sparse::lay_out(p, tiles, p.max_q_len, sweep.roster.chart, call)) return FMHA_OUT_OF_MEMORY;
  const TallyParams tally{{pass, sweep}, shape.dq_channels && present(pass.dq)};
  Grid grid = sparse::grid_to_survey(kernel, sweep.roster.chart);
  if (grid.blocks[0]) FMHA_TRY(enqueue(function_of(kernel, kTally), grid, &tally, call, error));
  grid.blocks[0] = sweep.roster.planes * (sweep.own.count / sweep.tiles.value);
  return enqueue(function_of(kernel, kEnrol), grid, &sweep, call, error);
}

}  // namespace

int32_t accept_counts(const fmha_attention_backward& b, fmha_message* why) {
  const fmha_attention& a = b.forward;
  const auto tokens = [&](const fmha_tensor& t) {
    return (double(t.shape[0]) * t.shape[2] + a.sequences) * t.shape[1];
  };
  const double most = std::max(tokens(a.q), tokens(a.k));
  if (most > 2.5e8) {
    return FMHA_DECLINE(why, "the tokens and heads of all sequences number %.3g, more than 2.5e8",
                        most);
  }
  // With the narrowest tiles and slices, and parts of half a chain.
  const double group = double(a.q.shape[1]) / std::max<int64_t>(a.k.shape[1], 1);
  const double terms = std::max<double>(a.max_q_len * group, a.max_kv_len);
  const double slices = ceil_div(std::max(a.q.shape[3], a.v.shape[3]), 64);
  const double jobs = most / 64 * slices * (2 * terms / chain_terms(a.q.dtype) + 1);
  return jobs <= 2e9 ? 1
                     : FMHA_DECLINE(why, "the problem has about %.3g jobs, more than 2e9", jobs);
}

int32_t accept_for_tensor_cores(const fmha_kernel* kernel, const fmha_problem& problem,
                                fmha_message* why) {
  const fmha_attention_backward& b = problem.attention_backward;
  const bool always_draws = (kernel->features & (FMHA_DROPOUT | FMHA_BIAS)) == FMHA_DROPOUT;
  if (has_dense_mask(b.forward) && !(kernel->features & FMHA_BIAS)) {
    return FMHA_DECLINE(why, "takes a mask only with mask_block");
  }
  return accept_aligned_rows(b, why) && accept_scale(kernel, b.forward, why) &&
         (!always_draws || accept_only_dropout(problem, why)) && accept_counts(b, why);
}

int32_t fit_of(const fmha_kernel* kernel) {
  return -(kernel->head_dim + kernel->head_dim_v) / 8 - bool(kernel->features & FMHA_BIAS);
}

fmha_status begin(const fmha_kernel* kernel, const fmha_problem& problem, BiasTile bias_tile,
                  std::span<const SweepShape> shapes, Pass& pass, Sweep* sweeps, fmha_call* call,
                  fmha_message* error) {
  if (!stage_pass(problem, shapes[0].step_size, call, pass)) return FMHA_OUT_OF_MEMORY;
  const Problem& p = pass.problem;
  Workspace workspace(sum_dtype(p.q.dtype));
  workspace.want_reals(pass.row_terms, 2 * places_of(pass) * pass.rows.size());
  for (size_t i = 0; i < shapes.size(); ++i) {
    const int64_t blocks = blocks_at_a_time(function_of(kernel, shapes[i].function), call);
    plan_sweep(shapes[i], blocks, pass, sweeps[i], workspace);
  }

  PrepareParams prepare{};
  if (present(pass.dsinks)) workspace.want_reals(prepare.sink_terms, places_of(pass));
  BiasParams bias{};
  int64_t bias_tiles = 0;
  if (present(pass.dbias) && !pass.sweeps_dbias) {
    bias.pass = pass;
    bias_tiles = divide_bias(bias_tile, blocks_at_a_time(function_of(kernel, kBias), call), bias);
  }
  if (bias.parts > 1) {
    workspace.want_counters(bias.tickets, 1);
    workspace.want_relay(bias.relay, bias_tiles, bias_tile.rows * bias_tile.keys);
  }
  prepare.counters = workspace.allocate(call);
  if (!prepare.counters) return FMHA_OUT_OF_MEMORY;

  bias.pass = prepare.pass = pass;
  prepare.counter_count = workspace.counter_count;
  prepare.clearing_blocks = call->device->multiprocessors;
  prepare.offset_unit = kernel->features & FMHA_BIAS ? 1 : std::numbers::log2e;
  prepare.reads_pieces =
      accept_aligned("out", p.out, nullptr) && accept_aligned("dout", pass.dout, nullptr);
  const auto run = [&](Functions function, const Grid& grid, const void* params) {
    if (!grid.blocks[0]) return FMHA_OK;
    return enqueue(function_for(p, kernel, function), grid, params, call, error);
  };
  const Grid preparing{.blocks = {uint32_t(prepare.clearing_blocks + places_of(pass)), 1, 1},
                       .threads = uint32_t(kThreadsToPrepareRow * pass.rows.size()),
                       .overlaps_previous = is_for_hopper(kernel)};
  const uint32_t heads_with_sinks = present(pass.dsinks) ? p.q.shape[1] : 0;
  FMHA_TRY(run(kPrepare, preparing, &prepare));
  for (size_t i = 0; i < shapes.size(); ++i) {
    if (!p.is_sparse || !sweeps[i].jobs) continue;
    FMHA_TRY(list_sparse_jobs(kernel, shapes[i], pass, sweeps[i], call, error));
  }
  FMHA_TRY(run(kSumSinks, {.blocks = {heads_with_sinks, 1, 1}}, &prepare));
  const int warps = function_of(kernel, kClearUnseen).threads / 32;
  const uint32_t clearing = std::min<int64_t>(ceil_div(rows_to_clear(pass), warps), 1 << 20);
  FMHA_TRY(run(kClearUnseen, {.blocks = {clearing, 1, 1}}, &prepare));
  bias.chart = sweeps[0].roster.chart;
  return run(kBias, {.blocks = {uint32_t(bias_tiles * bias.parts), 1, 1}}, &bias);
}

fmha_status launch(const fmha_kernel* kernel, const fmha_problem& problem, BiasTile bias_tile,
                   const SweepShape& shape, fmha_call* call, fmha_message* error) {
  SweepParams params;
  FMHA_TRY(begin(kernel, problem, bias_tile, {&shape, 1}, params.pass, &params.sweep, call, error));
  if (!params.sweep.jobs) return FMHA_OK;
  Function& function = function_for(problem.attention, kernel, shape.function);
  const uint32_t blocks =
      params.pass.problem.is_sparse ? blocks_at_a_time(function, call) : params.sweep.ticket_count;
  return enqueue(function, {.blocks = {blocks, 1, 1}}, &params, call, error);
}

}  // namespace fmha::cuda::gradients
