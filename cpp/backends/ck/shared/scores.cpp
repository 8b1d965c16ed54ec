#include "shared/scores.hpp"

#include "fmha/message.hpp"
#include "fmha/tensor.hpp"
#include "shared/bias.hpp"

namespace fmha::ck {

bool scores_fit(Scores scores, const fmha_attention& a, fmha_message* why) {
  switch (scores) {
    case Scores::plain: return true;
    case Scores::bias: return bias_fits(a, why);
    case Scores::alibi:
      return present(a.alibi_slopes) || FMHA_DECLINE(why, "it needs alibi_slopes");
    case Scores::softcap:
      if (a.softcap == 0) return FMHA_DECLINE(why, "it needs softcap");
      // CK's tanh has an absolute error near 2^-23, which the cap multiplies.
      return (a.softcap >= 0x1p-20 && a.softcap <= 2048) ||
             FMHA_DECLINE(why, "softcap is %g; CK is accurate from 2^-20 to 2048", a.softcap);
  }
  __builtin_unreachable();
}

fmha_status convert_terms(Scores scores, fmha_attention& a, fmha_call* call, fmha_message* error) {
  switch (scores) {
    case Scores::bias: return convert_bias(a, call, error);
    case Scores::alibi: return convert_slopes(a, call, error);
    case Scores::plain:
    case Scores::softcap: return FMHA_OK;
  }
  __builtin_unreachable();
}

}  // namespace fmha::ck
