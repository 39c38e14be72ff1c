add_library(shardc_support STATIC
  chart.c clock.c context.c cores.c diagnostic.c file.c folder.c interrupts.c json.c json_section.c library.c
  map.c markup.c names.c new_folder.c number.c signal_handlers.c text.c)
target_link_libraries(shardc_support PUBLIC PkgConfig::JANSSON PkgConfig::XXHASH Threads::Threads ${CMAKE_DL_LIBS} m)
