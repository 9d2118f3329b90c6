# Everything but the C and C++ runtimes and zlib is linked statically or is header-only, so the
# library runs on a machine that has none of these installed.

function(plait_require found what package)
  if(NOT ${found})
    message(FATAL_ERROR
      "Plait needs ${what} (the package ${package} on Debian and Ubuntu). "
      "tools/setup-system.sh lists all that the build needs, and installs it where it can.")
  endif()
endfunction()

find_package(Threads REQUIRED)
find_path(FMT_INCLUDE_DIR fmt/args.h)
plait_require(FMT_INCLUDE_DIR "fmt 9 or newer" libfmt-dev)
find_path(XXHASH_INCLUDE_DIR xxhash.h)
plait_require(XXHASH_INCLUDE_DIR xxHash libxxhash-dev)
find_path(JSON_INCLUDE_DIR nlohmann/json.hpp)
plait_require(JSON_INCLUDE_DIR "nlohmann-json 3.11 or newer" nlohmann-json3-dev)

add_library(plait_fmt INTERFACE)
target_include_directories(plait_fmt SYSTEM INTERFACE ${FMT_INCLUDE_DIR})
target_compile_definitions(plait_fmt INTERFACE FMT_HEADER_ONLY)

add_library(plait_runtime_dependencies INTERFACE)
target_include_directories(plait_runtime_dependencies SYSTEM INTERFACE
  ${XXHASH_INCLUDE_DIR} ${JSON_INCLUDE_DIR})
target_link_libraries(plait_runtime_dependencies INTERFACE plait_fmt Threads::Threads ${CMAKE_DL_LIBS})

if(PLAIT_RUNTIME_ONLY)
  return()
endif()

# A toolchain file may name LLVM's files itself.
if(NOT PLAIT_LLVM_LIBRARIES)
  find_package(LLVM 19.1 CONFIG QUIET HINTS /usr/lib/llvm-19 /usr/lib64/llvm19)
  plait_require(LLVM_FOUND "LLVM 19 with its static libraries" llvm-19-dev)
  llvm_map_components_to_libnames(PLAIT_LLVM_LIBRARIES
    OrcJIT X86CodeGen X86Desc X86Info AArch64CodeGen AArch64Desc AArch64Info)
endif()

find_package(ZLIB QUIET)
plait_require(ZLIB_FOUND zlib zlib1g-dev)
find_library(MINIZIP_LIBRARY NAMES libminizip.a minizip)
plait_require(MINIZIP_LIBRARY minizip libminizip-dev)
find_library(PCRE2_LIBRARY NAMES libpcre2-8.a pcre2-8)
plait_require(PCRE2_LIBRARY PCRE2 libpcre2-dev)
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp)
plait_require(PROTOZERO_INCLUDE_DIR protozero libprotozero-dev)
find_path(CLI11_INCLUDE_DIR CLI/CLI.hpp)
plait_require(CLI11_INCLUDE_DIR CLI11 libcli11-dev)
find_path(EIGEN_INCLUDE_DIR Eigen/Core PATH_SUFFIXES eigen3)
plait_require(EIGEN_INCLUDE_DIR "Eigen 3.4 or newer" libeigen3-dev)
# Only to build with: the loader, like NVIDIA's libraries, is opened at run time.
find_path(OPENCL_INCLUDE_DIR CL/cl.h)
plait_require(OPENCL_INCLUDE_DIR "the OpenCL headers" opencl-c-headers)

add_library(plait_dependencies INTERFACE)
target_include_directories(plait_dependencies SYSTEM INTERFACE
  ${LLVM_INCLUDE_DIRS} ${PROTOZERO_INCLUDE_DIR} ${OPENCL_INCLUDE_DIR} ${EIGEN_INCLUDE_DIR})
target_compile_definitions(plait_dependencies INTERFACE EIGEN_MPL2_ONLY EIGEN_NO_DEBUG)
target_link_libraries(plait_dependencies INTERFACE
  plait_runtime_dependencies ${PLAIT_LLVM_LIBRARIES} ${MINIZIP_LIBRARY} ${PCRE2_LIBRARY}
  ZLIB::ZLIB)
