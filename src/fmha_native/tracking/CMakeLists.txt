# The yardsticks share no code with the kernels. Saved baselines depend on these flags.
add_library(fmha_ceilings MODULE ceilings.cpp)
target_link_libraries(fmha_ceilings PRIVATE Threads::Threads)
target_compile_options(fmha_ceilings PRIVATE -O2 -ffp-contract=fast)
set_target_properties(fmha_ceilings PROPERTIES CXX_VISIBILITY_PRESET default)
install(TARGETS fmha_ceilings LIBRARY DESTINATION fmha_native/tracking COMPONENT core)
