// A source, through the parser, the passes and the printers.
#include "tests/fuzz/fuzz.h"

// As `export` writes it. A loop's ops become lines, so only a small model is sure to stay within the limits.
static void read_printed(Context *context, void *argument) {
    const shardc_model *model = argument;
    const char *text = print_source(context, model->loaded->logical);
    frontend_elaborate(context, source_create(context, "printed", (Bytes){text, strlen(text)}), NULL, NULL);
}

void fuzz_language(Context *context, const FuzzInput *input) {
    const shardc_options *options = fuzz_options(context, input->options);
    const char *path = fuzz_write(context, input, "model.sg", input->body);
    shardc_model *model = fuzz_open_model(context, path, options);
    if (model->loaded->source && model->loaded->logical->ops.count <= FUZZ_MOST_OPS &&
        context_try(context, read_printed, model) != STATUS_OK)
        fuzz_require(false,
                     format_string(context, "a printed model can be read: %s", context_message(context)));
    fuzz_inspect_model(context, model);
}
