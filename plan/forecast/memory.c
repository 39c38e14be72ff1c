// Divides the runtime's own memory plan into kinds.
#include "plan/forecast/forecast.h"

#include "runtime/device.h"

#include <sys/param.h>

// A weight's 16-bit copy, which has no port, is also written at other times.
static bool is_updated(const Executable *executable, const Address *address) {
    if (!address->written || executable->buffers.items[address->buffer].arena != ARENA_PARAMETERS)
        return false;
    const Ports *lists[] = {&executable->parameters, &executable->moments};
    for (int i = 0; i < COUNT_OF(lists); i++)
        VEC_EACH (port, lists[i])
            if (holding_buffer(executable, port->buffer) == address->buffer)
                return true;
    return false;
}

int update_start(const Executable *executable) {
    for (int i = 0; i < executable->steps.count; i++)
        VEC_EACH (address, &executable->steps.items[i].addresses)
            if (is_updated(executable, address))
                return i;
    return executable->steps.count;
}

// They are all alive at one time, so together they fit in the work arena.
static bool *find_gradients(Context *context, const Executable *executable) {
    bool *is_gradient = NEW_ARRAY(context, bool, executable->buffers.count);
    int start = update_start(executable);
    for (int i = start; i < executable->steps.count; i++) {
        VEC_EACH (address, &executable->steps.items[i].addresses) {
            const Buffer *buffer = &executable->buffers.items[address->buffer];
            is_gradient[address->buffer] |= buffer->first_step >= 0 && buffer->first_step < start;
        }
    }
    VEC_EACH (output, &executable->outputs)
        if (executable->recipe.gradient != GRADIENT_NONE && starts_with(output->name, GRADIENT_PREFIX))
            is_gradient[holding_buffer(executable, output->buffer)] = true;
    return is_gradient;
}

static int64_t held_bytes(const MemoryPlan *plan, int buffer) {
    return roundup(plan->bytes[buffer], BUFFER_ALIGNMENT);
}

// Under ZeRO's stage 1 these are larger than what they are scattered into.
static bool is_running_total(const Executable *executable, const Buffer *buffer) {
    const Segment *last = &executable->segments.items[executable->segments.count - 1];
    return executable->recipe.accumulates && buffer->first_step >= 0 &&
           buffer->first_step < last->first_step && buffer->last_step >= last->first_step;
}

void forecast_memory(Context *context, const Evaluation *evaluation, RankForecast *forecast) {
    const Executable *executable = evaluation->executable;
    Context *work = context_child(context);
    MemoryPlan plan = plan_memory(work, evaluation, true);
    int64_t *memory = forecast->memory;
    VEC_EACH (moment, &executable->moments)
        memory[MEMORY_OPTIMIZER] += held_bytes(&plan, moment->buffer);
    const bool *is_gradient = find_gradients(work, executable);
    int64_t gradients = 0, running_totals = 0;
    for (int i = 0; i < executable->buffers.count; i++) {
        if (is_gradient[i] && executable->buffers.items[i].arena == ARENA_WORK)
            gradients += held_bytes(&plan, i);
        if (is_running_total(executable, &executable->buffers.items[i]))
            running_totals += held_bytes(&plan, i);
    }
    memory[MEMORY_GRADIENTS] = MAX(gradients, running_totals);
    memory[MEMORY_PARAMETERS] = plan.arena_bytes[ARENA_PARAMETERS] - memory[MEMORY_OPTIMIZER];
    memory[MEMORY_ACTIVATIONS] = plan.arena_bytes[ARENA_WORK] - memory[MEMORY_GRADIENTS];
    memory[MEMORY_CACHE] = plan.arena_bytes[ARENA_CACHE];
    forecast->peak_bytes = plan.total_bytes;
    context_destroy(work);
}

MemoryInUse *forecast_memory_in_use(Context *context, const Evaluation *evaluation,
                                    const RankForecast *forecast) {
    const Executable *executable = evaluation->executable;
    int steps = executable->steps.count;
    MemoryPlan plan = plan_memory(context, evaluation, true);
    const bool *is_gradient = find_gradients(context, executable);
    MemoryInUse *in_use = NEW_ARRAY(context, MemoryInUse, steps + 2);
    memcpy(in_use[0], forecast->memory, sizeof *in_use);
    in_use[0][MEMORY_GRADIENTS] = in_use[0][MEMORY_ACTIVATIONS] = 0;
    for (int i = 0; i < executable->buffers.count; i++) {
        const Buffer *buffer = &executable->buffers.items[i];
        if (buffer->arena != ARENA_WORK || buffer->inside)
            continue;
        MemoryKind kind =
            is_gradient[i] || is_running_total(executable, buffer) ? MEMORY_GRADIENTS : MEMORY_ACTIVATIONS;
        in_use[MAX(buffer->first_step, 0)][kind] += held_bytes(&plan, i);
        in_use[buffer->last_step + 1][kind] -= held_bytes(&plan, i);
    }
    for (int step = 1; step <= steps; step++)
        for (MemoryKind kind = 0; kind < MEMORY_KINDS; kind++)
            in_use[step][kind] += in_use[step - 1][kind];
    return in_use;
}
