// libFuzzer's entry. It ignores flags with two dashes, so the first is --target=NAME.
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/mutate.h"

#include <stdlib.h>

#define FLAG "--target="

typedef struct {
    Bytes bytes;
    unsigned seed;
} Change;

static FuzzTarget *target;

static void change_bytes(Context *context, void *argument) {
    Change *change = argument;
    Mutator *mutate = target == fuzz_language  ? mutate_source
                      : target == fuzz_program ? mutate_fields
                                               : mutate_text;
    change->bytes = mutate(context, change->bytes, &change->seed);
}

// NOLINTBEGIN(readability-identifier-naming,readability-non-const-parameter): libFuzzer declares them.
int LLVMFuzzerInitialize(int *count, char ***arguments);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t length);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t length, size_t capacity, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t length, size_t capacity);

int LLVMFuzzerInitialize(int *count, char ***arguments) {
    const char *first = *count > 1 ? (*arguments)[1] : "";
    target = fuzz_target_named(starts_with(first, FLAG) ? first + strlen(FLAG) : "");
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t length) {
    fuzz_run(target, (Bytes){data, length});
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t length, size_t capacity, unsigned seed) {
    if (rand_r(&seed) % 3 == 0)
        return LLVMFuzzerMutate(data, length, capacity);
    Context *context = context_create(NULL, NULL);
    Change change = {{data, length}, seed};
    if (context && context_try(context, change_bytes, &change) == STATUS_OK &&
        change.bytes.length <= capacity) {
        length = change.bytes.length;
        memmove(data, change.bytes.data, length);
    }
    context_destroy(context);
    return length;
}
// NOLINTEND(readability-identifier-naming,readability-non-const-parameter)
