"""The registry's kernels and devices, as Python records."""

from libcpp.string cimport string

from fmha_native._binding.dtypes cimport numpy_dtype
from fmha_native._binding.options cimport place_option, text_option

import os

from fmha_native import _plugins
from fmha_native._records import Device, Kernel


cdef dict kernel_records = {}


cdef bint list_libraries(vector[string]& paths) except -1:
    for path in _plugins.library_paths():
        paths.push_back(os.fsencode(path))
    return True


cdef extern from *:
    """
    // Leaves a Python exception set, for raise_error to find.
    template <int (*list)(std::vector<std::string>&)>
    static bool fmha_with_gil(std::vector<std::string>& paths) {
      const PyGILState_STATE state = PyGILState_Ensure();
      const bool listed = list(paths) == 1;
      PyGILState_Release(state);
      return listed;
    }
    #define FMHA_SET_LIBRARY_FINDER(list) fmha::set_library_finder(fmha_with_gil<list>)
    """
    void set_library_finder "FMHA_SET_LIBRARY_FINDER"(bint (*)(vector[string]&) except -1)


set_library_finder(list_libraries)


cdef record_of(core.KernelPointer kernel):
    cdef const core.fmha_kernel* fields = kernel.record
    name = fields.name.decode()
    if name not in kernel_records:
        kernel_records[name] = Kernel(
            name=name,
            op=core.signatures[<int>fields.op].name.decode(),
            backend=kernel.plugin.backend.decode(),
            platform=core.platform_name(kernel.platform).decode(),
            arch=fields.arch.decode(),
            dtype=numpy_dtype(fields.dtype),
            head_dim=fields.head_dim,
            head_dim_v=fields.head_dim_v,
            tile=(fields.tile[0], fields.tile[1], fields.tile[2]),
            pipeline=fields.pipeline.decode(),
            features=frozenset([
                core.feature_name(1u << bit).decode()
                for bit in range(32) if fields.features >> bit & 1
            ]),
        )
    return kernel_records[name]


cdef list records_of(const vector[core.KernelPointer]& kernels):
    return [record_of(kernels[index]) for index in range(kernels.size())]


def kernels(device=None):
    """Returns every registered kernel's record, or those of the kernels that `device` can run.

    Raises DeviceError if there is no such GPU.

    >>> fm.kernels("cpu")[0].platform
    'cpu'
    """
    cdef vector[core.KernelPointer] found
    cdef core.Place place
    if device is None:
        with nogil:
            found = core.all_kernels()
    else:
        place = place_option(device)
        with nogil:
            found = core.site_at(place).runnable
    return records_of(found)


def devices():
    """Returns the usable devices, and each back end or library that is not usable, with why.

    >>> fm.devices()[0].name
    'cpu'
    """
    cdef vector[core.DeviceReport] reports
    with nogil:
        reports = core.device_reports()
    return [
        Device(
            name=core.python_text(report.name),
            platform=core.python_text(report.platform),
            arch=core.python_text(report.arch) or None,
            description=core.python_text(report.description),
            usable=report.reason.empty(),
            reason=core.python_text(report.reason) or None,
        )
        for report in reports
    ]


def why_unavailable(name):
    cdef core.KernelPointer kernel = core.kernel_named(text_option("name", name, "a string"))
    return core.python_text(core.why_unavailable(kernel[0])) or None


def load_plugin(path):
    """Adds a GPU library that is not installed. If it fails to load, `devices` says why."""
    core.add_library(os.fsencode(os.path.abspath(path)))
