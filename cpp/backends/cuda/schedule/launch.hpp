// The host's side of a kernel whose work the GPU schedules.
#pragma once

#include <optional>

#include "host/outline.hpp"
#include "schedule/params.hpp"
#include "sparse/launch.hpp"

namespace fmha::cuda::schedule {

// The first functions of every such kernel. One without kAttendToFew gives all rows to the other.
enum Functions { kSurvey, kPlan, kJoin, kAttendToMany, kAttendToFew, kFunctions };

// Declines, returning 0, a problem whose jobs or partial results cannot be counted in 32 bits.
int32_t accept_counts(const fmha_attention& attention, fmha_message* why);

// The estimate of a kernel that would take `time` if it had no schedule to make.
float estimate(const Outline& outline, float time);

// One call's functions, in order: `plan`, the kernel's own for many rows, and `finish`.
class Launch {
 public:
  // `shares_card` says that the function for many rows heeds `Counts::blocks`.
  Launch(const fmha_kernel* kernel, const fmha_problem& problem, Staffing many, bool shares_card,
         fmha_call* call);

  // `tiles_of_many` are those of a function for many rows that is no split_kv kernel.
  fmha_status plan(const Problem& staged, fmha_message* error,
                   std::optional<sparse::Tiles> tiles_of_many = {});

  bool has_many_rows() const { return has_many_rows_; }
  // How a split_kv kernel finds that kind's jobs.
  split_kv::Params params_for(QueueName name) const;
  // No more than there can be jobs.
  uint32_t blocks_for(QueueName name) const;
  fmha_status attend(QueueName name, fmha_message* error) const;

  fmha_status finish(fmha_message* error) const;

 private:
  Crew crew_of(Staffing staffing, int64_t longest) const;
  int64_t longest_in(QueueName name) const;
  int64_t most_partials() const;
  int64_t most_slots(QueueName name) const;
  Function& function_for(QueueName name) const;

  const fmha_kernel* kernel_;
  const fmha_attention& a_;
  fmha_call* call_;
  Params params_{};
  bool has_few_rows_, has_many_rows_;
  split_kv::Partition partials_{};
  sparse::Chart charts_[kQueues] = {};
};

}  // namespace fmha::cuda::schedule
