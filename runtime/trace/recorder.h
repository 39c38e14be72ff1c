// Times the commands of one rank, on that rank's thread.
#ifndef SHARDC_RUNTIME_TRACE_RECORDER_H
#define SHARDC_RUNTIME_TRACE_RECORDER_H

#include "runtime/device.h"
#include "runtime/forecast/forecast.h"

typedef struct Recorder Recorder;

// `context` is the rank's.
void recorder_attach(Recorder *recorder, Context *context, const DeviceKind *kind, DeviceRank *device);
void recorder_begin(Recorder *recorder, Routine routine);
void recorder_execute(Recorder *recorder, const Command *command, StepWork work);
// Once the device has finished. A routine that fails before this leaves nothing.
void recorder_end(Recorder *recorder);

#endif
