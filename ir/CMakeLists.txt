add_library(shardc_ir STATIC
  build.c build_neural.c compression.c graph.c input_rule.c machine.c model.c ops_arithmetic.c ops_collective.c
  ops_compression.c ops_elementwise.c ops_gradient.c ops_neural.c ops_shape.c ops_tiled.c placement.c print.c rule.c
  shape.c size.c verify.c)
target_link_libraries(shardc_ir PUBLIC shardc_support m)
