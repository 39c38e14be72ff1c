// A NumPy array.
#include "runtime/io/tensors.h"
#include "tests/fuzz/fuzz.h"

// Text gets the magic string and the length of its first line in front. Anything else stays as it is.
static Bytes framed(Context *context, Bytes text) {
    const char *start = text.data, *newline = memchr(start, '\n', text.length);
    if (!newline || *start != '{')
        return text;
    Text file = {.context = context};
    text_append(&file, NPY_MAGIC "\2", sizeof NPY_MAGIC + 1);
    text_append(&file, &(uint32_t){(uint32_t)(newline + 1 - start)}, sizeof(uint32_t));
    text_append(&file, start, text.length);
    return (Bytes){file.bytes, file.length};
}

void fuzz_npy(Context *context, const FuzzInput *input) {
    TensorSet *set = tensor_set_create(context);
    tensor_set_add_npy(set, "x", fuzz_write(context, input, "x.npy", framed(context, input->body)));
    fuzz_read_tensors(context, set);
    tensor_set_save_like(context, set, NULL, fuzz_write(context, input, "x.safetensors", (Bytes){"", 0}), "");
}
