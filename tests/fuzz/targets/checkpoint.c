// A checkpoint's folder, as --resume reads it.
#include "tests/fuzz/fuzz.h"

#include "runtime/io/tensors.h"
#include "runtime/train/checkpoint.h"

// Wherever an input has this name, it gets the one that its steps and its hash call for.
#define UNHASHED "optimizer-0-0000000000000000.safetensors"

typedef struct {
    const FuzzInput *input;
    const char *name;
} Naming;

static uint64_t hash_file(Context *context, const char *path) {
    TensorSet *set = tensor_set_create(context);
    tensor_set_add_safetensors(set, path);
    uint64_t sum = 0;
    for (int i = 0; i < tensor_set_count(set); i++) {
        const StoredTensor *tensor = tensor_set_at(set, i);
        int64_t bytes = tensor->storage->bytes;
        void *data = allocate(context, (size_t)bytes, 1);
        tensor_read_stored(context, tensor, 0, bytes, data);
        XXH3_state_t *hash = named_hash_start(context, tensor->name);
        XXH3_64bits_update(hash, data, (size_t)bytes);
        sum += XXH3_64bits_digest(hash);
    }
    return sum;
}

static void find_name(Context *context, void *argument) {
    Naming *naming = argument;
    fuzz_unpack(context, naming->input);
    const char *folder = naming->input->folder, *path = path_in(context, folder, UNHASHED);
    const char *state = json_string_value(json_object_get(safetensors_metadata(context, path), KEY_STATE));
    if (!state)
        return;
    const json_t *parsed = parse_json_object(context, (Bytes){state, strlen(state)}, path);
    naming->name = state_file_name(context, json_integer_value(json_object_get(parsed, "steps")),
                                   state_hash(context, state) + hash_file(context, path) +
                                       hash_file(context, path_in(context, folder, MODEL_WEIGHTS)));
}

static void unpack_with_hash(Context *context, const FuzzInput *input) {
    Naming naming = {input, UNHASHED};
    context_try(context, find_name, &naming);
    Text body = {.context = context};
    const char *at = input->body.data, *end = at + input->body.length;
    for (const char *found; (found = memmem(at, (size_t)(end - at), UNHASHED, strlen(UNHASHED)));
         at = found + strlen(UNHASHED)) {
        text_append(&body, at, (size_t)(found - at));
        text_add(&body, naming.name);
    }
    text_append(&body, at, (size_t)(end - at));
    fuzz_unpack(context, &(FuzzInput){input->folder, input->options, {text_string(&body), body.length}});
}

void fuzz_checkpoint(Context *context, const FuzzInput *input) {
    Executable compressed = *fuzz_training_step("checkpoint.sg");
    compressed.compression.fingerprint = 1;
    const Executable *executable = &compressed;
    unpack_with_hash(context, input);
    Checkpoint checkpoint = checkpoint_open(context, input->folder, NULL, 1);
    checkpoint_updates(context, checkpoint.weights, 1);
    Evaluation evaluation = evaluate_batched(context, executable, (int64_t[]){1}, 0, UNBATCHED);
    checkpoint_require_fit(context, &checkpoint, &evaluation);
    fuzz_read_tensors(context, checkpoint.weights);
    fuzz_read_tensors(context, checkpoint.moments);
    TrainSettings settings = train_defaults();
    course_resume(context, &checkpoint, NULL, &(TrainSettings){0}, &settings);
    settings.batch = MAX_BATCH;
    settings.precision = DTYPE_F16;
    fuzz_take_steps(context, &settings, checkpoint.progress);
}
