// Holds room for checkpoints in files without a name. So a run learns of a full disk before its first step,
// and others cannot take the room meanwhile.
#include "runtime/train/checkpoint.h"

#include "support/trap.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/stat.h>

// Where the file system cannot allocate, the C library writes instead, so the job hears of each piece.
enum { PIECE_BYTES = 256 << 20, ENTRY_BYTES = 160, SLACK_BYTES = 4096, SIMILAR_SHARE = 64 };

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

// `holder` is the folder's `room` or its `spare`.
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
