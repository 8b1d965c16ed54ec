# The kernel source is compiled once for each variant that the manifest needs, each into its own
# namespace. Everything else is built without instruction-set flags.

set(FMHA_OPTIMISED_VARIANTS "." CACHE STRING
    "For testing: how the names of the variants that are worth optimising start, such as \"amx|avx2\"")

set(flags_avx2 -mavx2 -mfma -mf16c)
set(flags_avx512 ${flags_avx2} -mavx512f -mavx512dq -mavx512bw -mavx512vl)
set(flags_avx512bf16 ${flags_avx512} -mavx512bf16)
set(flags_amx ${flags_avx512bf16} -mamx-tile -mamx-bf16)

# The compiler knows its target; CMAKE_SYSTEM_PROCESSOR is the kernel's, even in a 32-bit system.
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" FMHA_TARGET_X86_64)
if(FMHA_TARGET_X86_64)
  set(processor x86_64)
else()
  check_cxx_symbol_exists(__aarch64__ "" FMHA_TARGET_AARCH64)
  if(FMHA_TARGET_AARCH64)
    set(processor aarch64)
  else()
    set(processor other)
  endif()
endif()

fmha_generate_instances(${processor} sources)
# Operations are found by their folders, here as in generate.py.
file(GLOB operations CONFIGURE_DEPENDS */operation.toml)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${operations})
file(GLOB portable_sources CONFIGURE_DEPENDS */*.cpp)
add_library(fmha_cpu STATIC plugin.cpp ${portable_sources} ${sources})
target_include_directories(fmha_cpu PRIVATE .)
target_link_libraries(fmha_cpu PUBLIC fmha_headers)
# Sums are fused only where the source says so, so that every route to a value gives the same bits.
target_compile_options(fmha_cpu PRIVATE -ffp-contract=off -fno-math-errno -fopenmp-simd)
# GCC would otherwise pull the kernels' interleaved chains of arithmetic apart again.
target_compile_options(fmha_cpu PRIVATE "$<$<CXX_COMPILER_ID:GNU>:-fno-tree-ter>")

foreach(source IN LISTS sources)
  if(source MATCHES "/variant_([a-z0-9]+)_[a-z0-9]+\\.cpp$")
    set(flags ${flags_${CMAKE_MATCH_1}} $<$<CONFIG:Release>:-O2>)
    if(NOT source MATCHES "/variant_(${FMHA_OPTIMISED_VARIANTS})")
      list(APPEND flags -O0)
    endif()
    set_source_files_properties("${source}" PROPERTIES COMPILE_OPTIONS "${flags}")
  endif()
endforeach()
