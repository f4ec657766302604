include(support/support.cmake)

# Each test_*.c is one program, linked with the other C files of its folder.
file(GLOB_RECURSE programs CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} test_*.c)
foreach(program ${programs})
  get_filename_component(folder ${program} DIRECTORY)
  get_filename_component(stem ${program} NAME_WE)
  string(REPLACE "test_" "${folder}_" name ${stem})
  file(GLOB support CONFIGURE_DEPENDS ${folder}/*.c)
  list(FILTER support EXCLUDE REGEX "/test_[^/]*$")
  add_executable(${name} ${program} ${support})
  target_link_libraries(${name} PRIVATE abele_test_support)
  add_test(NAME ${name} COMMAND ${name})
endforeach()

foreach(name api_allocation onnx_allocation)
  target_link_options(${name} PRIVATE
    LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=posix_memalign,--wrap=mmap64)
endforeach()

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS faults/inject.c)
file(STRINGS faults/inject.c wrappers REGEX "^WRAP")
string(REGEX MATCHALL "WRAP[_A-Z]*\\([_0-9A-Za-z]+" wrappers "${wrappers}")
list(TRANSFORM wrappers REPLACE ".*\\(" "LINKER:--wrap=")
foreach(name faults_files faults_kills faults_sessions)
  target_link_options(${name} PRIVATE ${wrappers})
endforeach()
