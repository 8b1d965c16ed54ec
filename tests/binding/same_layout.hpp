// Compares our declarations with another library's.
#pragma once

#include <cstddef>
#include <cstdint>

#define SAME_VALUE(ours, theirs) static_assert(uint64_t(ours) == uint64_t(theirs), #ours)
#define SAME_SIZE(Ours, Theirs) static_assert(sizeof(Ours) == sizeof(Theirs), #Ours)
#define SAME_FIELD(Ours, ours, Theirs, theirs)                      \
  static_assert(offsetof(Ours, ours) == offsetof(Theirs, theirs) && \
                    sizeof(Ours{}.ours) == sizeof(Theirs{}.theirs), \
                #ours)
