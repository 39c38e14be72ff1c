add_library(shardc_program STATIC
  fields.c file.c old_input_rules.c select.c step.c verify.c)
target_link_libraries(shardc_program PUBLIC shardc_ops)
