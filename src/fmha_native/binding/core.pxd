# The C++ core's declarations. Each file named here has the meanings.

from libc.stdint cimport int32_t, int64_t, uint32_t
from libcpp cimport bool as cpp_bool
from libcpp.optional cimport optional
from libcpp.string cimport string
from libcpp.string_view cimport string_view
from libcpp.vector cimport vector


cdef extern from "raise_error.hpp" namespace "fmha":
    void raise_error()


cdef extern from "fmha/plugin.h" nogil:
    ctypedef void* fmha_stream

    ctypedef enum fmha_dtype:
        FMHA_ABSENT, FMHA_FLOAT16, FMHA_BFLOAT16, FMHA_FLOAT32, FMHA_FLOAT64, FMHA_BOOL
        FMHA_INT8, FMHA_INT16, FMHA_INT32, FMHA_INT64
        FMHA_UINT8, FMHA_UINT16, FMHA_UINT32, FMHA_UINT64

    ctypedef enum fmha_op:
        FMHA_OP_ATTENTION, FMHA_OP_MATMUL

    ctypedef struct fmha_problem:
        pass

    ctypedef struct fmha_kernel:
        const char* name
        const char* arch
        fmha_op op
        fmha_dtype dtype
        int32_t head_dim, head_dim_v
        uint32_t features
        int32_t tile[3]
        const char* pipeline

    ctypedef struct fmha_plugin:
        const char* backend


cdef extern from "fmha/tensor.hpp" namespace "fmha" nogil:
    int element_size(fmha_dtype)
    bint is_float(fmha_dtype)
    bint is_integer(fmha_dtype)
    const char* dtype_name(fmha_dtype)


cdef extern from "errors.hpp" namespace "fmha" nogil:
    cdef cppclass Refusal:
        string kernel, reason


cdef extern from "device.hpp" namespace "fmha" nogil:
    cdef enum class Platform:
        cpu, cuda, rocm

    cdef cppclass Place:
        Platform platform
        int index
        bint is_gpu()

    cdef cppclass Device:
        Place place

    cdef cppclass Lender:
        void* (*lend)(void*, size_t) noexcept nogil
        void* context

    cdef cppclass RunOptions:
        optional[fmha_stream] stream
        cpp_bool (*poll_interrupt)() noexcept nogil
        double* kernel_seconds
        Lender lender

    const char* platform_name(Platform)
    string place_name(Place) except +raise_error
    Place parse_place(string_view, const char* source) except +raise_error


cdef extern from "arguments.hpp" namespace "fmha" nogil:
    cdef enum Argument:
        arg_q, arg_k, arg_v, arg_a, arg_b, arg_mask, arg_bias, arg_alibi_slopes, arg_sinks
        arg_q_eff_lens, arg_kv_eff_lens, arg_seqstart_q, arg_seqstart_k, arg_page_table, arg_out

    const int max_rank

    cdef cppclass Array:
        void* data
        int ndim
        int64_t shape[4]
        int64_t stride[4]
        fmha_dtype dtype
        Place place
        bint on_host()

    cdef cppclass Arguments:
        Array* arrays
        bint out_is_indirect

    const char* argument_name(Argument)
    bint is_index(Argument)
    void require_as_planned(const Arguments&, const Arguments&) except +raise_error


cdef extern from "call.hpp" namespace "fmha" nogil:
    cdef cppclass AttentionOptions:
        optional[double] scale, softcap
        optional[int64_t] window_left, window_right, max_seqlen_q
        bint causal, top_left, return_lse, heads_last

    cdef cppclass Description:
        fmha_problem problem
        Array fresh_out, fresh_lse

    cdef cppclass Call(Description):
        Place home
        void describe_as(const Description&)
        void set_results(void* out, void* lse)

    void describe_attention(
        const Arguments&, const AttentionOptions&, Description&
    ) except +raise_error
    void bind_attention(
        const Arguments&, const AttentionOptions&, Call&, cpp_bool (*)() noexcept nogil
    ) except +raise_error
    bint takes_long_to_bind(const Description&)
    void validate_matmul(const Arguments&, Call&) except +raise_error


cdef extern from "registry.hpp" namespace "fmha" nogil:
    cdef cppclass Kernel:
        const fmha_kernel* record
        const fmha_plugin* plugin
        Platform platform

    ctypedef const Kernel* KernelPointer "const fmha::Kernel*"

    cdef cppclass Site:
        vector[KernelPointer] runnable

    cdef cppclass DeviceReport:
        string name, platform, arch, description, reason

    void add_library(const string&) except +raise_error
    vector[KernelPointer] all_kernels() except +raise_error
    KernelPointer kernel_named "&fmha::kernel_named"(string_view) except +raise_error
    const Site* site_at "&fmha::site_at"(Place) except +raise_error
    const Device* device_at "&fmha::device_at"(Place) except +raise_error
    const Device* first_gpu() except +raise_error
    vector[DeviceReport] device_reports() except +raise_error
    string why_unavailable(const Kernel&) except +raise_error


cdef extern from "choice.hpp" namespace "fmha" nogil:
    cdef cppclass Report:
        string device_reason
        vector[Refusal] refusals
        vector[KernelPointer] accepting

    cdef cppclass Request:
        optional[Place] device
        KernelPointer kernel
        bint for_plan

    cdef cppclass Choice:
        const Device* device
        KernelPointer kernel
        bint yields_to_cpu

    const char* feature_name(uint32_t)
    Choice choose(const Call&, const Request&, Report*) except +raise_error
    Choice confirm(const Choice&, const Call&, const Request&) except +raise_error


cdef extern from "run.hpp" namespace "fmha" nogil:
    void run(const Choice&, const fmha_problem&, const RunOptions&) except +raise_error


cdef extern from "thread_count.hpp" namespace "fmha" nogil:
    int thread_count() except +raise_error
    void set_thread_count(int64_t) except +raise_error
    int cgroup_cores(const string&) except +raise_error


cdef extern from "raise_error.hpp" namespace "fmha":
    str python_text(const string&)
    list python_refusals(const vector[Refusal]&)
