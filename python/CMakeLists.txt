# The extension module. The package is also laid out under python/ in the build folder, so that
# PYTHONPATH can point there.
set(package ${CMAKE_CURRENT_BINARY_DIR}/abele)

file(GLOB sources CONFIGURE_DEPENDS ext/*.c)
Python_add_library(abele_python MODULE ${sources})
target_compile_definitions(abele_python PRIVATE Py_LIMITED_API=0x030B0000)
target_link_libraries(abele_python PRIVATE abele_static)
target_link_options(abele_python PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--exclude-libs,ALL>)
set_target_properties(abele_python PROPERTIES
  OUTPUT_NAME _core SUFFIX .abi3.so LIBRARY_OUTPUT_DIRECTORY ${package})

file(MAKE_DIRECTORY ${package})
file(GLOB modules CONFIGURE_DEPENDS abele/*.py)
foreach(module ${modules})
  get_filename_component(name ${module} NAME)
  file(CREATE_LINK ${module} ${package}/${name} SYMBOLIC)
endforeach()

if(SKBUILD)
  install(TARGETS abele_python LIBRARY DESTINATION abele)
endif()
