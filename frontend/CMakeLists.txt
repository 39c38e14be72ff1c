find_package(BISON 3.6 REQUIRED)
find_package(FLEX 2.6 REQUIRED)
bison_target(parser parser.y ${CMAKE_CURRENT_BINARY_DIR}/parser.c
  DEFINES_FILE ${CMAKE_CURRENT_BINARY_DIR}/parser.h COMPILE_FLAGS "-Wall -Werror")
flex_target(lexer lexer.l ${CMAKE_CURRENT_BINARY_DIR}/lexer.c)
add_flex_bison_dependency(lexer parser)
# flex and bison emit helpers and counters that this grammar has no use for.
set_source_files_properties(${FLEX_lexer_OUTPUTS} ${BISON_parser_OUTPUT_SOURCE}
  PROPERTIES COMPILE_OPTIONS "-Wno-unused-function;-Wno-unused-but-set-variable")

add_library(shardc_frontend STATIC
  source.c ${FLEX_lexer_OUTPUTS} tokens.c ${BISON_parser_OUTPUTS} ast.c
  elaborate.c scope.c datum.c expression.c arithmetic.c arguments.c
  functions.c layers.c declarations.c input_rules.c constants.c shard_lines.c print_source.c
  hub/cache.c hub/config.c hub/family.c hub/import.c)
embed_files(shardc_frontend family_files families)
target_include_directories(shardc_frontend PRIVATE ${PROJECT_BINARY_DIR})
target_link_libraries(shardc_frontend PUBLIC shardc_ops)
