// Times the commands of one rank, on that rank's thread.
#ifndef SHARDC_RUNTIME_TRACE_RECORDER_H
#define SHARDC_RUNTIME_TRACE_RECORDER_H

#include "runtime/device.h"
#include "runtime/formulas.h"

typedef struct Recorder Recorder;

typedef struct {
    double flops; // of products
    double bytes; // what is both read and written counts twice
} TracedWork;

typedef struct {
    TracedWork fixed;
    double cache_bytes; // what attention would read of a full cache
} CommandWork;

CommandWork command_work(const Evaluation *evaluation, const Command *command);

// `context` is the rank's.
void recorder_attach(Recorder *recorder, Context *context, const DeviceKind *kind, DeviceRank *device);
void recorder_begin(Recorder *recorder, Routine routine);
void recorder_execute(Recorder *recorder, const Command *command, CommandWork work);
// Once the device has finished. A routine that fails before this leaves no event.
void recorder_end(Recorder *recorder);

#endif
