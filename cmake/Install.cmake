# Installs the libraries, the headers and the command, with a CMake package and a pkg-config file.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

install(TARGETS abele_command)
install(TARGETS abele abele_static EXPORT Abele INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES ${ABELE_MPI_MODULES} TYPE LIB)
install(DIRECTORY include/abele TYPE INCLUDE)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Abele)
install(EXPORT Abele NAMESPACE Abele:: FILE AbeleTargets.cmake DESTINATION ${package_folder})
write_basic_package_version_file(AbeleConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/AbeleConfig.cmake ${PROJECT_BINARY_DIR}/AbeleConfigVersion.cmake
  DESTINATION ${package_folder})

# The paths are relative to the file itself, so it holds for `cmake --install --prefix` too.
file(RELATIVE_PATH pc_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/abele.pc.in abele.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/abele.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
