option(SHARDC_FUZZER "Link the fuzz targets with libFuzzer, as scripts/fuzz does" OFF)

set(targets language safetensors npy tokens program checkpoint configuration)
list(TRANSFORM targets REPLACE ".+" "targets/\\0.c" OUTPUT_VARIABLE sources)
add_library(fuzz_targets STATIC files.c models.c run.c steps.c tensors.c ${sources})
embed_files(fuzz_targets fuzz_models models)
target_link_libraries(fuzz_targets PUBLIC shardc_api)

add_executable(fuzz_replay replay.c)
target_link_libraries(fuzz_replay PRIVATE fuzz_targets)
foreach(target ${targets})
  add_test(NAME fuzz_${target} COMMAND fuzz_replay ${target} ${CMAKE_CURRENT_SOURCE_DIR}/corpus/${target})
endforeach()

# Every build compiles this much, so that it keeps compiling.
add_library(fuzz_entry OBJECT libfuzzer.c mutate.c)
embed_text(fuzz_entry fuzz_expressions dictionaries/expressions)
embed_text(fuzz_entry fuzz_option_words dictionaries/options)
target_link_libraries(fuzz_entry PUBLIC fuzz_targets)
if(SHARDC_FUZZER)
  # Without the callbacks of coverage, which would take the mutator's comparisons for the target's.
  target_compile_options(fuzz_entry PRIVATE -fno-sanitize=fuzzer-no-link)
  add_executable(fuzzer)
  target_link_libraries(fuzzer PRIVATE fuzz_entry -fsanitize=fuzzer)
endif()
