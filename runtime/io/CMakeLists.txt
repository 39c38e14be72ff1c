add_library(shardc_io STATIC
  elements.c model_folder.c npy.c prefix.c read.c safetensors.c selection.c tensor_file.c tensor_set.c
  weight_files.c weights.c)
target_link_libraries(shardc_io PUBLIC shardc_support)
# At -O2, gcc leaves the conversion loops scalar.
set_source_files_properties(elements.c PROPERTIES COMPILE_OPTIONS -O3)
