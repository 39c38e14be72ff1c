check_test(ir_sizes SOURCES size_test.c LIBRARIES shardc_ir)
check_test(ir_verifier SOURCES verify_test.c LIBRARIES shardc_frontend shardc_passes)
check_test(ir_op_rows SOURCES op_rows_test.c LIBRARIES shardc_ops)
