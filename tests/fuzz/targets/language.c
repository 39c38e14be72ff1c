// A source, through the parser, the passes and the printers.
#include "tests/fuzz/fuzz.h"

void fuzz_language(Context *context, const FuzzInput *input) {
    const shardc_options *options = fuzz_options(context, input->options);
    const char *path = fuzz_write(context, input, "model.sg", input->body);
    fuzz_inspect_model(context, fuzz_open_model(context, path, options));
}
