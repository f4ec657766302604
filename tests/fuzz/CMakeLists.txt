# Each C file here is one target. Without ABELE_FUZZ it is only compiled, so that it stays in step.
file(GLOB targets CONFIGURE_DEPENDS *.c)
file(GLOB support CONFIGURE_DEPENDS support/*.c)
include_directories(. ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
if(NOT ABELE_FUZZ)
  add_library(fuzzers OBJECT ${targets} ${support})
  return()
endif()

# See support/null_offsets.c.
set(see_pointers -fsanitize-recover=pointer-overflow)
add_compile_options(${see_pointers})
add_link_options(LINKER:--wrap=__ubsan_handle_pointer_overflow
                 LINKER:-u,__wrap___ubsan_handle_pointer_overflow)

# The kernels' inner loops are sanitized, but do not guide the search. Optimising them once they are
# unrolled and sanitized would take clang many minutes.
foreach(isa ${isas})
  target_compile_options(abele_isa_${isa} PRIVATE -O0 ${see_pointers})
endforeach()
target_compile_options(abele_objects PRIVATE -fsanitize=fuzzer-no-link ${see_pointers})
target_compile_definitions(abele_objects PRIVATE FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION)
add_library(fuzz_support STATIC ${support})
target_link_libraries(fuzz_support PUBLIC abele_static ZLIB::ZLIB m)
add_custom_target(fuzzers)
foreach(source ${targets})
  get_filename_component(name ${source} NAME_WE)
  add_executable(fuzz_${name} ${source})
  target_link_libraries(fuzz_${name} PRIVATE fuzz_support)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer LINKER:-u,LLVMFuzzerInitialize)
  add_dependencies(fuzzers fuzz_${name})
endforeach()
