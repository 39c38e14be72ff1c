// The files of a checkpoint's folder, and the hash that ties them together.
#include "runtime/train/checkpoint.h"

#include "support/file.h"

#include <inttypes.h>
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
    Names names = folder_list(tidying, folder);
    VEC_EACH (name, &names)
        if (is_state_file_name(*name) && strcmp(*name, current) != 0)
            unlink(path_in(tidying, folder, *name));
    folder_remove_abandoned(tidying, folder);
    context_destroy(tidying);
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
