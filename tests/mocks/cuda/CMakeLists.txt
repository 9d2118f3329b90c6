# Strict mocks of NVIDIA's libraries, which compute on the host. See mock.h.

function(plait_add_mock name version folder)
  set(target mock_${name})
  add_library(${target} SHARED ${ARGN})
  plait_group_by_folder(${target})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} SUFFIX .so.${version}
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${folder})
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_include_directories(${target} SYSTEM PRIVATE ${PLAIT_CUDA_INCLUDE_DIR})
  target_compile_options(${target} PRIVATE -ffp-contract=off)
  target_link_options(${target} PRIVATE LINKER:-z,nodelete,-z,defs)
  target_link_libraries(${target} PRIVATE plait_warnings ${CMAKE_DL_LIBS})
  if(NOT name STREQUAL cuda)
    target_link_libraries(${target} PRIVATE mock_cuda)
  endif()
endfunction()

plait_add_mock(cuda 1 driver driver/calls.cpp driver/contexts.cpp driver/memory.cpp
  driver/modules.cpp driver/streams.cpp driver/threads.cpp)
plait_add_mock(nvrtc 13 driver nvrtc/host_compiler.cpp nvrtc/programs.cpp nvrtc/report.cpp)
plait_add_mock(cublasLt 13 libraries libraries/cublas_lt.cpp)
plait_add_mock(cudnn 9 libraries libraries/cudnn_descriptors.cpp libraries/cudnn_engines.cpp
  libraries/cudnn_graph.cpp libraries/cudnn_interpreter.cpp libraries/cudnn_real.cpp)

target_compile_definitions(mock_nvrtc PRIVATE
  MOCK_COMPILER="${CMAKE_CXX_COMPILER}"
  MOCK_PRELUDE="${CMAKE_CURRENT_SOURCE_DIR}/nvrtc/prelude.h"
  MOCK_REAL_NVRTC="${PLAIT_NVRTC_LIBRARY}")
target_compile_definitions(mock_cudnn PRIVATE
  MOCK_REAL_NVRTC="${PLAIT_NVRTC_LIBRARY}"
  MOCK_REAL_CUDNN="${PLAIT_CUDNN_LIBRARY}")

add_library(cuda_declarations OBJECT declarations.cpp)
target_include_directories(cuda_declarations PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_include_directories(cuda_declarations SYSTEM PRIVATE ${PLAIT_CUDA_INCLUDE_DIR})
