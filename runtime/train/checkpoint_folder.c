// The files of a checkpoint's folder, and the hash that ties them together.
#include "runtime/train/checkpoint.h"

#include "support/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#define STATE_PREFIX "optimizer-"
enum { HASH_DIGITS = 16 };

const char *state_file_name(Context *context, int64_t steps, uint64_t hash) {
    return format_string(context, STATE_PREFIX "%" PRId64 "-%016" PRIx64 ".safetensors", steps, hash);
}

bool is_state_file_name(const char *name) {
    if (!starts_with(name, STATE_PREFIX))
        return false;
    const char *steps = name + strlen(STATE_PREFIX), *dash = steps + strspn(steps, "0123456789");
    return dash > steps && *dash == '-' && strspn(dash + 1, "0123456789abcdef") == HASH_DIGITS &&
           strcmp(dash + 1 + HASH_DIGITS, ".safetensors") == 0;
}

void checkpoint_folder_tidy(Context *context, const char *folder, const char *current) {
    Context *tidying = context_scope(context);
    Names names = current ? folder_list(tidying, folder) : (Names){0};
    VEC_EACH (name, &names)
        if (is_state_file_name(*name) && strcmp(*name, current) != 0)
            unlink(path_in(tidying, folder, *name));
    folder_remove_abandoned(tidying, folder);
    context_destroy(tidying);
}

static void remove_if_empty(void *folder) {
    rmdir(folder);
}

static void make_folders(Context *context, const char *folder) {
    for (const char *end = folder; *end;) {
        end = strchrnul(end + 1, '/');
        char *path = format_string(context, "%.*s", (int)(end - folder), folder);
        if (mkdir(path, 0777) == 0)
            defer(context, remove_if_empty, path);
        else if (errno != EEXIST)
            throw_error(context, "cannot make the folder %s: %m", path);
    }
}

// A link, as in a download cache, leads to a file that others may share.
void checkpoint_folder_require_plain(Context *context, const char *folder, const char *name) {
    const char *path = path_in(context, folder, name);
    struct stat status;
    if (lstat(path, &status) == 0 && !S_ISREG(status.st_mode))
        throw_error(context, "cannot save in %s: %s is a link, or not a plain file", folder, path);
}

void checkpoint_folder_claim(Context *context, const char *folder, const NamedFiles *companions) {
    make_folders(context, folder);
    int descriptor = open_descriptor(folder, O_RDONLY | O_DIRECTORY);
    if (descriptor < 0)
        throw_error(context, "cannot save in %s: %m", folder);
    defer_close(context, descriptor);
    // Some network file systems cannot lock a folder, which is no reason to refuse them.
    if (flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        throw_error(context, "cannot save in %s: another run is saving there", folder);
    const char *weights = path_in(context, folder, CHECKPOINT_WEIGHTS);
    checkpoint_folder_require_plain(context, folder, CHECKPOINT_WEIGHTS);
    VEC_EACH (companion, companions)
        checkpoint_folder_require_plain(context, folder, companion->name);
    if (access(format_string(context, "%s.index.json", weights), F_OK) == 0)
        throw_error(context,
                    "cannot save in %s: shardc would load its %s.index.json, and not the new weights", folder,
                    CHECKPOINT_WEIGHTS);
    checkpoint_folder_tidy(context, folder, NULL);
    file_require_writable(context, weights);
}

static void free_hash(void *state) {
    XXH3_freeState(state);
}

NamedHash *named_hash_start(Context *context, const char *name) {
    XXH3_state_t *state = XXH3_createState();
    if (!state)
        throw_error(context, "out of memory");
    defer(context, free_hash, state);
    XXH3_64bits_reset(state);
    XXH3_64bits_update(state, name, strlen(name) + 1);
    return (NamedHash *)state;
}

void named_hash_add(NamedHash *hash, const void *bytes, int64_t length) {
    XXH3_64bits_update((XXH3_state_t *)hash, bytes, (size_t)length);
}

uint64_t named_hash_value(const NamedHash *hash) {
    return XXH3_64bits_digest((const XXH3_state_t *)hash);
}

uint64_t state_hash(Context *context, const char *state) {
    NamedHash *hash = named_hash_start(context, KEY_STATE);
    named_hash_add(hash, state, (int64_t)strlen(state));
    return named_hash_value(hash);
}
