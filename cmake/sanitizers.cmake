# Instruments the library and all that links its objects. LLVM and generated kernels stay as they are.

if(PLAIT_SANITIZE)
  target_compile_options(plait_runtime_dependencies INTERFACE
    -fsanitize=${PLAIT_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer
    # That check reads a mark in front of each function that is called, which a kernel lacks.
    $<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=function>)
  target_compile_definitions(plait_runtime_dependencies INTERFACE _GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${PLAIT_SANITIZE})
  # These run for each element that the reference backend computes, so even a quick build optimises
  # them, and no fuzzer traces them.
  set_source_files_properties(src/backends/reference/arithmetic.cpp
    src/backends/reference/interpreter.cpp src/base/dtype.cpp src/base/expr.cpp
    src/base/expr_traversal.cpp src/base/scalar.cpp src/runtime/memory/array.cpp
    PROPERTIES SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS "-O2;-fno-sanitize=fuzzer-no-link")
endif()
