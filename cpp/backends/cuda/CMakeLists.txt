# Device code is compiled to fatbins and embedded, so the libraries link to nothing of NVIDIA's.

find_program(FMHA_NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES bin)
if(NOT FMHA_NVCC)
  message(FATAL_ERROR "FMHA_ARCHS names ${FMHA_CUDA_ARCHS}, but nvcc was not found; set CUDA_HOME")
endif()
file(REAL_PATH "${FMHA_NVCC}" nvcc)
cmake_path(GET nvcc PARENT_PATH nvcc_folder)
find_path(FMHA_CUDA_INCLUDE cuda.h REQUIRED
          HINTS "${nvcc_folder}/.." ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES include)
set(FMHA_NVCC_FLAGS "" CACHE STRING "More options for nvcc, such as \"-lineinfo;-Xptxas=-v\"")

set(targets_sm90 -gencode=arch=compute_90a,code=sm_90a)
# The PTX serves every newer card.
set(targets_sm80 -gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_80,code=compute_80)

file(GLOB_RECURSE recipes CONFIGURE_DEPENDS *.py)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${recipes})

# Each library takes from this what its kernels need.
file(GLOB_RECURSE host_sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" *.cpp)
list(REMOVE_ITEM host_sources host/plugin.cpp)
add_library(fmha_cuda_host STATIC ${host_sources})
target_link_libraries(fmha_cuda_host PUBLIC fmha_headers)
target_include_directories(fmha_cuda_host PUBLIC .)
target_include_directories(fmha_cuda_host SYSTEM PUBLIC "${FMHA_CUDA_INCLUDE}")

foreach(arch IN LISTS FMHA_CUDA_ARCHS)
  fmha_generate_instances(${arch} generated)
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/generated/${arch}")

  set(fatbins "")
  list(FILTER generated INCLUDE REGEX "\\.cu$")
  foreach(source IN LISTS generated)
    cmake_path(REPLACE_EXTENSION source fatbin OUTPUT_VARIABLE fatbin)
    cmake_path(GET source STEM name)
    add_custom_command(
      OUTPUT "${fatbin}" DEPENDS "${source}" DEPFILE "${fatbin}.d" VERBATIM
      COMMENT "Building ${name} for ${arch}"
      COMMAND "${FMHA_NVCC}" -fatbin -std=c++20 ${targets_${arch}} -Xfatbin=-compress-all
              -Xptxas=-warn-spills ${FMHA_NVCC_FLAGS} "-I${PROJECT_SOURCE_DIR}/cpp/include"
              "-I${CMAKE_CURRENT_SOURCE_DIR}" -MD -MF "${fatbin}.d" -o "${fatbin}" "${source}")
    list(APPEND fatbins "${fatbin}")
  endforeach()

  fmha_add_plugin(${arch} host/plugin.cpp "${folder}/kernels.cpp")
  target_link_libraries(fmha_${arch} PRIVATE fmha_cuda_host)
  set_source_files_properties("${folder}/kernels.cpp" PROPERTIES OBJECT_DEPENDS "${fatbins}")
  target_compile_options(fmha_${arch} PRIVATE "-Wa,-I${folder}")
endforeach()
