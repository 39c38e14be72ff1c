// Runs one input through a target, and judges how that ends.
#include "tests/fuzz/fuzz.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct {
    FuzzTarget *target;
    Bytes bytes;
} FuzzedRun;

static char *folder;

FuzzTarget *fuzz_target_named(const char *name) {
    static const struct {
        const char *name;
        FuzzTarget *target;
    } targets[] = {{"language", fuzz_language},
                   {"safetensors", fuzz_safetensors},
                   {"npy", fuzz_npy},
                   {"tokens", fuzz_tokens},
                   {"program", fuzz_program},
                   {"checkpoint", fuzz_checkpoint},
                   {"configuration", fuzz_configuration}};
    for (int i = 0; i < COUNT_OF(targets); i++)
        if (strcmp(targets[i].name, name) == 0)
            return targets[i].target;
    fprintf(stderr, "error: there is no fuzz target '%s'\n", name);
    exit(2);
}

void fuzz_require(bool holds, const char *rule) {
    if (holds)
        return;
    fprintf(stderr, "this should hold: %s\n", rule);
    abort();
}

static void remove_folder(void) {
    rmdir(folder);
}

static const char *scratch_folder(void) {
    if (!folder) {
        const char *parent = getenv("TMPDIR");
        fuzz_require(asprintf(&folder, "%s/shardc-fuzz-XXXXXX", parent ? parent : "/tmp") > 0 &&
                         mkdtemp(folder) && atexit(remove_folder) == 0,
                     "a scratch folder can be made");
    }
    return folder;
}

static void run_trial(Context *context, void *argument) {
    const FuzzedRun *trial = argument;
    const char *start = trial->bytes.data, *end = start + trial->bytes.length;
    const char *newline = start < end ? memchr(start, '\n', trial->bytes.length) : NULL;
    const char *body = newline ? newline + 1 : start;
    const char *options = newline ? format_string(context, "%.*s", (int)(newline - start), start) : "";
    trial->target(context, &(FuzzInput){scratch_folder(), options, {body, (size_t)(end - body)}});
}

// Messages quote the input, which may itself hold such words.
static bool blames_shardc(const char *message, Bytes input, bool is_compiled_here) {
    static const char *const faults[] = {"a fault in shardc", "out of memory", "an impossible size"};
    for (int i = 0; i < COUNT_OF(faults) - !is_compiled_here; i++)
        if (strstr(message, faults[i]) && !memmem(input.data, input.length, faults[i], strlen(faults[i])))
            return true;
    return false;
}

const char *fuzz_run(FuzzTarget *target, Bytes bytes) {
    static char message[MESSAGE_BYTES];
    Context *context = context_create(NULL, NULL);
    fuzz_require(context != NULL, "there is memory for a context");
    Status status = context_try(context, run_trial, &(FuzzedRun){target, bytes});
    snprintf(message, sizeof message, "%s", context_message(context));
    context_destroy(context);
    if (status == STATUS_OK)
        return NULL;
    if (blames_shardc(message, bytes, target != fuzz_program)) {
        fprintf(stderr, "%s\n", message);
        fuzz_require(false, "an error blames the input");
    }
    return message;
}
