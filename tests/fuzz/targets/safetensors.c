// A folder of weights: a file, or an index and its shards.
#include "tests/fuzz/fuzz.h"

#include "runtime/io/storage.h"
#include "runtime/io/weights.h"

typedef struct {
    const char *path;
    const TensorSet *original;
} Copy;

static void read_back(Context *context, void *argument) {
    const Copy *copy = argument;
    TensorSet *set = tensor_set_create(context);
    tensor_set_add_safetensors(set, copy->path);
    for (int i = 0; i < tensor_set_count(copy->original); i++) {
        const StoredTensor *original = tensor_set_at(copy->original, i);
        const StoredTensor *saved = tensor_set_find(set, original->name);
        fuzz_require(saved && extents_equal(&saved->extents, &original->extents) &&
                         saved->storage->bytes == original->storage->bytes,
                     "a saved file has the same tensors");
    }
}

static void match_weights(Context *context, const TensorSet *set) {
    const char *alias = "head.weight";
    const WantedTensor wanted[] = {
        {"table.weight", {&alias, 1, 1}, DTYPE_F32, {2, {3, 2}}, .needed = true},
        {"h.0.LayerNorm.weight", {0}, DTYPE_BF16, {1, {2}}, .needed = true},
        {"h.0.scores", {0}, DTYPE_F32, {1, {2}}, .needed = true, .optional = true},
        {"unused.bias", {0}, DTYPE_F32, {1, {2}}, .needed = false},
    };
    weights_match(context, set, wanted, COUNT_OF(wanted));
}

void fuzz_safetensors(Context *context, const FuzzInput *input) {
    fuzz_unpack(context, input);
    TensorSet *set = tensor_set_create(context);
    tensor_set_add_safetensors(set, input->folder);
    fuzz_read_tensors(context, set);
    Copy copy = {fuzz_write(context, input, "COPY", (Bytes){"", 0}), set};
    tensor_set_save(context, set, copy.path);
    fuzz_require(context_try(context, read_back, &copy) == STATUS_OK, "a saved file can be read");
    match_weights(context, set);
}
