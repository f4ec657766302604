# The extension module. The packages are also laid out under python/ in the build folder, so that
# PYTHONPATH can point there.
file(GLOB sources CONFIGURE_DEPENDS ext/*.c)
Python_add_library(abele_python MODULE ${sources})
target_compile_definitions(abele_python PRIVATE Py_LIMITED_API=0x030B0000)
target_link_libraries(abele_python PRIVATE abele_static)
target_link_options(abele_python PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--exclude-libs,ALL>)
set_target_properties(abele_python PROPERTIES
  OUTPUT_NAME _core SUFFIX .abi3.so LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/abele)

file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.py)
foreach(module ${modules})
  get_filename_component(folder ${module} DIRECTORY)
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${folder})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${module} ${CMAKE_CURRENT_BINARY_DIR}/${module}
    SYMBOLIC)
endforeach()

foreach(module ${ABELE_MPI_MODULES})
  get_filename_component(name ${module} NAME)
  file(CREATE_LINK ${module} ${CMAKE_CURRENT_BINARY_DIR}/abele/${name} SYMBOLIC)
endforeach()

# A wheel gets this command from pyproject.toml.
file(GENERATE OUTPUT ${PROJECT_BINARY_DIR}/poprun
  CONTENT "#!/bin/sh
export PYTHONPATH=\"${CMAKE_CURRENT_BINARY_DIR}\${PYTHONPATH:+:$PYTHONPATH}\"
exec \"${Python_EXECUTABLE}\" -m popdist.poprun \"$@\"
"
  FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

if(SKBUILD)
  install(FILES ${ABELE_MPI_MODULES} DESTINATION abele)
  install(TARGETS abele_python LIBRARY DESTINATION abele)
endif()
