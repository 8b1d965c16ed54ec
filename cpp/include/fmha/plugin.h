/* The C ABI between the core and a back end. Any change to it raises FMHA_ABI_VERSION. */
#ifndef FMHA_PLUGIN_H
#define FMHA_PLUGIN_H

#include "fmha/problem.h"
#include "fmha/runtime.h"

#define FMHA_ABI_VERSION 8

typedef struct fmha_call fmha_call;
typedef void (*fmha_task)(void* context, int64_t task, int32_t worker);

/* What the core lends a kernel for one launch. A service that returns null or 0 has recorded why:
 * the launch then returns FMHA_OUT_OF_MEMORY at once, and the core raises the recorded error. */
struct fmha_call {
  const fmha_device_info* device;

  /* Uninitialised memory on the kernel's device, aligned to 256 bytes, that lasts until this
   * launch's work has finished. Only the launching thread may ask. */
  void* (*scratch)(fmha_call*, size_t bytes);

  /* CPU kernels. `parallel_for` hands out tasks 0 to count - 1 in order to at most `workers`
   * threads, numbered from 0, and returns when all have ended. Tasks must not wait for a later
   * task. They run rounding to nearest, with subnormals flushed. */
  int32_t threads;
  void (*parallel_for)(fmha_call*, int64_t count, int32_t workers, fmha_task, void* context);
  /* True once the user has interrupted the call: the remaining tasks are dropped, and the core
   * raises. A long task asks every few milliseconds. */
  int32_t (*interrupted)(fmha_call*);

  /* GPU kernels. The device is entered; work goes on `stream`, and the launch does not wait. */
  fmha_stream stream;
  /* A GPU copy of host bytes, which the caller may reuse at once. It lasts as `scratch` does. */
  void* (*upload)(fmha_call*, const void* host, size_t bytes);
  /* Points a host tensor at a GPU copy: C order, aligned to 256 bytes, with zero strides kept.
   * A tensor that is absent or already on the GPU is left as it is. */
  int32_t (*upload_tensor)(fmha_call*, fmha_tensor*);
};

typedef struct fmha_kernel fmha_kernel;

/* A GPU kernel finds its inputs and results on the GPU. Where the core has moved one there, it is
 * aligned to 256 bytes, its last axis is contiguous, its other strides are multiples of 16 bytes,
 * and its padding holds arbitrary bits. Terms and index arrays stay where the caller had them. */
struct fmha_kernel {
  const char* name; /* unique among all back ends */
  const char* arch; /* "avx512", "sm90", "gfx942" */
  fmha_op op;
  fmha_dtype dtype; /* the one that it is listed under */

  /* The core refuses a problem that these rule out, so `rate` never sees one. */
  const void* dtypes;           /* what it takes in each operand: an fmha_attention_dtypes, say */
  int32_t head_dim, head_dim_v; /* the most channels and value channels; 0 with no such axis */
  uint32_t features;

  int32_t tile[3]; /* rows, columns (keys) and depth of one step of the first product */
  const char* pipeline;

  /* 0 declines the problem, with the reason in `why` unless that is null. The highest rating on
   * a device wins, and the earlier kernel wins a tie. It must not touch the GPU, nor read through
   * the pointers of inputs and results, of which only the alignment is meaningful. */
  int32_t (*rate)(const fmha_kernel*, const fmha_problem*, const fmha_device_info*,
                  fmha_message* why);
  /* Writes every element of the results, padding included. */
  fmha_status (*launch)(const fmha_kernel*, const fmha_problem*, fmha_call*, fmha_message* error);
  const void* instance; /* the back end's own */
  /* Not 0 if the results may lie in pinned host memory, at the host's own address, and are written
   * there faster than a copy would bring them. For an operation that updates arrays in place, so
   * may its inputs and index arrays. */
  int32_t writes_to_host;
};

typedef struct fmha_plugin {
  uint32_t abi_version; /* first in every version, so that a mismatch can be reported */
  const char* backend;  /* "cpu", "cuda", "ck" */
  const char* platform; /* as in `device=`: "cpu", "cuda", "rocm" */
  const fmha_kernel* kernels;
  size_t kernel_count;
  /* Whether this device can execute the kernel at all. Asked once per pair. */
  int32_t (*runs_on)(const fmha_kernel*, const fmha_device_info*, fmha_message* why);
  const fmha_runtime* runtime; /* null for the CPU */
  /* Not 0 if no kernel's `rate` reads what terms and index arrays hold. The core may then reuse a
   * choice for a call that has them. */
  int32_t rates_no_contents;
} fmha_plugin;

#ifdef __cplusplus
extern "C" {
#endif
/* The one symbol that a GPU library exports. It does not open the vendor's runtime. */
__attribute__((visibility("default"))) const fmha_plugin* fmha_plugin_entry(void);
/* The built-in back end. */
const fmha_plugin* fmha_cpu_plugin(void);
#ifdef __cplusplus
}
#endif

#endif
