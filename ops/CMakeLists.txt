add_library(shardc_ops STATIC
  arithmetic.c build.c build_neural.c collective.c compression.c elementwise.c gradient.c neural.c shape.c tiled.c)
target_link_libraries(shardc_ops PUBLIC shardc_ir)
