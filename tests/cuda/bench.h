// Emits steps by hand, with no graph, and runs them on either device. Each buffer is its own allocation, so
// the simulator sees any overrun.
#pragma once

#include "codegen/lower.h"
#include "runtime/formulas.h"
#include "tests/cuda/rig.h"

Emitter *bench_start(Context *context, Target target);
// The next dim.
Size bench_dim(Emitter *emitter);
const Executable *bench_finish(Emitter *emitter);

// Buffers hold NaNs until they are written.
typedef struct {
    RigRank *rank;
    Evaluation evaluation;
    DevicePointer *buffers;
    int64_t most_blocks; // on CUDA; 0 gives each item one
} Launch;

Launch launch_start(RigRank *rank, const Executable *executable, const int64_t *dims);
// These three take or give the view's whole buffer.
void launch_put_integers(Launch *launch, View view, const int64_t *values);
void launch_put(Launch *launch, View view, const float *values);
const void *launch_fetch(Launch *launch, View view);
// These two take or give the view's own elements, in order. The rest of the buffer stays as it is.
void launch_put_view(Launch *launch, View view, const float *values);
const float *launch_fetch_view(Launch *launch, View view);
// For a size made of dims and their quotients.
int64_t launch_size(const Launch *launch, Size size);
int64_t launch_elements(const Launch *launch, View view);
void launch_steps(Launch *launch, int first, int end);
