// Takes a folder for checkpoints, and holds room for them there in files without a name. So a run learns of a
// full disk before its first step, and others cannot take the room meanwhile.
#include "runtime/train/checkpoint.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/param.h>
#include <sys/resource.h>

// Where the file system cannot allocate, the C library writes instead, so the job hears of each piece.
enum { PIECE_BYTES = 256 << 20, ENTRY_BYTES = 160, SLACK_BYTES = 4096 };

typedef struct {
    CheckpointFolder *folder;
    Context **holder;
    Job *job;
} Reservation;

CheckpointFolder *checkpoint_folder_open(Context *context, const Destination *destination, bool is_resumed) {
    CheckpointFolder *folder = NEW(context, CheckpointFolder);
    *folder = (CheckpointFolder){context, context_child(context), .destination = *destination};
    destination_claim(folder->lock, destination->folder);
    destination_require_plain(context, destination);
    Names earlier = is_resumed ? (Names){0} : destination_earlier(context, destination);
    // One checkpoint replaces another by a single rename, if all else stays.
    VEC_EACH (name, &earlier)
        if (strcmp(*name, MODEL_WEIGHTS) != 0 && !is_state_file_name(*name))
            folder->earlier = earlier;
    return folder;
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

static void reserve(Context *context, void *argument) {
    const Reservation *reservation = argument;
    const CheckpointFolder *folder = reservation->folder;
    const int64_t *bytes = folder->file_bytes;
    Context *holder = context_renew(folder->context, reservation->holder);
    for (int i = 0; i < COUNT_OF(folder->file_bytes); i++) {
        int cause =
            allocate_file(file_open_scratch(holder, folder->destination.folder), bytes[i], reservation->job);
        if (!cause)
            continue;
        context_destroy(holder);
        *reservation->holder = NULL;
        throw_error(context, "%s has no room for a checkpoint of %s%s: %s", folder->destination.folder,
                    short_bytes(context, bytes[0] + bytes[1] + bytes[2]),
                    reservation->holder == &folder->spare ? " beside the one before it" : "",
                    strerror(cause));
    }
}

static int64_t bytes_of(Context *context, const Evaluation *evaluation, const Ports *ports,
                        const json_t *metadata) {
    // Within the header, each quote of the metadata is escaped.
    int64_t bytes = SLACK_BYTES + 2 * (int64_t)strlen(json_text(context, metadata, JSON_COMPACT));
    VEC_EACH (port, ports) {
        Extents extents = port_extents(context, evaluation, port);
        bytes += ENTRY_BYTES + (int64_t)strlen(port->name) +
                 extents_elements(&extents) * dtype_bytes(dtype_computed(port->declared));
    }
    return bytes;
}

void checkpoint_folder_reserve(Context *context, CheckpointFolder *folder, const Evaluation *evaluation,
                               const json_t *run, bool saves_again, Job *job) {
    const Executable *executable = evaluation->executable;
    const Destination *destination = &folder->destination;
    int64_t companions = 0;
    VEC_EACH (file, &destination->companions)
        companions += (int64_t)file->bytes.length + SLACK_BYTES;
    folder->file_bytes[0] =
        bytes_of(context, evaluation, &executable->parameters, json_object_get(run, "constants"));
    folder->file_bytes[1] = bytes_of(context, evaluation, &executable->moments, run);
    folder->file_bytes[2] = companions;
    reserve(context, &(Reservation){folder, &folder->room, job});
    // An earlier checkpoint gives its room back at the first save.
    if (saves_again && !checkpoint_glance(context, destination->folder).settings)
        reserve(context, &(Reservation){folder, &folder->spare, job});
}

void checkpoint_folder_reserve_again(Context *context, CheckpointFolder *folder, Job *job) {
    if (!folder->room &&
        context_try(context, reserve, &(Reservation){folder, &folder->room, job}) != STATUS_OK)
        notify(context, "%s; the next save fails unless room is made", context_reason(context));
}
