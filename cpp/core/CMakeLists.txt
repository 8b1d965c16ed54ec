# libfmha.so: the core and the CPU back end, which the binding's modules share.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(fmha_core OBJECT ${sources})
target_include_directories(fmha_core PUBLIC .)
target_link_libraries(fmha_core PUBLIC fmha_headers
                      PRIVATE fmha_cpu Threads::Threads ${CMAKE_DL_LIBS})
target_compile_options(fmha_core PRIVATE -fno-semantic-interposition ${FMHA_DIRECT_CALLS})
set_target_properties(fmha_core PROPERTIES CXX_VISIBILITY_PRESET default)

add_library(fmha SHARED)
target_link_libraries(fmha PRIVATE fmha_core INTERFACE fmha_headers)
target_include_directories(fmha INTERFACE .)
target_link_options(fmha PRIVATE "$<$<PLATFORM_ID:Linux>:LINKER:-Bsymbolic-functions>")
install(TARGETS fmha LIBRARY DESTINATION fmha_native/_binding COMPONENT core)
