# A project of its own, as a user's would be. shardc's tests also build it.
cmake_minimum_required(VERSION 3.20)
project(shardc-examples LANGUAGES C)

if(NOT TARGET shardc::shardc)
  find_package(shardc 0.1 REQUIRED)
endif()
find_package(PkgConfig REQUIRED)
pkg_check_modules(CHECK REQUIRED IMPORTED_TARGET check)

add_executable(embed embed.c)
target_link_libraries(embed PRIVATE shardc::shardc)

add_executable(ops_test ops_test.c)
target_link_libraries(ops_test PRIVATE shardc::shardc PkgConfig::CHECK)
