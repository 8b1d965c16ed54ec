# The C++ core's declarations. Each file named here has the meanings.

from cpython.ref cimport PyObject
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
        FMHA_ABSENT, FMHA_FLOAT32, FMHA_FLOAT64, FMHA_UINT8, FMHA_DTYPE_COUNT

    ctypedef uint32_t fmha_dtypes

    ctypedef enum fmha_feature:
        FMHA_BATCH_INVARIANT

    ctypedef enum fmha_op:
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

    ctypedef struct fmha_device_info:
        const char* name
        const char* arch

    ctypedef struct fmha_plugin:
        const char* backend


cdef extern from "fmha/dtype.hpp" namespace "fmha" nogil:
    const fmha_dtypes kFloats, kIntegers

    int element_size(fmha_dtype)
    bint is_among(fmha_dtype, fmha_dtypes)
    bint is_integer(fmha_dtype)
    const char* dtype_name(fmha_dtype)


cdef extern from "fmha/operands.hpp" namespace "fmha" nogil:
    cdef enum class Role:
        input, term, index, result

    cdef cppclass Operand:
        const char* name
        Role role
        fmha_dtypes dtypes
        bint takes_integers, is_optional, is_list, holds_pairs
        const char* pair_keyword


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
        fmha_device_info info

    cdef cppclass Lender:
        void* (*lend)(void*, size_t) noexcept nogil
        void* context

    cdef cppclass OpenMp:
        pass

    OpenMp open_mp_of(const char* library_path)

    cdef cppclass RunOptions:
        OpenMp open_mp
        optional[fmha_stream] stream
        cpp_bool (*poll_interrupt)() noexcept nogil
        double* kernel_seconds
        Lender lender

    const char* platform_name(Platform)
    string place_name(Place) except +raise_error
    Place parse_place(string_view, const char* source) except +raise_error


cdef extern from "problem/signature.hpp" namespace "fmha" nogil:
    cdef cppclass Signature:
        const char* name
        int lists, kind_giver
        int first_result()
        int operand_count "operands.size"()
        int number_of(int row, int item)
        const Operand& operand(int number)

    enum:
        max_results "fmha::max_results"

    const Signature* signatures
    const size_t operation_count "std::size(fmha::signatures)"


cdef extern from "problem/arguments.hpp" namespace "fmha" nogil:
    const int max_rank

    cdef cppclass Array:
        void* data
        int ndim
        int64_t shape[5]
        int64_t stride[5]
        fmha_dtype dtype
        Place place
        bint is_copy, is_indirect
        bint on_host()

    cdef cppclass Arguments:
        const Signature* signature
        bint has(int row)
        void set_list_length(int) except +raise_error
        Array& add(int number)
        Options& add_options[Options]()
        string name(int number) except +raise_error

    string dtypes_text(fmha_dtypes) except +raise_error


cdef extern from "problem/description.hpp" namespace "fmha" nogil:
    cdef cppclass Problem:
        uint32_t features
        uint32_t present_rows()
        bint has_output()

    cdef cppclass Checked:
        Problem problem
        Place home
        bint overwrites_input


cdef extern from "dispatch/registry.hpp" namespace "fmha" nogil:
    cdef cppclass Kernel:
        const fmha_kernel* record
        const fmha_plugin* plugin
        Platform platform

    ctypedef const Kernel* KernelPointer "const fmha::Kernel*"

    cdef cppclass Site:
        const Device* device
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


cdef extern from "dispatch/device_choice.hpp" namespace "fmha" nogil:
    cdef cppclass Report:
        string device_reason
        vector[Refusal] refusals
        vector[KernelPointer] accepting
        vector[string] copies
        string problem_class
        bint is_tuned

    cdef cppclass Request:
        optional[Place] device
        KernelPointer kernel
        bint for_plan, has_cpu_resident
        Report* report

    cdef cppclass Choice:
        const Device* device
        KernelPointer kernel
        bint yields_to_cpu

    const char* feature_name(uint32_t)


cdef extern from "dispatch/tuning.hpp" namespace "fmha" nogil:
    cdef enum class Search:
        interrupted, nothing_is_tuned, done

    void forget_rankings()


cdef extern from "call.hpp" namespace "fmha" nogil:
    cdef cppclass Call

    cdef cppclass Plan:
        Plan()
        Plan(const Call&) except +raise_error

    cdef cppclass Call:
        Arguments arguments
        Request request
        RunOptions run_options
        const Plan* plan
        Checked checked
        Choice choice


cdef extern from "host/thread_count.hpp" namespace "fmha" nogil:
    int thread_count() except +raise_error
    void set_thread_count(int64_t) except +raise_error
    int cgroup_cores(const string&) except +raise_error


cdef extern from "raise_error.hpp" namespace "fmha":
    str python_text(const string&)
    list python_refusals(const vector[Refusal]&)


cdef extern from "python_caller.hpp" namespace "fmha":
    cdef cppclass PythonCaller:
        int (*on_allocate)(object, int row, const Array& fresh, void** address) except -1
        int (*on_running)(object) except -1
        PyObject* context
        int call(Call&) except -1
        int prepare(Call&) except -1
