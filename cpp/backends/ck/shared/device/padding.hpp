// Writes the padding of a result, which CK leaves as it was.
#pragma once

#include "shared/device/sequence.hpp"

namespace fmha::ck {

// The workgroups of one head of one sequence, which share its padding, a token to a wave.
struct Crew {
  uint32_t head;
  uint32_t member, members;
  uint32_t waves;  // in each
};

template <typename T>
__device__ __forceinline__ void fill_padding(const fmha_tensor& result, T value,
                                             const Tokens& tokens, const Crew& crew) {
  const int lane = threadIdx.x % FMHA_WAVE_SIZE, wave = threadIdx.x / FMHA_WAVE_SIZE;
  const int before = tokens.start - tokens.padded_begin;
  const int count = tokens.padded_end - tokens.padded_begin - tokens.length;
  T* const head = static_cast<T*>(result.data) + offset_of(result, tokens.batch, crew.head);
#pragma nounroll
  for (int i = crew.member * crew.waves + wave; i < count; i += crew.members * crew.waves) {
    const int token = tokens.padded_begin + i + (i < before ? 0 : tokens.length);
#pragma nounroll
    for (int channel = lane; channel < int(result.shape[3]); channel += FMHA_WAVE_SIZE) {
      head[token * result.stride[2] + channel] = value;
    }
  }
}

}  // namespace fmha::ck
