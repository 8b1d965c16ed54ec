// What the fake GPU's kernels compute, in plain loops over host memory.
#pragma once

#include "fmha/problem.h"

namespace fake {

void attend(const fmha_problem&);
void differentiate(const fmha_problem&);
void multiply(const fmha_problem&);
void merge(const fmha_problem&);
void append(const fmha_problem&);  // without rotary or scales

}  // namespace fake
