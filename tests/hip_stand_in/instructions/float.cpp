// Vector float arithmetic. The host's functions stand in for the hardware's approximations, which
// are specified to one unit in the last place.
#include <cmath>

#include "instructions/bits.hpp"
#include "instructions/lanewise.hpp"

namespace gcn {
namespace {

// The transcendental unit flushes float32 subnormals whatever the mode, except in sin and cos.
template <bool kFlushes = true, class Function>
void transcendental(const char* stem, Function) {
  lanewise(Name("v_%s_f32", stem),
           [](float a) { return kFlushes ? flushed(Function{}(flushed(a))) : Function{}(a); });
  lanewise(Name("v_%s_f16", stem), [](Half a) { return Half{Function{}(a)}; });
}

void define_float32() {
  constexpr auto fma = [](float a, float b, float c) { return std::fma(a, b, c); };
  lanewise("v_sub_f32", [](float a, float b) { return a - b; });
  lanewise("v_subrev_f32", [](float a, float b) { return b - a; });
  lanewise("v_fma_f32", fma);
  lanewise("v_fmaak_f32", fma);
  lanewise("v_fmamk_f32", fma);
  lanewise("v_fmac_f32", fma, Opcode::reads_destination);
  // gfx90a's unfused forms never keep subnormals.
  constexpr auto mad = [](float a, float b, float c) {
    return flushed(flushed(flushed(a) * flushed(b)) + flushed(c));
  };
  lanewise("v_mad_f32", mad);
  lanewise("v_madak_f32", mad);
  lanewise("v_madmk_f32", mad);
  lanewise("v_mac_f32", mad, Opcode::reads_destination);

  transcendental("exp", [](float a) { return std::exp2(a); });
  transcendental("log", [](float a) { return std::log2(a); });
  transcendental("rcp", [](float a) { return 1 / a; });
  transcendental("rcp_iflag", [](float a) { return 1 / a; });
  transcendental("sqrt", [](float a) { return std::sqrt(a); });
  transcendental("rsq", [](float a) { return float(1 / std::sqrt(double{a})); });
  // These take their angle in turns.
  transcendental<false>("sin",
                        [](float a) { return float(std::sin(2 * M_PI * std::remainder(a, 1))); });
  transcendental<false>("cos",
                        [](float a) { return float(std::cos(2 * M_PI * std::remainder(a, 1))); });
}

// T is how an operand is read, and Exact the type in which the host computes.
template <class T, class Exact>
void define_for_each_width(const char* type) {
  auto name = [=](const char* stem) { return Name("v_%s_%s", stem, type); };
  lanewise(name("add"), [](T a, T b) { return T{a + b}; });
  lanewise(name("mul"), [](T a, T b) { return T{a * b}; });
  lanewise(name("trunc"), [](T a) { return T{std::trunc(Exact{a})}; });
  lanewise(name("floor"), [](T a) { return T{std::floor(Exact{a})}; });
  lanewise(name("ceil"), [](T a) { return T{std::ceil(Exact{a})}; });
  lanewise(name("rndne"), [](T a) { return T{Exact(roundeven(a))}; });
  if constexpr (std::is_floating_point_v<T>) {
    lanewise(name("fract"),
             [](T a) { return smaller(std::nextafter(T{1}, T{0}), a - std::floor(a)); });
    lanewise(name("ldexp"), [](T a, i32 power) { return std::ldexp(a, power); });
    lanewise(name("frexp_mant"), [](T a) {
      int power;
      return std::frexp(a, &power);
    });
    lanewise(name("frexp_exp_i32"),
             [](T a) { return std::isfinite(a) && a != 0 ? std::ilogb(a) + 1 : 0; });
  }
}

}  // namespace

void define_float() {
  define_for_each_width<Half, float>("f16");
  define_for_each_width<float, float>("f32");
  define_for_each_width<double, double>("f64");
  define_float32();

  constexpr auto fma16 = [](Half a, Half b, Half c) { return fma_half(a, b, c); };
  lanewise("v_sub_f16", [](Half a, Half b) { return Half{a - b}; });
  lanewise("v_subrev_f16", [](Half a, Half b) { return Half{b - a}; });
  lanewise("v_fma_f16", fma16);
  lanewise("v_fma_legacy_f16", fma16, Opcode::clears_other_half);
  lanewise("v_fmaak_f16", fma16);
  lanewise("v_fmamk_f16", fma16);
  lanewise("v_fmac_f16", fma16, Opcode::reads_destination);
  lanewise("v_ldexp_f16",
           [](Half a, i16 power) { return half_from(std::ldexp(double{a}, power)); });

  constexpr auto fma = [](double a, double b, double c) { return std::fma(a, b, c); };
  lanewise("v_rcp_f64", [](double a) { return 1 / a; });
  lanewise("v_rsq_f64", [](double a) { return 1 / std::sqrt(a); });
  lanewise("v_fma_f64", fma);
  lanewise("v_fmac_f64", fma, Opcode::reads_destination);
}

}  // namespace gcn
