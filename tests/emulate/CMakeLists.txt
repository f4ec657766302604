# The kernel tests alone, linked statically, so that a cross compiler needs no library but libc.
cmake_minimum_required(VERSION 3.20)
project(AbeleEmulated LANGUAGES C)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
add_compile_options(-O1 -Wall -Wextra -Werror)
add_compile_definitions(_GNU_SOURCE)
add_link_options(-static)
find_package(Threads REQUIRED)

include(../../cmake/Kernels.cmake)
foreach(folder base ir autodiff passes plan runtime cpu)
  file(GLOB found CONFIGURE_DEPENDS ${ABELE_ROOT}/src/${folder}/*.c)
  list(APPEND sources ${found})
endforeach()
add_library(abele_static STATIC ${sources} ${ABELE_OBJECTS})
target_include_directories(abele_static PRIVATE ${ABELE_ROOT}/include ${ABELE_ROOT}/src)

include(../c/support/support.cmake)
foreach(name kernels functions)
  add_executable(${name} ../c/cpu/test_${name}.c)
  target_link_libraries(${name} PRIVATE abele_test_support)
endforeach()
