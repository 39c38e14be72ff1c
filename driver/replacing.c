#include "driver/driver.h"

#include <errno.h>
#include <fnmatch.h>
#include <unistd.h>

// Metadata of safetensors files: whether they hold a run's outputs, or tensors that a program has saved.
#define KEY_SAVED "shardc.saved"
#define SAVED_OUTPUTS "outputs"
#define SAVED_TENSORS "tensors"

enum { START_BYTES = 8192 };

// How the texts that shardc writes begin.
static const char *const OWN_TEXTS[] = {
    "mesh tp=*",
    "// The start of every C[PU][UD]* module. *",
    "strict digraph shardc {*",
    "# A plan for *",
    "{\"layers\": {*",
    "<!DOCTYPE html>*: a plan by shardc</title>*",
    "<svg *<title>Loss of *",
    "{\"traceEvents\": \\[*",
    "{\n  \"version\": *\"name\": \"this CPU, as measured\"*",
    "// *\n{\n  \"version\": * with measured links\"*",
};

// A file that has only the name of safetensors holds no tensors to lose.
static bool is_own_tensors(Context *context, const char *path, const char *start, const char *kind) {
    if (memcmp(start + 4, "\0\0\0\0", 4) != 0 || (start[8] != '{' && start[8] != ' '))
        return ends_with(path, ".safetensors");
    TRY (context) {
        const char *saved =
            json_string_value(json_object_get(safetensors_metadata(context, path), KEY_SAVED));
        return saved && (strcmp(saved, SAVED_OUTPUTS) == 0 || (kind && strcmp(saved, kind) == 0));
    }
    require_answer(context);
    return false;
}

static bool is_own(Context *context, const char *path, const char *kind) {
    char start[START_BYTES + 1] = {0};
    if (TEMP_FAILURE_RETRY(read(file_open(context, path), start, START_BYTES)) < 0)
        throw_error(context, "cannot read %s: %m", path);
    for (int i = 0; i < COUNT_OF(OWN_TEXTS); i++)
        if (fnmatch(OWN_TEXTS[i], start, 0) == 0)
            return true;
    return program_is_compiled((Bytes){start, START_BYTES}) || ends_with(path, ".shardc") ||
           is_own_tensors(context, path, start, kind);
}

// Such a file would be read in place of the folder's index or shards.
static bool hides_weights(Context *context, const char *path) {
    const char *folder = path_folder(context, path);
    return ends_with(path_in(context, ".", path), "/" MODEL_WEIGHTS) &&
           path_exists(path_in(context, folder, MODEL_WEIGHTS ".index.json"));
}

// `text` is what will be written, or zeroed. Tensors may replace those of their own `kind`, which is NULL for
// anything else.
static void require_no_loss(Context *context, bool overwrites, const char *path, Bytes text,
                            const char *kind) {
    if (overwrites || file_is_same(path, "/dev/stdout") || file_is_same(path, "/dev/stderr"))
        return;
    Context *looking = context_scope(context);
    struct stat status;
    bool holds_any = stat(path, &status) == 0 && S_ISREG(status.st_mode) && status.st_size > 0;
    if (holds_any ? !file_holds(looking, path, text) && !is_own(looking, path, kind)
                  : hides_weights(looking, path))
        throw_usage(looking, "%s %s; name another file, or %s", path,
                    holds_any ? "is already there, and is not a result that shardc can make again"
                              : "would hide the weights of the model in its folder",
                    kind && strcmp(kind, SAVED_TENSORS) == 0 ? "remove it first" : "give --overwrite");
    context_destroy(looking);
}

void require_replaceable(Context *context, bool overwrites, const char *path) {
    require_no_loss(context, overwrites, path, (Bytes){0}, NULL);
}

void require_result_writable(Context *context, bool overwrites, const char *path) {
    file_require_writable(context, path);
    require_replaceable(context, overwrites, path);
}

void write_result(Context *context, bool overwrites, const char *path, Bytes bytes) {
    require_no_loss(context, overwrites, path, bytes, NULL);
    file_write(context, path, bytes);
}

void write_result_tensors(Context *context, bool overwrites, const char *path, const TensorSet *set,
                          bool are_outputs) {
    const char *kind = are_outputs ? SAVED_OUTPUTS : SAVED_TENSORS;
    require_no_loss(context, overwrites, path, (Bytes){0}, kind);
    tensor_set_save_like(context, set, own_json(context, json_pack("{s:s}", KEY_SAVED, kind)), path, path);
}
