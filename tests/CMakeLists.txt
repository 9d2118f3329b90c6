find_package(GTest QUIET)
plait_require(GTest_FOUND GoogleTest libgtest-dev)

file(GLOB test_sources CONFIGURE_DEPENDS cpp/*.cpp)
add_executable(plait_tests ${test_sources} support/sanitizer_options.cpp)
target_link_libraries(plait_tests PRIVATE plait_objects plait_warnings GTest::gtest_main)
plait_group_by_folder(plait_tests)
target_compile_definitions(plait_tests PRIVATE PLAIT_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
# The test of the layers reads the symbols of the library's objects.
set(object_list ${CMAKE_CURRENT_BINARY_DIR}/objects-$<CONFIG>.txt)
set(objects "$<TARGET_OBJECTS:plait_runtime_objects>;$<TARGET_OBJECTS:plait_objects>")
file(GENERATE OUTPUT ${object_list} CONTENT "\"$<JOIN:$<FILTER:${objects},INCLUDE,[.]o$>,\"\n\">\"\n")
target_compile_definitions(plait_tests PRIVATE
  PLAIT_NM="${CMAKE_NM}" PLAIT_OBJECT_LIST="${object_list}")
# Optimising the tests takes longer than it saves, but for the sweeps over all floats.
target_compile_options(plait_tests PRIVATE -O0)
set_source_files_properties(cpp/vector_math_test.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)

# The targets can be compiled in any build, which lets clang-tidy see them.
file(GLOB fuzz_sources CONFIGURE_DEPENDS fuzz/*.cpp)
add_library(plait_fuzz_targets OBJECT EXCLUDE_FROM_ALL ${fuzz_sources})
target_link_libraries(plait_fuzz_targets PRIVATE plait_objects plait_warnings)
plait_group_by_folder(plait_fuzz_targets)
if(PLAIT_SANITIZE MATCHES fuzzer)
  add_executable(plait_fuzz $<TARGET_OBJECTS:plait_fuzz_targets> support/sanitizer_options.cpp)
  target_link_libraries(plait_fuzz PRIVATE plait_objects)
  target_link_options(plait_fuzz PRIVATE -fsanitize=fuzzer)
endif()

# With a CUDA toolkit, the tests check Plait's declarations against its headers, compile kernels
# with its NVRTC, put graphs to its cuDNN, and run the CUDA backend on mocks of its libraries.
option(PLAIT_TEST_CUDA "Use a CUDA toolkit in the tests, if there is one" ON)
set(toolkit $ENV{CUDA_HOME} /usr/local/cuda)
find_path(PLAIT_CUDA_INCLUDE_DIR cublasLt.h HINTS ${toolkit} PATH_SUFFIXES include)
find_library(PLAIT_NVRTC_LIBRARY libnvrtc.so.13 HINTS ${toolkit} PATH_SUFFIXES lib64)
find_library(PLAIT_CUDNN_LIBRARY libcudnn_graph.so.9 HINTS ${toolkit} PATH_SUFFIXES lib64)
if(PLAIT_TEST_CUDA AND PLAIT_NVRTC_LIBRARY AND PLAIT_CUDNN_LIBRARY
   AND EXISTS ${PLAIT_CUDA_INCLUDE_DIR}/cudnn.h)
  add_subdirectory(mocks/cuda)
  set(mocks ${CMAKE_CURRENT_BINARY_DIR}/mocks/cuda)
  file(GENERATE OUTPUT cuda-environment CONTENT
    "export LD_LIBRARY_PATH=${mocks}/driver:${mocks}/libraries PLAIT_TEST_CUDA=mock\n")
else()
  file(GENERATE OUTPUT cuda-environment CONTENT "")
endif()

add_subdirectory(mocks/cann)

include(GoogleTest)
gtest_discover_tests(plait_tests DISCOVERY_MODE PRE_TEST
  PROPERTIES ENVIRONMENT PLAIT_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache)
