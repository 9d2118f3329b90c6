add_executable(fma_peak fma_peak.cpp)
target_compile_options(fma_peak PRIVATE -march=native -ffp-contract=fast)
target_link_libraries(fma_peak PRIVATE Threads::Threads plait_warnings)

add_executable(math_calls math_calls.cpp)
target_link_libraries(math_calls PRIVATE plait::plait plait_warnings)
