// The files of a checkpoint's folder, the hash that ties them together, and the room for them on the disk.
#include "runtime/train/checkpoint.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#define STATE_PREFIX "optimizer-"
enum { HASH_DIGITS = 16 };
// Where the file system cannot allocate, the C library writes instead, so the job hears of each piece.
enum { PIECE_BYTES = 256 << 20, ENTRY_BYTES = 160, SLACK_BYTES = 4096, SIMILAR_SHARE = 64 };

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

static ino_t inode_of(const char *folder, const char *name) {
    char path[PATH_MAX];
    struct stat status;
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return stat(path, &status) == 0 ? status.st_ino : 0;
}

void checkpoint_folder_remember(CheckpointFolder *folder) {
    folder->own_folder = inode_of(folder->destination.folder, ".");
    folder->own_weights = inode_of(folder->destination.folder, MODEL_WEIGHTS);
}

static void take(CheckpointFolder *folder, bool is_resumed) {
    Context *context = folder->context;
    const Destination *destination = &folder->destination;
    destination_claim(context_renew(context, &folder->lock), destination->folder);
    destination_require_plain(context, destination);
    Names earlier = is_resumed ? (Names){0} : destination_earlier(context, destination);
    // One checkpoint replaces another by a single rename, if all else stays.
    folder->earlier = (Names){0};
    VEC_EACH (name, &earlier)
        if (strcmp(*name, MODEL_WEIGHTS) != 0 && !is_state_file_name(*name))
            folder->earlier = earlier;
    checkpoint_folder_remember(folder);
}

CheckpointFolder *checkpoint_folder_open(Context *context, const Destination *destination, bool is_resumed) {
    CheckpointFolder *folder = NEW(context, CheckpointFolder);
    *folder = (CheckpointFolder){context, .destination = *destination, .name = destination->folder};
    take(folder, is_resumed);
    folder->destination.folder = path_resolved(context, destination->folder);
    if (!folder->destination.folder)
        throw_error(context, "cannot save in %s: %m", destination->folder);
    return folder;
}

void checkpoint_folder_enter(CheckpointFolder *folder, const char *name) {
    folder->destination.folder = path_in(folder->context, folder->destination.folder, name);
    folder->name = path_in(folder->context, folder->name, name);
    take(folder, false);
}

void checkpoint_folder_confirm(Context *context, CheckpointFolder *folder, int64_t steps) {
    ino_t weights = inode_of(folder->destination.folder, MODEL_WEIGHTS);
    if (inode_of(folder->destination.folder, ".") == folder->own_folder &&
        (!weights || weights == folder->own_weights))
        return;
    // --overwrite was meant for what lay there at the start.
    folder->destination.overwrites = false;
    TRY (context) {
        take(folder, false);
        return;
    }
    require_answer(context);
    const char *outer = folder->name;
    checkpoint_folder_enter(folder, format_string(context, "from-step-%" PRId64, steps));
    notify(context, "another model or run has come into %s, so this run saves in %s", outer, folder->name);
}

static void free_hash(void *state) {
    XXH3_freeState(state);
}

XXH3_state_t *named_hash_start(Context *context, const char *name) {
    XXH3_state_t *state = XXH3_createState();
    if (!state)
        throw_error(context, "out of memory");
    defer(context, free_hash, state);
    XXH3_64bits_reset(state);
    XXH3_64bits_update(state, name, strlen(name) + 1);
    return state;
}

uint64_t state_hash(Context *context, const char *state) {
    XXH3_state_t *hash = named_hash_start(context, KEY_STATE);
    XXH3_64bits_update(hash, state, strlen(state));
    return XXH3_64bits_digest(hash);
}

static int allocate_file(int descriptor, int64_t bytes, Job *job) {
    // Past this limit, a program that does not ignore SIGXFSZ would be killed.
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && (rlim_t)bytes > limit.rlim_cur)
        return EFBIG;
    int cause = 0;
    for (int64_t done = 0; done < bytes && (!cause || cause == EINTR); done += cause ? 0 : PIECE_BYTES) {
        cause = posix_fallocate(descriptor, done, MIN(PIECE_BYTES, bytes - done));
        job_note_progress(job);
    }
    return cause;
}

static int64_t total_bytes(const CheckpointFolder *folder) {
    int64_t total = 0;
    VEC_EACH (bytes, &folder->file_bytes)
        total += *bytes;
    return total;
}

// The room is held in files without a name. So a run learns of a full disk before its first step, and others
// cannot take the room meanwhile. `holder` is the folder's `room` or its `spare`.
static void reserve(Context *context, const CheckpointFolder *folder, Context **holder, Job *job) {
    context_renew(folder->context, holder);
    VEC_EACH (bytes, &folder->file_bytes) {
        int cause = allocate_file(file_open_scratch(*holder, folder->destination.folder), *bytes, job);
        if (!cause)
            continue;
        context_destroy(*holder);
        *holder = NULL;
        throw_error(context, "%s has no room for a checkpoint of %s%s: %s", folder->name,
                    short_bytes(context, total_bytes(folder)),
                    holder == &folder->spare ? " beside the one before it" : "", strerror(cause));
    }
}

// What the first save gives back.
static int64_t earlier_bytes(Context *context, const char *folder) {
    int64_t bytes = 0;
    ModelFiles files = model_files(context, folder);
    VEC_EACH (file, &files) {
        struct stat status;
        bytes += lstat(file->path, &status) == 0 && status.st_nlink == 1 ? status.st_size : 0;
    }
    return bytes;
}

static int64_t bytes_of(Context *context, const Evaluation *evaluation, const Ports *ports,
                        const json_t *metadata) {
    // Within the header, each quote of the metadata is escaped.
    int64_t bytes = SLACK_BYTES + 2 * (int64_t)strlen(json_text(context, metadata, JSON_COMPACT));
    VEC_EACH (port, ports)
        bytes += ENTRY_BYTES + (int64_t)strlen(port->name) +
                 port_elements(context, evaluation, port) * dtype_bytes(dtype_computed(port->declared));
    return bytes;
}

void checkpoint_folder_reserve(Context *context, CheckpointFolder *folder, const Evaluation *evaluation,
                               const json_t *run, bool saves_again, Job *job) {
    const Executable *executable = evaluation->executable;
    const Destination *destination = &folder->destination;
    Ids *bytes = &folder->file_bytes;
    bytes->count = 0;
    VEC_PUSH(folder->context, bytes,
             bytes_of(context, evaluation, &executable->parameters, json_object_get(run, "constants")));
    VEC_PUSH(folder->context, bytes, bytes_of(context, evaluation, &executable->moments, run));
    VEC_EACH (file, &destination->companions)
        VEC_PUSH(folder->context, bytes, (int64_t)file->bytes.length);
    reserve(context, folder, &folder->room, job);
    // The estimate of the headers is generous.
    int64_t least = total_bytes(folder) - total_bytes(folder) / SIMILAR_SHARE;
    if (saves_again && earlier_bytes(context, destination->folder) < least)
        reserve(context, folder, &folder->spare, job);
}

void checkpoint_folder_reserve_again(Context *context, CheckpointFolder *folder, Job *job) {
    if (folder->room)
        return;
    TRY (context)
        reserve(context, folder, &folder->room, job);
    else
        notify(context, "%s; the next save fails unless room is made", context_reason(context));
}
