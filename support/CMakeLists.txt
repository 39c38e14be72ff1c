add_library(shardc_support STATIC context.c cores.c diagnostic.c file.c folder.c json.c library.c map.c names.c number.c text.c)
target_link_libraries(shardc_support PUBLIC PkgConfig::JANSSON PkgConfig::XXHASH ${CMAKE_DL_LIBS} m)
