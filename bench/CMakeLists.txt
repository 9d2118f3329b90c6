foreach(probe fma_peak read_bandwidth)
  add_executable(${probe} native/${probe}.cpp)
  target_compile_options(${probe} PRIVATE -march=native -ffp-contract=fast)
  target_link_libraries(${probe} PRIVATE Threads::Threads plait_warnings)
endforeach()

add_executable(math_calls native/math_calls.cpp)
target_link_libraries(math_calls PRIVATE plait::plait plait_warnings)

# This one looks inside the runtime, which no benchmark of the public interface may.
add_executable(task_times EXCLUDE_FROM_ALL ../tools/task_times.cpp)
target_link_libraries(task_times PRIVATE plait_objects plait_warnings)
