add_library(shardc_ir STATIC
  attributes.c compression.c graph.c mesh.c model.c op.c options.c placement.c print.c shape.c size.c
  verify.c)
target_link_libraries(shardc_ir PUBLIC shardc_support m)
