# What a wheel has beside the module. The command is the program itself, so no interpreter comes between it
# and a signal or a launcher.
install(TARGETS shardc RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python)

# A wheel cannot hold links, so the library is one file without a version in its name.
set_property(TARGET shardc_shared PROPERTY VERSION)
set_property(TARGET shardc_shared PROPERTY SOVERSION)
install(TARGETS shardc_shared LIBRARY DESTINATION shardc COMPONENT python)
