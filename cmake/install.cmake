# The headers and libraries, for find_package and pkg-config. In the Python package, whose own
# install rules are in python/, that is only what an export needs.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(library_folder ${CMAKE_INSTALL_LIBDIR})
set(header_folder ${CMAKE_INSTALL_INCLUDEDIR})
if(PLAIT_BUILD_PYTHON)
  set(library_folder plait/lib)
  set(header_folder plait/include)
endif()

# Its paths are relative to the file, so the installation can be moved.
function(plait_install_pkg_config name description libraries)
  cmake_path(ABSOLUTE_PATH header_folder BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX} OUTPUT_VARIABLE headers)
  cmake_path(ABSOLUTE_PATH library_folder BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX} OUTPUT_VARIABLE base)
  cmake_path(RELATIVE_PATH headers BASE_DIRECTORY ${base})
  configure_file(cmake/plait.pc.in ${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION ${library_folder}/pkgconfig)
endfunction()

install(TARGETS plait_runtime EXPORT plait
  ARCHIVE DESTINATION ${library_folder} INCLUDES DESTINATION ${header_folder})
plait_install_pkg_config(plait-runtime "Runs the models that Plait has exported"
  "-lplait_runtime -Wl,--gc-sections -lstdc++ -lm -pthread -ldl")

if(PLAIT_BUILD_PYTHON OR PLAIT_RUNTIME_ONLY)
  install(FILES include/plait/c_api.h DESTINATION ${header_folder}/plait)
else()
  install(DIRECTORY include/plait DESTINATION ${header_folder})
  install(TARGETS plait EXPORT plait
    LIBRARY DESTINATION ${library_folder} INCLUDES DESTINATION ${header_folder})
  plait_install_pkg_config(plait "A tensor compiler that you embed" "-lplait")
  cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_LIBDIR BASE_DIRECTORY ${CMAKE_INSTALL_FULL_BINDIR}
    OUTPUT_VARIABLE to_libraries)
  set_target_properties(plait_command PROPERTIES INSTALL_RPATH $ORIGIN/${to_libraries})
  install(TARGETS plait_command)
endif()

install(EXPORT plait NAMESPACE plait:: FILE plait-config.cmake
  DESTINATION ${library_folder}/cmake/plait)
write_basic_package_version_file(plait-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/plait-config-version.cmake
  DESTINATION ${library_folder}/cmake/plait)
