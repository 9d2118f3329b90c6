foreach(example IN ITEMS digits embed)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE plait::plait plait_warnings)
endforeach()
