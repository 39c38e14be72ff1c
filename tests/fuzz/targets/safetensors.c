// A folder of weights: a file, or an index and its shards.
#include "runtime/io/tensors.h"
#include "tests/fuzz/fuzz.h"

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
    const char *const names[] = {"table.weight", "h.0.LayerNorm.weight", "h.0.scores", "unused.bias"};
    WantedTensor *wanted = NEW_ARRAY(context, WantedTensor, COUNT_OF(names));
    for (int i = 0; i < COUNT_OF(names); i++)
        wanted[i] = (WantedTensor){names[i], .declared = DTYPE_F32, {1, {2}}, .needed = true};
    wanted[0].extents = (Extents){2, {3, 2}};
    VEC_PUSH(context, &wanted[0].aliases, "head.weight");
    wanted[2].optional = true;
    wanted[3].needed = false;
    weights_match(context, set, wanted, COUNT_OF(names));
}

void fuzz_safetensors(Context *context, const FuzzInput *input) {
    fuzz_unpack(context, input);
    TensorSet *set = tensor_set_create(context);
    tensor_set_add_safetensors(set, input->folder);
    fuzz_read_tensors(context, set);
    Copy copy = {fuzz_write(context, input, "COPY", (Bytes){"", 0}), set};
    tensor_set_save_like(context, set, NULL, copy.path, "");
    fuzz_require(context_try(context, read_back, &copy) == STATUS_OK, "a saved file can be read");
    match_weights(context, set);
}
