# Each .pyx file is an extension module, and its .pxd file is what the others may use of it.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)

set(directives boundscheck=False,wraparound=False,auto_pickle=False,autotestdict=False)
if(APPLE)
  set(origin @loader_path)
else()
  set(origin $ORIGIN)
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" *.pyx)
file(GLOB_RECURSE declarations CONFIGURE_DEPENDS *.pxd)
list(TRANSFORM sources REPLACE "(.*/)?(.+)\\.pyx$" "\\2.cpp" OUTPUT_VARIABLE translations)
list(TRANSFORM translations PREPEND fresh/ OUTPUT_VARIABLE fresh)
list(TRANSFORM sources PREPEND "${CMAKE_CURRENT_SOURCE_DIR}/" OUTPUT_VARIABLE paths)
file(MAKE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/fresh")
# A new Cython or NumPy means new translations.
execute_process(COMMAND "${Python_EXECUTABLE}" -c "import Cython; print(Cython.__file__, end='')"
                OUTPUT_VARIABLE cython_file COMMAND_ERROR_IS_FATAL ANY)
set(packages "${cython_file}" "${Python_NumPy_INCLUDE_DIRS}/numpy/numpyconfig.h")
# One process for all, since starting Cython takes longer than translating a module.
add_custom_command(
  OUTPUT translated BYPRODUCTS ${translations}
  COMMAND Python::Interpreter -m cython --cplus -3 -X ${directives}
          -I "${PROJECT_SOURCE_DIR}/src" ${paths} -o fresh
  COMMAND "${CMAKE_COMMAND}" -E copy_if_different ${fresh} .
  COMMAND "${CMAKE_COMMAND}" -E touch translated
  DEPENDS ${paths} ${declarations} ${packages}
  VERBATIM)
add_custom_target(binding_translations DEPENDS translated)

foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  cmake_path(GET source PARENT_PATH folder)
  set(target binding_${name})
  Python_add_library(${target} MODULE WITH_SOABI "${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp")
  add_dependencies(${target} binding_translations)
  target_include_directories(${target} PRIVATE cpp)
  target_link_libraries(${target} PRIVATE fmha Python::NumPy)
  # NumPy's default target moves with each release. NumPy 1.24 has 1.23's interface.
  target_compile_definitions(${target} PRIVATE NPY_TARGET_VERSION=NPY_1_23_API_VERSION
                                               NPY_NO_DEPRECATED_API=NPY_1_23_API_VERSION)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O2> -Wno-extra ${FMHA_DIRECT_CALLS})
  file(RELATIVE_PATH to_library "/${folder}" /)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY "./${folder}"
                                             INSTALL_RPATH "${origin}/${to_library}")
  install(TARGETS ${target} LIBRARY DESTINATION "fmha_native/_binding/${folder}" COMPONENT core)
endforeach()
