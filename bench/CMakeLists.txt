add_executable(fma_peak fma_peak.cpp)
target_compile_options(fma_peak PRIVATE -march=native -ffp-contract=fast)
target_link_libraries(fma_peak PRIVATE Threads::Threads plait_warnings)
