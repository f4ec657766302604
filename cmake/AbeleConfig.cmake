# find_package(Abele) gives Abele::abele, the shared library, and Abele::abele_static.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
find_dependency(ZLIB)
include(${CMAKE_CURRENT_LIST_DIR}/AbeleTargets.cmake)
