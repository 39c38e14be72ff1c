// --fetch for a program that is already compiled: drops the steps that no wanted output needs.
#include "codegen/program_file.h"

#include "support/names.h"

static bool touches(const Step *step, const bool *buffers, bool written) {
    VEC_EACH (address, &step->addresses)
        if (address->written == written && buffers[address->buffer])
            return true;
    return false;
}

static void mark(const Step *step, bool *buffers, bool written) {
    VEC_EACH (address, &step->addresses)
        buffers[address->buffer] |= address->written == written;
}

static void mark_sources(const Executable *executable, bool *needed) {
    for (int i = executable->steps.count - 1; i >= 0; i--)
        if (touches(&executable->steps.items[i], needed, true))
            mark(&executable->steps.items[i], needed, false);
}

// Ids are still checked, unless they come from an input or parameter that is no longer needed.
static void keep_guards(Context *context, Executable *executable, bool *needed) {
    bool *absent = NEW_ARRAY(context, bool, executable->buffers.count);
    for (int i = 0; i < executable->buffers.count; i++)
        absent[i] = executable->buffers.items[i].first_step < 0 && !needed[i];
    VEC_EACH (step, &executable->steps)
        if (touches(step, absent, false))
            mark(step, absent, true);
    int kept = 0;
    VEC_EACH (guard, &executable->guards) {
        if (!absent[guard->computed.buffer]) {
            needed[guard->computed.buffer] = true;
            executable->guards.items[kept++] = *guard;
        }
    }
    executable->guards.count = kept;
}

static void drop_steps(Context *context, Executable *executable, bool *needed) {
    int count = executable->steps.count, kept = 0;
    int *renumbered = NEW_ARRAY(context, int, count + 1);
    bool *also_written = NEW_ARRAY(context, bool, executable->buffers.count);
    for (int i = 0; i < count; i++) {
        renumbered[i] = kept;
        if (touches(&executable->steps.items[i], needed, true)) {
            mark(&executable->steps.items[i], also_written, true);
            executable->steps.items[kept++] = executable->steps.items[i];
        }
    }
    executable->stages.items[0].end_step = renumbered[count] = executable->steps.count = kept;
    for (int i = 0; i < executable->buffers.count; i++) {
        Buffer *buffer = &executable->buffers.items[i];
        buffer->dropped = !needed[i] && !also_written[i];
        buffer->first_step = buffer->first_step < 0 ? -1 : renumbered[buffer->first_step];
        buffer->last_step = buffer->last_step < 0 ? -1 : renumbered[buffer->last_step];
    }
}

static void drop_ports(const Executable *executable, Ports *ports) {
    VEC_EACH (port, ports)
        if (port->buffer != NO_BUFFER && executable->buffers.items[port->buffer].dropped)
            port->buffer = NO_BUFFER;
}

void program_select_outputs(Context *context, Executable *executable, const Names *wanted) {
    Names present = {0};
    VEC_EACH (output, &executable->outputs)
        VEC_PUSH(context, &present, output->name);
    names_require(context, "output", wanted, &present);
    bool *needed = NEW_ARRAY(context, bool, executable->buffers.count);
    int kept = 0;
    VEC_EACH (output, &executable->outputs) {
        if (names_contain(wanted, output->name)) {
            needed[output->buffer] = true;
            executable->outputs.items[kept++] = *output;
        }
    }
    executable->outputs.count = kept;
    mark_sources(executable, needed);
    keep_guards(context, executable, needed);
    mark_sources(executable, needed);
    drop_steps(context, executable, needed);
    drop_ports(executable, &executable->inputs);
    drop_ports(executable, &executable->parameters);
}
