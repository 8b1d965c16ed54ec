// The kinds of scores, of which CK compiles one into a kernel: what each serves, and on what terms.
#pragma once

#include "fmha/plugin.h"

namespace fmha::ck {

enum class Scores { plain, bias, alibi, softcap };

constexpr uint32_t features_of(Scores scores) {
  switch (scores) {
    case Scores::plain: return 0;
    case Scores::bias: return FMHA_MASK | FMHA_BIAS;
    case Scores::alibi: return FMHA_ALIBI;
    case Scores::softcap: return FMHA_SOFTCAP;
  }
  __builtin_unreachable();
}

// Whether a kernel with these scores can give the problem's.
bool scores_fit(Scores, const fmha_attention&, fmha_message* why);

// Puts the terms that these scores read, which are on the GPU, into the form that CK reads.
fmha_status convert_terms(Scores, fmha_attention&, fmha_call*, fmha_message* error);

}  // namespace fmha::ck
