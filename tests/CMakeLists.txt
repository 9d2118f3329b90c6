find_package(GTest QUIET)
plait_require(GTest_FOUND GoogleTest libgtest-dev)

file(GLOB test_sources CONFIGURE_DEPENDS cpp/*.cpp)
add_executable(plait_tests ${test_sources})
target_link_libraries(plait_tests PRIVATE plait_objects plait_warnings GTest::gtest_main)
plait_group_by_folder(plait_tests)
target_compile_definitions(plait_tests PRIVATE PLAIT_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_compile_options(plait_tests PRIVATE -O1)

include(GoogleTest)
gtest_discover_tests(plait_tests DISCOVERY_MODE PRE_TEST
  PROPERTIES ENVIRONMENT PLAIT_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache)
