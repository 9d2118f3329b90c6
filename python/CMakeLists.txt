find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module
  ${SKBUILD_SABI_COMPONENT})
execute_process(
  COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

file(GLOB bindings CONFIGURE_DEPENDS bindings/*.cpp)
# A wheel for Python 3.12 or later uses the stable ABI.
nanobind_add_module(_core STABLE_ABI NB_SUPPRESS_WARNINGS ${bindings})
plait_group_by_folder(_core)
target_link_libraries(_core PRIVATE plait plait_warnings)
set_target_properties(_core PROPERTIES INSTALL_RPATH $ORIGIN)

# The extension and the command find the one shared library beside them.
install(TARGETS plait plait_command _core DESTINATION plait)
install(DIRECTORY plait/ DESTINATION plait PATTERN __pycache__ EXCLUDE)
