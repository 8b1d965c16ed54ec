#pragma once

// Forced inline, so that the linker cannot pick a copy compiled for a wider instruction set.
#if defined(__CUDACC__) || defined(__HIP__)
#define FMHA_INLINE __attribute__((host, device, always_inline)) inline
#else
#define FMHA_INLINE __attribute__((always_inline)) inline
#endif
