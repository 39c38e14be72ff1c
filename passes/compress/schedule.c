// Quantising after each update, as phases of the forward pass that follows. DeepSpeed counts its calls of the
// quantiser from 1. Bits fall at the calls p, 2p, 4p, ..., and any layer's fall restarts the mixing of all.
#include "passes/compress/compress.h"

#include <stdlib.h>
#include <sys/param.h>

// No run gets this far.
#define LAST_CALL (INT64_C(1) << 60)

enum { MOST_SUBTRACTIONS = 1 << 24 };

typedef struct {
    int64_t call;
    int first_layer; // whose bits fall then
} BitReduction;

typedef VEC(BitReduction) BitReductions;

// The updates so far, when a forward pass sees what that call made. With no offset, the first call precedes
// the first update.
static int64_t time_of(const TechniqueConfig *config, int64_t call) {
    return config->offset > 0 ? config->offset + call : call - 1;
}

static Ids falls_of(Context *context, const TechniqueGroup *group) {
    Ids calls = {0};
    for (int64_t call = 0, period = group->period;
         calls.count < group->start_bits - group->target_bits && period < LAST_CALL; period *= 2) {
        call = MAX(call + 1, period);
        VEC_PUSH(context, &calls, call);
    }
    return calls;
}

static int compare_falls(const void *left, const void *right) {
    const BitReduction *a = left, *b = right;
    return a->call != b->call ? (a->call > b->call) - (a->call < b->call) : a->first_layer - b->first_layer;
}

static BitReductions all_falls(Context *context, const ScheduledQuantizer *layers, int count) {
    BitReductions falls = {0};
    for (int i = 0; i < count; i++) {
        Ids calls = falls_of(context, layers[i].group);
        VEC_EACH (call, &calls)
            VEC_PUSH(context, &falls, (BitReduction){*call, i});
    }
    if (falls.count > 0)
        qsort(falls.items, (size_t)falls.count, sizeof(BitReduction), compare_falls);
    int kept = 0;
    VEC_EACH (fall, &falls)
        if (kept == 0 || falls.items[kept - 1].call != fall->call)
            falls.items[kept++] = *fall;
    falls.count = kept;
    return falls;
}

// The share is lowered for as long as it is positive, which the rounding of each subtraction decides.
static int64_t mixed_updates(double change_ratio) {
    if (change_ratio * MOST_SUBTRACTIONS < 1)
        return change_ratio * (double)LAST_CALL < 1 ? LAST_CALL : (int64_t)(1 / change_ratio);
    int64_t updates = 0;
    double share = 1;
    for (; share > 0; updates++)
        share -= change_ratio;
    return updates;
}

static void add_phases(Context *context, const TechniqueConfig *config, const ScheduledQuantizer *layer,
                       int place, const BitReductions *falls) {
    Quantizer *quantizer = layer->quantizer;
    Ids own = falls_of(context, layer->group);
    QuantizerPhase phase = {time_of(config, 1), (int)layer->group->start_bits, time_of(config, 0)};
    quantizer->phases.count = 0;
    VEC_PUSH(context, &quantizer->phases, phase);
    int next = 0;
    VEC_EACH (fall, falls) {
        bool is_own = next < own.count && own.items[next] == fall->call;
        if (!is_own && !config->mixes)
            continue;
        next += is_own;
        int64_t time = time_of(config, fall->call);
        // A call takes the layers in order, so the earlier ones learn of a restart only in the next.
        phase = (QuantizerPhase){time + (place < fall->first_layer), phase.bits - is_own, time};
        quantizer->phases.count -= quantizer->phases.items[quantizer->phases.count - 1].start == phase.start;
        VEC_PUSH(context, &quantizer->phases, phase);
    }
}

void schedule_bit_reductions(Context *context, const TechniqueConfig *config,
                             const ScheduledQuantizer *layers, int count) {
    BitReductions falls = all_falls(context, layers, count);
    int64_t updates = config->mixes ? mixed_updates(config->change_ratio) : 0;
    for (int i = 0; i < count; i++) {
        Quantizer *quantizer = layers[i].quantizer;
        add_phases(context, config, &layers[i], i, &falls);
        quantizer->stochastic = config->stochastic;
        quantizer->mixed_updates = updates;
        quantizer->change_ratio = config->change_ratio;
    }
}
