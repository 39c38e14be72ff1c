// The rule for a file that shardc is about to write: without --overwrite, it replaces only what shardc can
// make again.
#include "api/internal.h"

#include "runtime/io/safetensors.h"
#include "runtime/model_files.h"

#include <errno.h>
#include <fnmatch.h>
#include <sys/stat.h>
#include <unistd.h>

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

typedef struct {
    const char *path, *kind;
} Inquiry;

static void read_kind(Context *context, void *argument) {
    Inquiry *inquiry = argument;
    inquiry->kind =
        json_string_value(json_object_get(safetensors_metadata(context, inquiry->path), KEY_SAVED));
}

// A file that has only the name of safetensors holds no tensors to lose.
static bool is_own_tensors(Context *context, const char *path, const char *start, const char *kind) {
    if (memcmp(start + 4, "\0\0\0\0", 4) != 0 || (start[8] != '{' && start[8] != ' '))
        return ends_with(path, ".safetensors");
    Inquiry inquiry = {path, NULL};
    return context_probe(context, read_kind, &inquiry) && inquiry.kind &&
           (strcmp(inquiry.kind, SAVED_OUTPUTS) == 0 || (kind && strcmp(inquiry.kind, kind) == 0));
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

void require_replaceable(Context *context, bool overwrites, const char *path, Bytes text, const char *kind) {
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

void write_result(Context *context, const Settings *settings, const char *path, Bytes bytes) {
    require_replaceable(context, settings->overwrites, path, bytes, NULL);
    file_write(context, path, bytes);
}

void require_result_writable(Context *context, const Settings *settings, const char *path) {
    file_require_writable(context, path);
    require_replaceable(context, settings->overwrites, path, (Bytes){0}, NULL);
}

typedef struct {
    const shardc_options *options;
    const char *path;
} Check;

static void check(Context *context, void *argument) {
    const Check *call = argument;
    require_result_writable(context, call->options ? &call->options->settings : &(Settings){0}, call->path);
}

shardc_error *shardc_check_replaceable(const shardc_options *options, const char *path) {
    return attempt_briefly(check, &(Check){options, path});
}
