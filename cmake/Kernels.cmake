# Compiles src/cpu/isa once for each instruction set and adds the objects to ABELE_OBJECTS.

get_filename_component(ABELE_ROOT ${CMAKE_CURRENT_LIST_DIR} DIRECTORY)

# Makes the object library abele_isa_<name>, on the vector header vec_<header>.h.
function(abele_add_isa name header)
  file(GLOB sources CONFIGURE_DEPENDS ${ABELE_ROOT}/src/cpu/isa/*.c)
  add_library(abele_isa_${name} OBJECT ${sources})
  target_include_directories(abele_isa_${name} PRIVATE
    ${ABELE_ROOT}/include ${ABELE_ROOT}/src)
  target_compile_definitions(abele_isa_${name} PRIVATE
    AB_ISA_NAME=${name} AB_ISA_HEADER="cpu/isa/vec_${header}.h")
  # Only ab_vfma fuses a multiply and an add, so that results do not depend on the compiler.
  target_compile_options(abele_isa_${name} PRIVATE
    -ffp-contract=off -fno-math-errno $<$<NOT:$<BOOL:${ABELE_SANITIZE}>>:-O3> ${ARGN})
endfunction()

abele_add_isa(plain plain)
set(isas plain)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  abele_add_isa(avx2 avx2 -mavx2 -mfma)
  abele_add_isa(avx512 avx512 -mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma)
  list(APPEND isas avx2 avx512)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  abele_add_isa(neon neon)
  list(APPEND isas neon)
endif()
foreach(isa ${isas})
  list(APPEND ABELE_OBJECTS $<TARGET_OBJECTS:abele_isa_${isa}>)
endforeach()
