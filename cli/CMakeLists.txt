add_executable(plait_command
  main.cpp info.cpp inputs.cpp json.cpp measure.cpp progress.cpp reports.cpp sizes.cpp trace.cpp
  markup.cpp page.cpp page_graph.cpp page_roofline.cpp page_style.cpp)
plait_group_by_folder(plait_command)
set_target_properties(plait_command PROPERTIES
  OUTPUT_NAME plait RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} INSTALL_RPATH $ORIGIN)
target_include_directories(plait_command SYSTEM PRIVATE ${CLI11_INCLUDE_DIR} ${JSON_INCLUDE_DIR})
target_compile_definitions(plait_command PRIVATE PLAIT_VERSION="${PROJECT_VERSION}")
target_link_libraries(plait_command PRIVATE plait plait_fmt plait_warnings)
