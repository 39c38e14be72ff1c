cmake_minimum_required(VERSION 3.20)
project(shardc VERSION 0.1.0 DESCRIPTION "static-graph compiler for sharded models" LANGUAGES C)

option(SHARDC_SANITIZE "Build with AddressSanitizer and UBSan" OFF)
option(SHARDC_SANITIZE_THREADS "Build with ThreadSanitizer" OFF)
option(SHARDC_CUDA "Build the CUDA device if the CUDA headers are found" ON)
option(SHARDC_MPI "Build for CPU processes if Open MPI's headers are found" ON)
option(SHARDC_TESTS "Build the tests, benchmarks and examples (needs Check)" ON)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_STANDARD 17)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_definitions(_GNU_SOURCE SHARDC_VERSION="${PROJECT_VERSION}")
add_compile_options(-Wall -Wextra -Wshadow -Wvla -Werror
  "$<$<COMPILE_LANGUAGE:C>:-Wstrict-prototypes;-Wmissing-prototypes>")
if(SKBUILD)
  add_compile_options(-Wno-error) # a newer compiler's warning must not stop `pip install`
endif()
if(SHARDC_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_compile_options(-O1 -g1) # enough for their reports, in half the time to build
  add_link_options(-fsanitize=address,undefined)
elseif(SHARDC_SANITIZE_THREADS)
  add_compile_options(-fsanitize=thread -O0 -g1) # its tests take less time than optimising would
  add_link_options(-fsanitize=thread)
endif()
add_compile_options(-fno-semantic-interposition) # or position-independent code inlines no public function
add_link_options(LINKER:--build-id) # cached verdicts on fast paths hold for one build
include_directories(${PROJECT_SOURCE_DIR})

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)
pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8)
# Only its headers are needed: the library is loaded at run time.
set(OPEN_MPI_FOUND OFF)
if(SHARDC_MPI)
  unset(OPEN_MPI_FOUND)
  pkg_check_modules(OPEN_MPI ompi-c)
endif()
include(cmake/CudaHeaders.cmake)
include(cmake/Embed.cmake)

# Installing and packaging need only the target `product`.
set(CMAKE_SKIP_INSTALL_ALL_DEPENDENCY ON)
foreach(folder support ir ops frontend passes program codegen runtime plan report driver api cli packaging)
  add_subdirectory(${folder})
endforeach()

if(SKBUILD)
  add_subdirectory(python)
endif()

if(SHARDC_TESTS)
  enable_testing()
  foreach(folder bench examples tests)
    add_subdirectory(${folder})
  endforeach()
endif()
