add_library(shardc_support STATIC
  chart.c context.c diagnostic.c file.c folder.c json.c json_section.c library.c
  map.c markup.c names.c new_folder.c number.c text.c threads.c)
target_link_libraries(shardc_support PUBLIC PkgConfig::JANSSON PkgConfig::XXHASH Threads::Threads ${CMAKE_DL_LIBS} m)
