// What the executor needs from a kind of device.
#ifndef SHARDC_RUNTIME_DEVICE_H
#define SHARDC_RUNTIME_DEVICE_H

#include "codegen/executable.h"
#include "runtime/comm/job.h"
#include "runtime/comm/team.h"

enum { BUFFER_ALIGNMENT = 256 };

typedef uint64_t DevicePointer;

// A step with its addresses and sizes worked out for one rank.
typedef struct {
    const Step *step;
    const DevicePointer *addresses;
    const int64_t *sizes;
    void *prepared; // the device's own
} Command;

typedef struct {
    const Executable *executable;
    int ranks;   // of this process
    int threads; // for those together
    Job *job;    // or NULL; in a job, the one rank here has the process's rank in the mesh
} DeviceSetup;

enum { STREAM_COMPUTE, STREAM_COLLECTIVES, STREAMS };

// When a command ran, in seconds since its routine began.
typedef struct {
    double start, end;
    int stream;
} Timing;

// Each kind of device casts these to its own types.
typedef struct Device Device;
typedef struct DeviceRank DeviceRank;
typedef struct Recording Recording;

// Functions that take a DeviceRank run on that rank's thread, on all ranks in the same order, and throw
// to its Member's context. An `owner` is a child of that context, and releases what the call acquired.
typedef struct {
    // Loads the libraries and the kernels, compiling them unless the executable's binary fits.
    // The context outlives the team.
    Device *(*open)(Context *context, const DeviceSetup *setup);
    // One line for the user, such as "cpu: 2 ranks on 2 threads".
    const char *(*describe)(Context *context, const Device *device);
    DeviceRank *(*open_rank)(Device *device, Member *member);
    // Throws, with the bytes needed and available, unless each rank here can allocate this much more.
    // The caller sees to it that no rank frees or allocates meanwhile.
    void (*require_room)(DeviceRank *rank, const int64_t *bytes_by_rank);
    // Aligned to BUFFER_ALIGNMENT, and not cleared. `bytes` may be 0.
    DevicePointer (*allocate)(DeviceRank *rank, Context *owner, int64_t bytes);
    // Both come after the commands so far, and are done with the host's memory when they return.
    void (*upload)(DeviceRank *rank, DevicePointer destination, const void *source, int64_t bytes);
    void (*download)(DeviceRank *rank, void *destination, DevicePointer source, int64_t bytes);
    // Called once for each command, so that executing allocates nothing.
    void (*prepare)(DeviceRank *rank, Context *owner, Command *command);
    // Any size may be 0. A matmul with k = 0 writes zeros. The source and destination of a collective
    // do not overlap, and once it has run its source may be overwritten. Collectives run one at a time, in
    // order. One with `needed_by` follows the commands so far, but later ones need not follow it.
    void (*execute)(DeviceRank *rank, const Command *command);
    // Makes later commands follow such a collective. A device that never runs ahead has none.
    void (*join)(DeviceRank *rank, const Command *collective);
    // Waits for the commands so far.
    void (*finish)(DeviceRank *rank);
    // Optional. The commands up to the next `finish` are those of this routine.
    void (*begin)(DeviceRank *rank, Routine routine, bool timed);
    // After a timed routine, for its command of that ordinal. A device that never runs ahead has none.
    Timing (*timing)(DeviceRank *rank, int ordinal);
    // Optional. Makes commands that have run before quicker to run again, without running them; or gives
    // NULL.
    Recording *(*record)(DeviceRank *rank, Context *owner, const Command *const *commands, int count);
    void (*replay)(DeviceRank *rank, const Recording *recording);
} DeviceKind;

#endif
