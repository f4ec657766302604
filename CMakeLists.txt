cmake_minimum_required(VERSION 3.20)
file(STRINGS include/abele/types.h version REGEX "define ABELE_VERSION ")
string(REGEX MATCH "[0-9.]+" version ${version})
project(Abele VERSION ${version} DESCRIPTION "Train ONNX models on the CPU" LANGUAGES C)

option(ABELE_TESTS "Build the C tests and the examples" OFF)
option(ABELE_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer, or if it is 'thread' with ThreadSanitizer" OFF)
option(ABELE_FUZZ "Build the libFuzzer targets; needs clang and ABELE_SANITIZE" OFF)
option(ABELE_WERROR "Treat warnings as errors" OFF)
option(ABELE_MPI "Build the module for each MPI that is found" ON)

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
if(ABELE_SANITIZE STREQUAL thread)
  add_compile_options(-O1 -g1 -fsanitize=thread)
  add_link_options(-fsanitize=thread)
elseif(ABELE_SANITIZE)
  add_compile_options(-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)

file(GLOB families RELATIVE ${PROJECT_SOURCE_DIR}/src/onnx/ops CONFIGURE_DEPENDS src/onnx/ops/*.c)
list(TRANSFORM families REPLACE "(.+)\\.c" "AB_FAMILY(\\1)\n")
list(JOIN families "" families)
file(CONFIGURE OUTPUT generated/families.inc CONTENT "${families}")

# The bytes of a text, as the initializer of a C array.
function(abele_embed name text)
  string(HEX "${text}" bytes)
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${bytes}")
  file(CONFIGURE OUTPUT generated/${name}.inc CONTENT "${bytes}\n")
endfunction()

foreach(name page.css page.js)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS src/report/${name})
  file(READ src/report/${name} text)
  abele_embed(${name} "${text}")
endforeach()

include(cmake/Mpi.cmake)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.c)
list(FILTER sources EXCLUDE REGEX "/src/(cpu/isa|mpi/module)/")
file(GLOB_RECURSE hashed CONFIGURE_DEPENDS src/*.[ch] include/*.h)
add_custom_command(OUTPUT generated/source_hash.inc DEPENDS ${hashed}
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DOUTPUT=generated/source_hash.inc
          -P ${PROJECT_SOURCE_DIR}/cmake/SourceHash.cmake)
add_library(abele_objects OBJECT ${sources} generated/source_hash.inc)
target_include_directories(abele_objects PRIVATE include src ${PROJECT_BINARY_DIR}/generated)
target_link_libraries(abele_objects PRIVATE ZLIB::ZLIB)
set(ABELE_OBJECTS $<TARGET_OBJECTS:abele_objects>)
include(cmake/Kernels.cmake)

function(abele_library target kind)
  add_library(${target} ${kind} ${ABELE_OBJECTS})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME abele)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_link_libraries(${target} PRIVATE ZLIB::ZLIB Threads::Threads m ${CMAKE_DL_LIBS})
  add_dependencies(${target} abele_mpi)
  add_library(Abele::${target} ALIAS ${target})
endfunction()

abele_library(abele_static STATIC)
if(NOT SKBUILD)
  abele_library(abele SHARED)
  # Before 1.0, each minor version may change the ABI.
  set_target_properties(abele PROPERTIES
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
endif()

file(GLOB command_sources CONFIGURE_DEPENDS cli/*.c)
add_executable(abele_command ${command_sources})
set_target_properties(abele_command PROPERTIES OUTPUT_NAME abele)
target_link_libraries(abele_command PRIVATE abele_static m)

if(ABELE_PYTHON)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
  add_subdirectory(python)
endif()

if(ABELE_TESTS)
  enable_testing()
  add_subdirectory(tests/c)
  add_subdirectory(tests/fuzz)
  add_subdirectory(examples)
endif()

if(SKBUILD)
  install(TARGETS abele_command RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR})
  install(FILES ${ABELE_MPI_MODULES} DESTINATION ${SKBUILD_DATA_DIR}/lib)
else()
  include(cmake/Install.cmake)
endif()
