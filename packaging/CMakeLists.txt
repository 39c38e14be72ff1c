include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

add_custom_command(OUTPUT shardc.1 DEPENDS shardc make-man-page shardc.1.in VERBATIM
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/make-man-page $<TARGET_FILE:shardc> shardc.1)
# All that is installed.
add_custom_target(product ALL DEPENDS shardc.1)
add_dependencies(product shardc_shared)

install(TARGETS shardc COMPONENT runtime)
install(TARGETS shardc_shared EXPORT shardc
  LIBRARY COMPONENT runtime NAMELINK_COMPONENT development
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME development)
install(FILES ${PROJECT_SOURCE_DIR}/include/shardc.h TYPE INCLUDE)
install(EXPORT shardc NAMESPACE shardc:: FILE shardc-config.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/shardc)
write_basic_package_version_file(shardc-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/shardc-config-version.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/shardc)
# Relative, so that the prefix can be chosen when installing, or moved.
file(RELATIVE_PATH libdir_to_includedir ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(shardc.pc.in shardc.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/shardc.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME manual)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/shardc.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES completion.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME shardc)
install(FILES ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/CHANGELOG.md TYPE DOC)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE TYPE DOC RENAME copyright)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs ${PROJECT_SOURCE_DIR}/examples TYPE DOC
  USE_SOURCE_PERMISSIONS PATTERN __pycache__ EXCLUDE)

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The shardc project")
set(CPACK_PACKAGE_DESCRIPTION
  "A model is written once, as for one device. shardc derives its collectives and\nits training step, emits C or CUDA, and runs it on any number of ranks.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
# What is run or loaded at run time, which the linker does not know of.
set(CPACK_DEBIAN_PACKAGE_DEPENDS "gcc, libc6-dev, libdnnl3 | libdnnl2")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "graphviz, openmpi-bin")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libnccl2")
include(CPack)
