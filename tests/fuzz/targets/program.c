// A compiled program, through the reader and all that only looks at it. Its code is never loaded.
#include "tests/fuzz/fuzz.h"

#include <xxhash.h>

static Bytes with_checksum(Context *context, Bytes bytes) {
    Text file = {.context = context};
    text_append(&file, bytes.data, bytes.length);
    text_append(&file, &(uint64_t){XXH3_64bits(bytes.data, bytes.length)}, sizeof(uint64_t));
    return (Bytes){file.bytes, file.length};
}

static void decode(Context *context, void *bytes) {
    program_decode(context, "copy", *(Bytes *)bytes);
}

void fuzz_program(Context *context, const FuzzInput *input) {
    if (!program_is_compiled(input->body))
        throw_error(context, "the input is no program");
    const char *path = fuzz_write(context, input, "model.shardc", with_checksum(context, input->body));
    shardc_options *options = fuzz_options(context, input->options);
    options->settings.target = TARGET_AUTO; // the program's own
    shardc_model *model = fuzz_open_model(context, path, options);
    Bytes copy = program_encode(context, &model->loaded->executables);
    fuzz_require(context_try(context, decode, &copy) == STATUS_OK,
                 "a program that is saved again can be read");
    fuzz_inspect_model(context, model);
}
