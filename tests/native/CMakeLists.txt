# Programs that drive the C++ core under a sanitizer. .ci/sanitize builds and runs them.
if(FMHA_SANITIZE STREQUAL "address")
  target_compile_definitions(fmha_core PRIVATE FMHA_EXACT_SCRATCH)
  # Anything else would take longer to optimise than to run.
  target_compile_options(fmha_cpu PRIVATE -O1)
  target_compile_options(fmha_core PRIVATE -O1 -fsanitize=fuzzer-no-link)
  add_executable(fuzz_calls fuzz_calls.cpp)
  target_link_libraries(fuzz_calls PRIVATE fmha_core)
  target_link_options(fuzz_calls PRIVATE -fsanitize=fuzzer)
else()
  add_executable(race_calls race_calls.cpp)
  target_link_libraries(race_calls PRIVATE fmha_core)
endif()
