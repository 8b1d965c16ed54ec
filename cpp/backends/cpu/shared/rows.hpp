// Where a task's queries, keys and values lie.
#pragma once

#include "shared/task.hpp"
#include "simd/fetch.hpp"

namespace fmha::cpu::FMHA_VARIANT {

struct Row {
  int32_t index;  // within the sequence
  int32_t head;   // within the group
};

// Lists the task's rows, then repeats the last until there are `count`: spare lanes then read
// nothing that a real row does not.
inline void list_rows(const AttentionJob& job, const Task& task, int count, Row* rows) {
  Row row{int32_t(task.first_row / job.group), int32_t(task.first_row % job.group)};
  for (int i = 0; i < count; ++i) {
    rows[i] = row;
    if (i + 1 < task.rows && ++row.head == job.group) row = {row.index + 1, 0};
  }
}

FMHA_INLINE int64_t head_of(const AttentionJob& job, const Task& task, Row row) {
  return task.kv_head * job.group + row.head;
}

FMHA_INLINE int64_t position_of(const Task& task, Row row) {
  return row.index + task.sequence.diagonal;
}

struct RowAddresses {
  char* first;
  int64_t head_pitch, pitch;

  char* operator[](Row row) const { return first + row.head * head_pitch + row.index * pitch; }

  struct OfLanes {
    char* rows[kLanes];
  };
  FMHA_INLINE OfLanes of_lanes(const Row* rows) const {
    OfLanes lanes;
    for (int i = 0; i < kLanes; ++i) lanes.rows[i] = (*this)[rows[i]];
    return lanes;
  }
};

FMHA_INLINE RowAddresses rows_from(const fmha_tensor& t, char* first) {
  return {first, t.stride[1] * element_size(t.dtype), t.stride[2] * element_size(t.dtype)};
}

// Of q, out, lse, or the gradient of one.
FMHA_INLINE RowAddresses query_rows(const fmha_tensor& t, const AttentionJob& job,
                                    const Task& task) {
  const Span& q = task.sequence.q;
  return rows_from(t, address_of(t, q.batch, head_of(job, task, {}), q.start));
}

// Of the mask or the bias, from one key on.
FMHA_INLINE RowAddresses pair_rows(const fmha_tensor& t, const AttentionJob& job, const Task& task,
                                   int64_t key) {
  return rows_from(t, address_of(t, task.sequence.index, head_of(job, task, {}), 0, key));
}

FMHA_INLINE KeyRange overlap(KeyRange a, KeyRange b) {
  return {greater(a.begin, b.begin), lesser(a.end, b.end)};
}

FMHA_INLINE bool contains(KeyRange outer, KeyRange inner) {
  return outer.begin <= inner.begin && inner.end <= outer.end;
}

FMHA_INLINE bool is_empty(KeyRange keys) { return keys.begin >= keys.end; }

// Calls action(first row, pitch, count) for each run of the rows of k or v, paged or not.
template <class Action>
FMHA_INLINE void for_key_runs(const fmha_attention& a, const fmha_tensor& t, const Task& task,
                              KeyRange keys, Action action) {
  if (is_empty(keys)) return;
  const Sequence& sequence = task.sequence;
  const int64_t pitch = t.stride[2] * element_size(t.dtype);
  if (!present(a.page_table)) {
    const char* first =
        address_of(t, sequence.k.batch, task.kv_head, sequence.k.start + keys.begin);
    return action(first, pitch, keys.end - keys.begin);
  }
  // The action's stores would have these read and worked out again for every page.
  const int64_t size = t.shape[2], page_pitch = t.stride[0] * element_size(t.dtype);
  const char* const of_head = address_of(t, 0, task.kv_head);
  int64_t page = keys.begin / size, position = keys.begin % size;
  for (int64_t left = keys.end - keys.begin; left > 0; ++page, position = 0) {
    const int64_t count = lesser(left, size - position);
    action(of_head + page_of(a, sequence.index, page) * page_pitch + position * pitch, pitch,
           count);
    left -= count;
  }
}

FMHA_INLINE void list_addresses(const char* first, int64_t pitch, int64_t count, const char** to) {
  typedef uintptr_t Addresses __attribute__((vector_size(sizeof(Vec))));
  constexpr int kWidth = sizeof(Addresses) / sizeof(uintptr_t);
  Addresses next;
  FMHA_UNROLL for (int i = 0; i < kWidth; ++i) next[i] = i;
  next = next * uintptr_t(pitch) + uintptr_t(first);
  int64_t i = 0;
  for (; i + kWidth <= count; i += kWidth, next += uintptr_t(kWidth * pitch)) store(to + i, next);
  for (; i < count; ++i) to[i] = first + i * pitch;
}

inline void locate_keys(const fmha_attention& a, const fmha_tensor& t, const Task& task,
                        KeyRange keys, const char** rows) {
  for_key_runs(a, t, task, keys, [&](const char* first, int64_t pitch, int64_t count) {
    list_addresses(first, pitch, count, rows);
    rows += count;
  });
}

// The task's rows among `keys`, of k, v or the gradient of one.
inline void fetch_keys(FetchQueue& queue, const fmha_tensor& t, const AttentionJob& job,
                       const Task& task, KeyRange keys) {
  const int bytes = bytes_to_fetch(format_of(t));
  for_key_runs(job.a, t, task, overlap(task.keys, keys),
               [&](const char* first, int64_t pitch, int64_t count) {
                 queue.add(first, pitch, count, bytes);
               });
}

// Of both k and v.
inline void fetch_keys(FetchQueue& queue, const AttentionJob& job, const Task& task,
                       KeyRange keys) {
  for (const fmha_tensor* t : {&job.a.k, &job.a.v}) fetch_keys(queue, *t, job, task, keys);
}

// The rows of q or out at the positions of the task's rows from `begin` to `end`.
inline void fetch_queries(FetchQueue& queue, const fmha_tensor& t, const AttentionJob& job,
                          const Task& task, int begin, int end) {
  end = lesser(end, task.rows);
  if (begin >= end) return;
  const RowAddresses rows = query_rows(t, job, task);
  const int64_t first = (task.first_row + begin) / job.group;
  const int64_t count = (task.first_row + end - 1) / job.group + 1 - first;
  for (int32_t head = 0; head < lesser<int64_t>(job.group, end - begin); ++head) {
    queue.add(rows[{int32_t(first), head}], rows.pitch, count, bytes_to_fetch(format_of(t)));
  }
}

}  // namespace fmha::cpu::FMHA_VARIANT
