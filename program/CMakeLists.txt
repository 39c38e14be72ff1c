add_library(shardc_program STATIC
  executable.c fields.c file.c old_input_rules.c select.c verify.c)
target_link_libraries(shardc_program PUBLIC shardc_ops)
