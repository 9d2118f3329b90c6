cmake_minimum_required(VERSION 3.22)
project(plait VERSION 0.1.0 LANGUAGES C CXX)

option(PLAIT_BUILD_TESTS "Build the C++ tests" ${PROJECT_IS_TOP_LEVEL})
option(PLAIT_BUILD_PYTHON "Build the Python extension" OFF)
option(PLAIT_RUNTIME_ONLY "Build only the runtime for exports, which needs no LLVM" OFF)
option(PLAIT_UNITY_BUILD "Compile each folder as one unit" ON)
option(PLAIT_WARNINGS_AS_ERRORS "Stop at any compiler warning" OFF)
set(PLAIT_SANITIZE "" CACHE STRING "The value of -fsanitize=; see CMakePresets.json")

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
include(cmake/sanitizers.cmake)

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
    cmake_path(ABSOLUTE_PATH folder)
    cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
    string(MAKE_C_IDENTIFIER ${folder} group)
    set_source_files_properties(${file} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()

function(plait_add_objects target dependencies)
  add_library(${target} OBJECT ${ARGN})
  plait_group_by_folder(${target})
  target_include_directories(${target} PUBLIC include src)
  target_link_libraries(${target} PUBLIC ${dependencies} PRIVATE plait_warnings)
  # Constants must fold to the same bits on every machine.
  target_compile_options(${target} PRIVATE -ffp-contract=off)
  target_precompile_headers(${target} PRIVATE cmake/standard_headers.h)
endfunction()

# What an export needs. A program that links it statically keeps only the functions that it uses.
file(GLOB_RECURSE runtime_sources CONFIGURE_DEPENDS
  src/base/*.cpp src/platform/*.cpp src/runtime/*.cpp src/export/loader/*.cpp
  src/formats/file_kinds.cpp src/formats/safetensors.cpp)
plait_add_objects(plait_runtime_objects plait_runtime_dependencies ${runtime_sources})
target_compile_options(plait_runtime_objects PRIVATE -ffunction-sections -fdata-sections)
# These run once for each file that is opened, and their templates are a quarter of the runtime.
set_source_files_properties(src/export/loader/format.cpp src/formats/safetensors.cpp src/platform/cores.cpp
  PROPERTIES SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS -Os)
add_library(plait_runtime STATIC $<TARGET_OBJECTS:plait_runtime_objects>)
add_library(plait::runtime ALIAS plait_runtime)
set_target_properties(plait_runtime PROPERTIES EXPORT_NAME runtime)
target_include_directories(plait_runtime INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(plait_runtime INTERFACE stdc++ m pthread dl)
target_link_options(plait_runtime INTERFACE LINKER:--gc-sections)

if(PLAIT_RUNTIME_ONLY)
  include(cmake/install.cmake)
  return()
endif()

# The tests link these objects directly, to reach what the shared library hides.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
list(REMOVE_ITEM sources ${runtime_sources})
plait_add_objects(plait_objects plait_dependencies ${sources})
target_sources(plait_objects INTERFACE $<TARGET_OBJECTS:plait_runtime_objects>)
# The kernel cache is keyed by the build ID.
target_link_options(plait_objects PUBLIC LINKER:--build-id,--gc-sections,--as-needed)

add_library(plait SHARED)
add_library(plait::plait ALIAS plait)
target_link_libraries(plait PRIVATE plait_objects)
target_include_directories(plait PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(plait PUBLIC cxx_std_20)
# A visible copy of LLVM would clash with the one in PyTorch or Triton. The library stays loaded
# because its worker threads do. Its calls of its own functions skip the dynamic linker's table.
target_link_options(plait PRIVATE
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map LINKER:-z,nodelete
  LINKER:-Bsymbolic-functions)
# A sanitizer's own functions are left for the program to supply.
if(NOT PLAIT_SANITIZE)
  target_link_options(plait PRIVATE LINKER:-z,defs)
endif()

add_subdirectory(cli)
if(PLAIT_BUILD_PYTHON)
  add_subdirectory(python)
endif()
include(cmake/install.cmake)
if(PLAIT_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
  add_subdirectory(examples)
endif()
