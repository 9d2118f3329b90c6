# A strict mock of CANN's libraries, which computes on the host. See mock.h.
# It is linked twice, as the installations current/ and older/ with their own names for the files.

function(plait_add_cann_part name)
  add_library(cann_${name} OBJECT ${ARGN})
  plait_group_by_folder(cann_${name})
  target_include_directories(cann_${name} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_compile_options(cann_${name} PRIVATE -O1 -fvisibility=default)
  target_link_libraries(cann_${name} PRIVATE plait_warnings)
endfunction()

plait_add_cann_part(runtime control.cpp runtime.cpp)
plait_add_cann_part(base descriptors.cpp elements.cpp phases.cpp)
plait_add_cann_part(math math/elementwise.cpp math/random.cpp math/reductions.cpp math/shapes.cpp)
plait_add_cann_part(nn nn/activations.cpp nn/indexing.cpp nn/norms.cpp nn/products.cpp
  nn/pooling.cpp)
plait_add_cann_part(transformer transformer/attention.cpp)

add_custom_target(cann_mock)
function(plait_link_cann installation name)
  add_library(${installation}_${name} SHARED)
  set_target_properties(${installation}_${name} PROPERTIES OUTPUT_NAME ${name}
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${installation}/lib64)
  target_link_libraries(${installation}_${name} PRIVATE ${ARGN})
  target_link_options(${installation}_${name} PRIVATE LINKER:-z,nodelete,-z,defs)
  add_dependencies(cann_mock ${installation}_${name})
endfunction()

plait_link_cann(current acl_rt cann_runtime)
plait_link_cann(current nnopbase cann_base current_acl_rt)
foreach(family math nn transformer)
  plait_link_cann(current opapi_${family} cann_${family} current_nnopbase current_acl_rt)
endforeach()

plait_link_cann(older ascendcl cann_runtime)
plait_link_cann(older nnopbase cann_base older_ascendcl)
plait_link_cann(older opapi cann_math cann_nn cann_transformer older_nnopbase older_ascendcl)
