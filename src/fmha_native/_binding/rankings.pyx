"""Joins the core's choice of kernel to the tuning file."""

from libcpp.string cimport string
from libcpp.vector cimport vector

from fmha_native._binding.cpp cimport core
from fmha_native._binding.registry cimport records_of
from fmha_native._binding.running cimport prepare

from fmha_native import _tuning_file


cdef int find_ranking(
    const core.Site& site, const string& problem_class, vector[core.KernelPointer]& found
) except -1:
    """Whether anything at all is tuned."""
    if not _tuning_file.current():
        return False
    cdef list installed = records_of(site.runnable)
    for name in _tuning_file.ranking(key_of(site.device, problem_class), installed):
        found.push_back(site.runnable[<size_t>installed.index(name)])
    return True


cdef extern from *:
    """
    // Leaves a Python exception set, for raise_error to find.
    template <auto find>
    static fmha::Search fmha_with_gil(const fmha::Site& site, const std::string& problem_class,
                                      fmha::Ranking& found) {
      using enum fmha::Search;
      const PyGILState_STATE state = PyGILState_Ensure();
      const int status = find(site, problem_class, found);
      PyGILState_Release(state);
      return status < 0 ? interrupted : status ? done : nothing_is_tuned;
    }
    #define FMHA_SET_RANKING_FINDER(find) fmha::set_ranking_finder(fmha_with_gil<find>)
    """
    void set_ranking_finder "FMHA_SET_RANKING_FINDER"(
        int (*)(const core.Site&, const string&, vector[core.KernelPointer]&) except -1
    )


set_ranking_finder(find_ranking)


cdef key_of(const core.Device* device, const string& problem_class):
    name = core.python_text(device.info.name) if device.place.is_gpu() else _tuning_file.cpu_name()
    return f"{name} ({core.python_text(device.info.arch)})", core.python_text(problem_class)


cdef entry_of(Invocation call):
    """The key under which the tuning file would hold a call's ranking."""
    cdef core.Report report
    call.cpp.request.report = &report
    prepare(call)
    if call.cpp.checked.problem.features & core.FMHA_BATCH_INVARIANT:
        raise ValueError(
            "a call with batch_invariant is never tuned, as the winner would depend on the batch; "
            "to choose its kernel, pass kernel="
        )
    if call.cpp.checked.overwrites_input:
        raise ValueError("tuning repeats the call, so no result may overwrite an input")
    if not call.cpp.checked.problem.has_output():
        raise ValueError("there is nothing to time, as the call's results are empty")
    return key_of(call.cpp.choice.device, report.problem_class)


def forget_rankings():
    core.forget_rankings()
