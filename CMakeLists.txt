cmake_minimum_required(VERSION 3.22)
project(plait VERSION 0.1.0 LANGUAGES C CXX)

option(PLAIT_BUILD_TESTS "Build the C++ tests" ${PROJECT_IS_TOP_LEVEL})
option(PLAIT_BUILD_PYTHON "Build the Python extension" OFF)
option(PLAIT_UNITY_BUILD "Compile each folder as one unit" ON)
option(PLAIT_WARNINGS_AS_ERRORS "Stop at any compiler warning" OFF)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release)
endif()
# The compiler's own speed hardly matters beside that of its kernels, and -O3 slows its build.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

include(cmake/dependencies.cmake)

add_library(plait_warnings INTERFACE)
target_compile_options(plait_warnings INTERFACE
  -Wall -Wextra -Wshadow $<$<BOOL:${PLAIT_WARNINGS_AS_ERRORS}>:-Werror>
  # GCC takes the files of a folder's unit for headers.
  $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>
  # Clang reports what libstdc++ 12's own stable_sort calls.
  $<$<CXX_COMPILER_ID:Clang>:-Wno-deprecated-declarations>)

# Each folder is one translation unit, since most of the time for a small file goes on the templates
# of the standard library. So private names must differ within a folder.
function(plait_group_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${PLAIT_UNITY_BUILD} UNITY_BUILD_MODE GROUP)
  get_target_property(files ${target} SOURCES)
  foreach(file IN LISTS files)
    cmake_path(GET file PARENT_PATH folder)
    cmake_path(GET folder FILENAME group)
    if(file MATCHES "/llvm_|/target.cpp")
      set(group llvm)
    endif()
    set_source_files_properties(${file} PROPERTIES UNITY_GROUP "folder_${group}")
  endforeach()
endfunction()

# The tests link these objects directly, to reach what the shared library hides.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
add_library(plait_objects OBJECT ${sources})
plait_group_by_folder(plait_objects)
target_include_directories(plait_objects PUBLIC include src)
target_link_libraries(plait_objects PUBLIC plait_dependencies PRIVATE plait_warnings)
# Constants must fold to the same bits on every machine.
target_compile_options(plait_objects PRIVATE -ffp-contract=off)
target_precompile_headers(plait_objects PRIVATE cmake/standard_headers.h)
# The kernel cache is keyed by the build ID.
target_link_options(plait_objects PUBLIC LINKER:--build-id,--gc-sections,--as-needed)

add_library(plait SHARED)
add_library(plait::plait ALIAS plait)
target_link_libraries(plait PRIVATE plait_objects)
target_include_directories(plait PUBLIC include)
target_compile_features(plait PUBLIC cxx_std_20)
# A visible copy of LLVM would clash with the one in PyTorch or Triton. The library stays loaded
# because its worker threads do.
target_link_options(plait PRIVATE
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map LINKER:-z,nodelete,-z,defs)

add_subdirectory(cli)
if(PLAIT_BUILD_PYTHON)
  add_subdirectory(python)
endif()
if(PLAIT_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
  add_subdirectory(examples)
endif()
