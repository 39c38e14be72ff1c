#include "tests/cuda/bench.h"

#include <sys/param.h>

Emitter *bench_start(Context *context, Target target) {
    static const Op no_op = {.layer = ""};
    Executable *executable = NEW(context, Executable);
    executable->target = target;
    for (int axis = 0; axis < MESH_AXES; axis++)
        executable->mesh.degrees[axis] = 1;
    Emitter *emitter = NEW(context, Emitter);
    *emitter = emitter_create(context, size_table_create(context), executable);
    emitter->op = &no_op;
    return emitter;
}

Size bench_dim(Emitter *emitter) {
    int index = emitter->executable->dims.count;
    const char *name = format_string(emitter->context, "dim%d", index);
    VEC_PUSH(emitter->context, &emitter->executable->dims, (Dim){.name = name});
    return size_dim(emitter->sizes, index, name);
}

const Executable *bench_finish(Emitter *emitter) {
    emitter->executable->source = emitted_source(emitter);
    return emitter->executable;
}

Launch launch_start(RigRank *rank, const Executable *executable, const int64_t *dims) {
    return (Launch){.rank = rank,
                    .evaluation = evaluate_formulas(rank->context, executable, dims, 0),
                    .buffers = NEW_ARRAY(rank->context, DevicePointer, executable->buffers.count)};
}

static int64_t value_of(const Launch *launch, FormulaId formula) {
    return formula_value(launch->rank->context, &launch->evaluation, formula);
}

static int64_t buffer_bytes(const Launch *launch, int buffer) {
    return value_of(launch, launch->evaluation.executable->buffers.items[buffer].bytes);
}

static DevicePointer buffer_address(Launch *launch, int buffer) {
    if (!launch->buffers[buffer])
        launch->buffers[buffer] = rig_blank(launch->rank, buffer_bytes(launch, buffer), 0);
    return launch->buffers[buffer];
}

void launch_put_integers(Launch *launch, View view, const int64_t *values) {
    launch->buffers[view.buffer] = rig_put(launch->rank, values, buffer_bytes(launch, view.buffer), 0);
}

void launch_put(Launch *launch, View view, const float *values) {
    int64_t count = buffer_bytes(launch, view.buffer) / dtype_bytes(view.dtype);
    launch->buffers[view.buffer] = rig_put_floats(launch->rank, view.dtype, values, count, 0);
}

const void *launch_fetch(Launch *launch, View view) {
    return rig_fetch(launch->rank, buffer_address(launch, view.buffer), buffer_bytes(launch, view.buffer));
}

int64_t launch_size(const Launch *launch, Size size) {
    int64_t sum = 0;
    for (const Term *term = size->terms; term < size->terms + size->term_count; term++) {
        int64_t product = term->coefficient;
        for (const Atom *const *atom = term->atoms; *atom; atom++)
            product *= (*atom)->kind == ATOM_DIM ? launch->evaluation.dims[(*atom)->number]
                                                 : launch_size(launch, (*atom)->left) / (*atom)->number;
        sum += product;
    }
    return sum / size->denominator;
}

int64_t launch_elements(const Launch *launch, View view) {
    return launch_size(launch, shape_elements(view.offset->table, &view.shape));
}

// Where each element lies in the buffer.
static const int64_t *places_of(const Launch *launch, View view) {
    int64_t count = launch_elements(launch, view), inner = 1, offset = launch_size(launch, view.offset);
    int64_t *places = NEW_ARRAY(launch->rank->context, int64_t, count);
    for (int axis = view.shape.rank - 1; axis >= 0; axis--) {
        int64_t size = launch_size(launch, view.shape.sizes[axis]),
                stride = launch_size(launch, view.strides[axis]);
        for (int64_t i = 0; i < count; i++)
            places[i] += i / inner % size * stride + (axis == 0 ? offset : 0);
        inner *= size;
    }
    return places;
}

void launch_put_view(Launch *launch, View view, const float *values) {
    int64_t bytes = buffer_bytes(launch, view.buffer), count = launch_elements(launch, view);
    const int64_t *places = places_of(launch, view);
    void *stored = rig_fetch(launch->rank, buffer_address(launch, view.buffer), bytes);
    for (int64_t i = 0; i < count; i++)
        store_float(view.dtype, stored, places[i], values[i]);
    launch->rank->kind->upload(launch->rank->device, launch->buffers[view.buffer], stored, bytes);
}

const float *launch_fetch_view(Launch *launch, View view) {
    int64_t count = launch_elements(launch, view);
    const int64_t *places = places_of(launch, view);
    const void *stored = launch_fetch(launch, view);
    float *values = NEW_ARRAY(launch->rank->context, float, count);
    for (int64_t i = 0; i < count; i++)
        values[i] = stored_float(view.dtype, stored, places[i]);
    return values;
}

void launch_steps(Launch *launch, int first, int end) {
    const Executable *executable = launch->evaluation.executable;
    Context *context = launch->rank->context;
    for (const Step *step = executable->steps.items + first; step < executable->steps.items + end; step++) {
        DevicePointer *addresses = NEW_ARRAY(context, DevicePointer, step->addresses.count);
        int64_t *sizes = step_sizes(context, &launch->evaluation, step);
        if (!sizes)
            continue;
        for (int i = 0; i < step->addresses.count; i++)
            addresses[i] = buffer_address(launch, step->addresses.items[i].buffer) +
                           value_of(launch, step->addresses.items[i].offset);
        if (executable->target == TARGET_CUDA && launch->most_blocks)
            sizes[KERNEL_ITEMS] = MIN(sizes[KERNEL_ITEMS], launch->most_blocks);
        rig_step(launch->rank, *step, addresses, step->addresses.count, sizes, step->sizes.count);
    }
}
