# Embeds the source of the MPI module in the library, and builds the module for each MPI that has a
# compiler here. ABELE_MPI_MODULES lists them.
set(module_folder ${PROJECT_SOURCE_DIR}/src/mpi/module)
set(module_files ${module_folder}/module.h ${module_folder}/module.c)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${module_files})

file(READ ${module_folder}/module.h header)
file(READ ${module_folder}/module.c source)
string(REPLACE "#include \"module.h\"\n" "${header}" source "${source}")
abele_embed(mpi_source "${source}")
string(REGEX MATCH "AB_MPI_VERSION ([0-9]+)" module_version "${header}")
set(module_version ${CMAKE_MATCH_1})

set(ABELE_MPI_MODULES "")
foreach(name mpicc mpicc.openmpi mpicc.mpich)
  if(NOT ABELE_MPI OR CMAKE_CROSSCOMPILING)
    break()
  endif()
  find_program(ABELE_${name} ${name})
  execute_process(COMMAND ${ABELE_${name}} -E -dM ${module_folder}/module.c
    OUTPUT_VARIABLE macros RESULT_VARIABLE failed ERROR_QUIET)
  set(family mpich)
  if(macros MATCHES "define OPEN_MPI ")
    set(family openmpi)
  endif()
  set(module ${PROJECT_BINARY_DIR}/abele-mpi${module_version}-${family}.so)
  if(failed OR module IN_LIST ABELE_MPI_MODULES)
    continue()
  endif()
  add_custom_command(OUTPUT ${module} DEPENDS ${module_files} VERBATIM
    COMMAND ${ABELE_${name}} -shared -fPIC -O2 -Wall -Wextra ${module_folder}/module.c -o ${module})
  list(APPEND ABELE_MPI_MODULES ${module})
endforeach()
add_custom_target(abele_mpi ALL DEPENDS ${ABELE_MPI_MODULES})
