// Walks the graph once, and describes its interface to the runtime.
#include "codegen/generate.h"

#include "codegen/fuse.h"
#include "codegen/lower_ops.h"

typedef struct {
    const Model *model;
    Emitter *emitter;
    Fuser fuser;
    int *input_of; // by value id
} Generator;

static Port describe_port(const Generator *generator, const char *name, DType declared, Shape shape,
                          const Placement *placement) {
    Emitter *emitter = generator->emitter;
    Port port = {
        .name = name, .declared = declared, .buffer = NO_BUFFER, .rank = shape.rank, .split_axis = NO_AXIS};
    if (placement->kind == PLACEMENT_SPLIT) {
        port.split_axis = placement->axis;
        shape.sizes[placement->axis] = cut_length(&placement->cut);
        const Piece *pieces = cut_pieces(generator->model, MESH_TP, &placement->cut);
        for (int i = 0; i < placement->cut.count; i++) {
            FormulaId start = emit_formula(emitter, pieces[i].start);
            VEC_PUSH(emitter->context, &port.ranges,
                     (PortRange){start, emit_formula(emitter, pieces[i].length)});
        }
    }
    for (int axis = 0; axis < shape.rank; axis++)
        port.sizes[axis] = emit_formula(emitter, shape.sizes[axis]);
    port.shape = shape_text(emitter->context, &shape);
    return port;
}

static void add_stored(Generator *generator, const Op *op) {
    Emitter *emitter = generator->emitter;
    Executable *executable = emitter->executable;
    const Declaration *declaration = op->attributes.declaration;
    const Value *value = op_result(op);
    Port port = describe_port(generator, declaration->name, declaration->declared, value->shape,
                              &value->placement[MESH_TP]);
    port.initializer = declaration->initializer;
    port.aliases = declaration->aliases;
    if (generator->fuser.values[value->id].uses_left > 0) {
        View view = emit_buffer(emitter, value->dtype, value->shape);
        fuser_define(&generator->fuser, value, view);
        port.buffer = view.buffer;
        executable->buffers.items[view.buffer].persistent = op->type == &op_parameter;
        executable->buffers.items[view.buffer].first_step = -1;
    }
    generator->input_of[value->id] = executable->inputs.count;
    Ports *ports = op->type == &op_input ? &executable->inputs : &executable->parameters;
    VEC_PUSH(emitter->context, ports, port);
}

static void add_unfused(Generator *generator, const Op *op) {
    Context *context = context_child(generator->emitter->context);
    View *operands = NEW_ARRAY(context, View, op->operands.count),
         *results = NEW_ARRAY(context, View, op->results.count);
    for (int i = 0; i < op->operands.count; i++)
        operands[i] = fuser_view(&generator->fuser, op_operand(op, i));
    lower_op(generator->emitter, generator->model, op, operands, results);
    for (int i = 0; i < op->results.count; i++)
        fuser_define(&generator->fuser, op->results.items[i], results[i]);
    context_destroy(context);
}

static Port output_port(Generator *generator, const Output *output) {
    Emitter *emitter = generator->emitter;
    const Value *value = output->value;
    emitter->op = value->producer;
    View view = fuser_view(&generator->fuser, value);
    if (!view_is_dense(&view) || !size_is(view.offset, 0)) {
        View copy = emit_buffer(emitter, view.dtype, view.shape);
        emit_copy(emitter, copy, view);
        view = copy;
    }
    Port port =
        describe_port(generator, output->name, value->dtype, value->shape, &output->placement[MESH_TP]);
    port.buffer = view.buffer;
    return port;
}

static void add_guard(Generator *generator, const Output *output) {
    Emitter *emitter = generator->emitter;
    const IdRange *range = output->guard;
    Guard guard = {
        .input = output->value->producer->type == &op_input ? generator->input_of[output->value->id] : -1,
        .computed = output_port(generator, output),
        .count = emit_formula(emitter, range->count),
        .has_ignored = range->has_ignored,
        .ignored = range->ignored,
        .user = range->user,
        .site = site_text(emitter->context, output->site),
    };
    VEC_PUSH(emitter->context, &emitter->executable->guards, guard);
}

static void add_outputs(Generator *generator, const Graph *graph) {
    Executable *executable = generator->emitter->executable;
    VEC_EACH (output, &graph->outputs) {
        if (output->guard)
            add_guard(generator, output);
        else
            VEC_PUSH(graph->context, &executable->outputs, output_port(generator, output));
    }
    VEC_EACH (port, &executable->outputs)
        executable->buffers.items[port->buffer].last_step = executable->steps.count;
    VEC_EACH (guard, &executable->guards)
        if (guard->input < 0)
            executable->buffers.items[guard->computed.buffer].last_step = executable->steps.count;
}

static void describe_model(Emitter *emitter, const Model *model) {
    Context *context = emitter->context;
    Executable *executable = emitter->executable;
    memcpy(executable->mesh, model->mesh, sizeof model->mesh);
    VEC_EACH (dim, &model->dims)
        VEC_PUSH(context, &executable->dims, *dim);
    VEC_EACH (constant, &model->constants)
        VEC_PUSH(context, &executable->constants, *constant);
    VEC_EACH (layer, &model->layers)
        VEC_PUSH(context, &executable->layers,
                 (ListedLayer){(*layer)->path, style_name((*layer)->style.kind)});
    Map seen = {.context = context};
    VEC_EACH (requirement, &model->requirements) {
        Size size = requirement->size;
        void **first =
            map_slot(&seen, (intptr_t[]){(intptr_t)size, requirement->positive}, 2 * sizeof(intptr_t));
        if (*first)
            continue;
        *first = requirement;
        VEC_PUSH(context, &executable->conditions,
                 (Condition){emit_numerator(emitter, size), size->denominator, requirement->positive,
                             size_text(size),
                             requirement->site ? site_text(context, requirement->site) : ""});
    }
}

Executable *generate_executable(const Graph *graph, Target target) {
    Context *context = graph->context;
    Emitter emitter = {
        .context = context,
        .sizes = graph->model->sizes,
        .dialect = target == TARGET_CUDA ? &CUDA_DIALECT : &C_DIALECT,
        .executable = NEW(context, Executable),
        .formulas_by_size = {.context = context},
        .kernels_by_text = {.context = context},
        .kernel_source = {.context = context},
    };
    emitter.executable->target = target;
    emitter.executable->controls = emitter.executable->random = NO_BUFFER;
    describe_model(&emitter, graph->model);
    Generator generator = {graph->model, &emitter, fuser_create(&emitter, graph),
                           NEW_ARRAY(context, int, graph->value_count)};
    VEC_EACH (entry, &graph->ops) {
        const Op *op = emitter.op = *entry;
        emitter.sizes->site = op->site;
        if (op->type->class == CLASS_STORED)
            add_stored(&generator, op);
        else if (is_fusible(op))
            fuser_add(&generator.fuser, op);
        else if (op->type->class != CLASS_GENERATED)
            add_unfused(&generator, op);
        fuser_finish_op(&generator.fuser, op);
    }
    add_outputs(&generator, graph);
    VEC_PUSH(context, &emitter.executable->stages, (Stage){.end_step = emitter.executable->steps.count});
    emitter.uses[LIBRARY_COLLECTIVES] = graph->model->mesh[MESH_TP] > 1;
    emitter.executable->source = emitted_source(&emitter);
    return emitter.executable;
}
