// Launches the phases of sampling, and waits for one step of several that are queued.
#include "runtime/cuda/state.h"

bool draws_are_loaded(const CudaRank *rank) {
    return rank->gpu->draws != NULL;
}

void draws_open(CudaRank *rank) {
#define NAME_ROW(phase, function, item) [phase] = "sc_" #function,
    static const char *const NAMES[DRAW_PHASES] = {DRAW_PHASE_TABLE(NAME_ROW)};
    if (!draws_are_loaded(rank))
        return;
    Draws *draws = &rank->draws;
    draws->start_early = strategy_tunes(&rank->device->executable->strategy, TUNING_DEPENDENT_LAUNCH) &&
                         kernels_can_overlap(rank);
    for (DrawPhase phase = 0; phase < DRAW_PHASES; phase++) {
        CUDA_CALL(rank, cuModuleGetFunction, &draws->kernels[phase], rank->gpu->draws, NAMES[phase]);
        if (draws->start_early)
            kernel_allow_overlap(rank, draws->kernels[phase]);
    }
    for (int slot = 0; slot < DRAW_SLOTS; slot++)
        draws->marks[slot] = rank_create_event(rank, rank->context);
}

void draws_launch(CudaRank *rank, const DrawLaunch *launch) {
    if (!launch->items)
        return;
    CUlaunchAttribute early = EARLY_START;
    CUlaunchConfig config = {.gridDimX = (unsigned)launch->items,
                             .gridDimY = 1,
                             .gridDimZ = 1,
                             .blockDimX = DRAW_GPU_LANES,
                             .blockDimY = 1,
                             .blockDimZ = 1,
                             .hStream = rank->stream,
                             .attrs = &early,
                             .numAttrs = rank->draws.start_early && rank->follows_kernel};
    if (launch->items > INT32_MAX)
        rank_fail(rank, "sampling", "the batch has more logits than a launch can take");
    transit_note_commands(rank);
    CUDA_CALL(rank, cuLaunchKernelEx, &config, rank->draws.kernels[launch->phase],
              (void *[]){(void *)&launch->draw}, NULL);
    rank->follows_kernel = true;
}

void draws_mark(CudaRank *rank, int slot) {
    CUDA_CALL(rank, cuEventRecord, rank->draws.marks[slot], rank->stream);
}

void draws_await_mark(CudaRank *rank, int slot) {
    rank->draws.awaited = rank->draws.marks[slot];
    if (communicators_are_open(rank))
        communicators_wait(rank, UNTIL_MARK);
    else
        CUDA_CALL(rank, cuEventSynchronize, rank->draws.awaited);
    rank->left_commands = false;
    rank->runs_ahead = true;
}
