// Online softmax over a thread's two rows of a fragment.
#pragma once

#include "device/chains.cuh"
#include "device/scores.cuh"

namespace fmha::cuda {

// What a thread has summed in earlier chains of keys, beside an accumulator of N elements.
template <int N>
struct EarlierChains {
  Carry<float, N> out;
  Carry<float, 2> sum, reference;
};

// Adding this changes no number, so the compiler leaves the addition out.
constexpr float kNoShift = -0.f;

// Weights are about to be rounded to T. A step is `follow`, `rescale` and `exponentiate`.
template <class T, ScoreForm kForm, bool kDropout>
class OnlineSoftmax {
  static constexpr bool kLogits = kForm == ScoreForm::kLogits;

 public:
  FMHA_DEVICE explicit OnlineSoftmax(float scale) : scale_(kLogits ? 1 : scale) {}

  // From now on, `follow` and `weigh` take each row's products to be greater by this.
  FMHA_DEVICE void shift_rows(float first, float second) { shift_[0] = first, shift_[1] = second; }

  // Brings the accumulator to the last step's reference, which has seldom moved.
  template <int N>
  FMHA_DEVICE void rescale(float (&accumulator)[N]) const {
    if (__any_sync(kAllLanes, correction_[0] != 1 || correction_[1] != 1)) {
      scale_rows(accumulator, correction_);
    }
  }

  // What the last `follow` asks of the earlier weights, for those who do not call `rescale`.
  FMHA_DEVICE const auto& correction() const { return correction_; }

  // Once a score is over `bits` above its row's reference, each row of
  // the warp takes its maximum. Call `rescale` before the next weights join the accumulator.
  template <int N>
  FMHA_DEVICE void follow(const float (&s)[N], float bits = kHeadroomBits) {
    correction_[0] = correction_[1] = 1;
    const float top[2] = {row_max(s, 0) + shift_[0], row_max(s, 1) + shift_[1]};
    if (!__any_sync(kAllLanes, growth(0, top[0]) > bits || growth(1, top[1]) > bits)) return;
    move_reference(0, top[0]);
    move_reference(1, top[1]);
  }

  // Turns the scores into weights, and counts them.
  template <int N>
  FMHA_DEVICE void exponentiate(float (&s)[N]) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      s[i] = weight(s[i], row_of(i));
      sum_[row_of(i)] += s[i];
    }
  }

  // For weights with little range, a step is these three instead. Each row's largest weight in the
  // tile is then 2^8, `factors` are what they all still lack, and the caller counts them.
  template <int N>
  static FMHA_DEVICE float2 tops_of(const float (&s)[N]) {
    return {quad_max(row_max(s, 0)), quad_max(row_max(s, 1))};
  }

  template <int N>
  FMHA_DEVICE void follow_tile(float2 tops, float (&accumulator)[N], float (&factors)[2]) {
    const bool has_grown = growth(0, tops.x) > kHeadroomBits || growth(1, tops.y) > kHeadroomBits;
    if (__any_sync(kAllLanes, has_grown)) [[unlikely]] {
      move_reference(0, tops.x);
      move_reference(1, tops.y);
      scale_rows(accumulator, correction_);
    }
    factors[0] = weight(tops.x, 0) / 256, factors[1] = weight(tops.y, 1) / 256;
  }

  template <int N>
  FMHA_DEVICE void exponentiate_by_tile(float (&s)[N], float2 tops) const {
    const auto offset = [&](float top) { return fmaf(top == -kInfinity ? 0 : -top, unit(), 8); };
    const float offsets[] = {offset(tops.x), offset(tops.y)};
#pragma unroll
    for (int i = 0; i < N; ++i) s[i] = fast_exp2(fmaf(s[i], unit(), offsets[row_of(i)]));
  }

  // Another thread that is given the weights keeps in step by these two. It counts no sums.
  FMHA_DEVICE float4 last_step() const {
    return {reference_[0], reference_[1], correction_[0], correction_[1]};
  }
  FMHA_DEVICE void repeat_step(float4 step) {
    reference_[0] = step.x, reference_[1] = step.y, correction_[0] = step.z,
    correction_[1] = step.w;
  }

  // Instead of `exponentiate`: finds the weights of scores kBegin to kEnd, and keeps the scores.
  // `sums` starts afresh at score 0, and counts only once it is passed to `add`.
  template <int kBegin, int kEnd, int N>
  FMHA_DEVICE void weigh(const float (&s)[N], float (&weights)[N], float (&sums)[2]) const {
#pragma unroll
    for (int i = kBegin; i < kEnd; ++i) {
      weights[i] = weight(s[i], row_of(i), shift_[row_of(i)]);
      sums[row_of(i)] = column_of(i) == 0 ? weights[i] : sums[row_of(i)] + weights[i];
    }
  }

  FMHA_DEVICE void add(const float (&sums)[2]) {
    sum_[0] += sums[0];
    sum_[1] += sums[1];
  }

  // Once every row of the warp has seen a key, a step may skip `follow` and check its sums instead.
  FMHA_DEVICE bool has_references() const {
    return __all_sync(kAllLanes, fminf(reference_[0], reference_[1]) > -kInfinity);
  }

  // True only if `follow` would have moved nothing.
  static FMHA_DEVICE bool within_headroom(const float (&sums)[2]) {
    return __all_sync(kAllLanes, sums[0] + sums[1] < 0.99f * (1 << (kHeadroomBits - kLoweredBits)));
  }

  // Empties the accumulator and the sums for the next chain.
  template <int N>
  FMHA_DEVICE void set_aside(float (&accumulator)[N], EarlierChains<N>& earlier) {
    float reference[2] = {reference_[0], reference_[1]};
    earlier.out.take_from(accumulator);
    earlier.sum.take_from(sum_);
    earlier.reference.take_from(reference);
  }

  template <int N>
  FMHA_DEVICE void take_back(float (&accumulator)[N], EarlierChains<N>& earlier) {
    float old[2] = {}, factor[2];
    earlier.reference.add_to(old, [](int) { return 1.f; });
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      factor[row] = old[row] < reference_[row] ? fast_exp2(growth(row, old[row])) : 1;
    }
    earlier.sum.add_to(sum_, [&](int row) { return factor[row]; });
    earlier.out.add_to(accumulator, [&](int i) { return factor[row_of(i)]; });
  }

  // A row's weights are exp(logit - reference), and add up to sum.
  FMHA_DEVICE float reference(int row) const {
    return fmaf(reference_[row], scale_, kLoweredBits * kLn2);
  }

  FMHA_DEVICE float sum(int row) const {
    if (kLogits || !kFloat16) return quad_sum(sum_[row]);
    // From a large product even the reference's weight is inexact, so count it as it was rounded.
    const float top = weight(reference_[row], row);
    return quad_sum(sum_[row]) + (widen(narrow<T>(top)) - top);
  }

 private:
  static constexpr bool kFloat16 = std::is_same_v<T, Float16>;
  // A key that outweighs the reference by more than T's precision can be all of the output, which
  // is exact only if that key's weight is. It therefore becomes the reference.
  static constexpr int kHeadroomBits = !kFloat16 ? 10 : kDropout ? 8 : 13;
  // Sums of bfloat16 values can reach float32's limit, so their weights are lowered to 1 at most.
  // Dropout's factor of up to 2^8 would magnify float16's subnormals, so there they are raised.
  static constexpr int kLoweredBits = !kFloat16 ? kHeadroomBits : kDropout ? -7 : 0;

  template <int N>
  static FMHA_DEVICE float row_max(const float (&s)[N], int row) {
    float even = s[2 * row], odd = s[2 * row + 1];
#pragma unroll
    for (int i = 4 + 2 * row; i < N; i += 4) even = fmaxf(even, s[i]), odd = fmaxf(odd, s[i + 1]);
    return fmaxf(even, odd);
  }

  FMHA_DEVICE float unit() const { return scale_ * kLog2E; }
  FMHA_DEVICE float growth(int row, float top) const { return (top - reference_[row]) * unit(); }

  FMHA_DEVICE float weight(float score, int row, float shift = kNoShift) const {
    const float reference = reference_[row] == -kInfinity ? 0 : reference_[row];
    return fast_exp2(kLogits ? fmaf(score - reference, unit(), -kLoweredBits)
                             : fmaf(score, unit(), fmaf(shift - reference, unit(), -kLoweredBits)));
  }

  FMHA_DEVICE void move_reference(int row, float own_top) {
    const float top = quad_max(own_top), bits = growth(row, top);
    correction_[row] = bits > 0 ? fast_exp2(-bits) : 1;
    if (bits > 0) reference_[row] = top;
    sum_[row] *= correction_[row];
  }

  float scale_;
  float reference_[2] = {-kInfinity, -kInfinity};
  float sum_[2] = {0, 0};  // this thread's columns only
  float correction_[2];
  float shift_[2] = {kNoShift, kNoShift};
};

}  // namespace fmha::cuda
