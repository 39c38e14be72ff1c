# embed_text(TARGET SYMBOL FILE...) gives TARGET `const char SYMBOL[]`, the text of the files.
if(CMAKE_SCRIPT_MODE_FILE)
  foreach(file ${INPUT})
    file(READ ${file} part HEX)
    string(APPEND bytes ${part})
  endforeach()
  string(REGEX REPLACE "(..)" "'\\\\x\\1'," bytes "${bytes}")
  file(WRITE ${OUTPUT} "const char ${SYMBOL}[] = {${bytes}0};\n")
  return()
endif()

function(embed_text target symbol)
  list(TRANSFORM ARGN PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/ OUTPUT_VARIABLE input)
  set(output ${CMAKE_CURRENT_BINARY_DIR}/${symbol}.c)
  add_custom_command(OUTPUT ${output} DEPENDS ${input} VERBATIM
    COMMAND ${CMAKE_COMMAND} "-DINPUT=${input}" -DOUTPUT=${output} -DSYMBOL=${symbol}
            -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE})
  target_sources(${target} PRIVATE ${output})
endfunction()

# embed_files(TARGET SYMBOL FOLDER) gives TARGET `const EmbeddedFile SYMBOL[]`, with each file of the folder.
function(embed_files target symbol folder)
  file(GLOB names CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/${folder} ${folder}/*.*)
  foreach(name ${names})
    string(MAKE_C_IDENTIFIER ${symbol}_${name} text)
    embed_text(${target} ${text} ${folder}/${name})
    string(APPEND declarations "extern const char ${text}[];\n")
    string(APPEND rows "{\"${name}\", ${text}}, ")
  endforeach()
  file(CONFIGURE OUTPUT ${symbol}.c CONTENT
    "#include \"support/file.h\"\n${declarations}const EmbeddedFile ${symbol}[] = {${rows}{0}};\n")
  target_sources(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${symbol}.c)
endfunction()
