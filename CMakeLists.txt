cmake_minimum_required(VERSION 3.20)
project(Abele VERSION 0.1.0 LANGUAGES C)

option(ABELE_TESTS "Build the C tests" OFF)
option(ABELE_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(ABELE_WERROR "Treat warnings as errors" OFF)

# The tests need the Python package, but a stock interpreter loads neither a sanitized extension
# nor one for another machine.
set(python_default OFF)
if(SKBUILD OR (ABELE_TESTS AND NOT ABELE_SANITIZE AND NOT CMAKE_CROSSCOMPILING))
  set(python_default ON)
endif()
option(ABELE_PYTHON "Build the Python package" ${python_default})

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_options(-Wall -Wextra $<$<BOOL:${ABELE_WERROR}>:-Werror>)
add_compile_definitions(_GNU_SOURCE _FILE_OFFSET_BITS=64)
if(ABELE_SANITIZE)
  add_compile_options(-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.c)
list(FILTER sources EXCLUDE REGEX "/src/cpu/isa/")
add_library(abele_objects OBJECT ${sources})
target_include_directories(abele_objects PRIVATE include src)
target_link_libraries(abele_objects PRIVATE ZLIB::ZLIB)
set(ABELE_OBJECTS $<TARGET_OBJECTS:abele_objects>)
include(cmake/Kernels.cmake)

add_library(abele_static STATIC ${ABELE_OBJECTS})
set_target_properties(abele_static PROPERTIES OUTPUT_NAME abele)
target_include_directories(abele_static PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(abele_static PRIVATE ZLIB::ZLIB Threads::Threads m)

if(ABELE_PYTHON)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
  add_subdirectory(python)
endif()

if(ABELE_TESTS)
  enable_testing()
  add_subdirectory(tests/c)
endif()
