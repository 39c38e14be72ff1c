// Walks each section once.
#include "codegen/generate.h"

#include "codegen/cuda/merge_launches.h"
#include "codegen/cuda/print_merged.h"
#include "codegen/fuse.h"
#include "codegen/interface.h"
#include "codegen/lower_ops.h"
#include "codegen/lower_packed.h"
#include "codegen/overlap.h"
#include "program/verify.h"

// What the sections share of an input, a parameter or a state.
typedef struct {
    Ports *ports; // or NULL
    int port;
    bool has_buffer;
    View view;
} Stored;

typedef struct {
    const Model *model;
    Emitter *emitter;
    Fuser fuser;
    Map stored;   // by declaration
    int start;    // the section's first step
    Ints lasting; // buffers that live to the end
    Ints totals;  // buffers that carry a sum over micro-batches
    VEC(const Op *) waiting;
} Generator;

static Ports *ports_for(Executable *executable, const Op *op) {
    if (op->type == &op_state)
        return op->attributes.stored.state == STATE_MOMENT ? &executable->moments : NULL;
    return op->type == &op_input ? &executable->inputs : &executable->parameters;
}

static Stored *find_stored(Generator *generator, const Op *op) {
    Emitter *emitter = generator->emitter;
    const Declaration *declaration = op->attributes.declaration;
    void **slot = map_slot(&generator->stored, &declaration, sizeof declaration);
    if (*slot)
        return *slot;
    Stored *stored = *slot = NEW(emitter->context, Stored);
    stored->ports = ports_for(emitter->executable, op);
    if (stored->ports) {
        Port port = describe_port(emitter, generator->model, declaration->name, declaration->declared,
                                  op_result(op)->shape, op_result(op)->placement);
        port.stored = op_result(op)->stored;
        port.initializer = declaration->initializer;
        port.aliases = declaration->aliases;
        port.optional = declaration->optional;
        port.teacher = declaration->teacher;
        port.bits = declaration->packing ? declaration->packing->bits : 0;
        stored->port = stored->ports->count;
        VEC_PUSH(emitter->context, stored->ports, port);
    }
    return stored;
}

static Arena arena_for(const Op *op) {
    if (op->type != &op_state)
        return op->type == &op_parameter ? ARENA_PARAMETERS : ARENA_WORK;
    StateKind kind = op->attributes.stored.state;
    return kind == STATE_MOMENT ? ARENA_PARAMETERS : kind == STATE_CACHE ? ARENA_CACHE : ARENA_WORK;
}

static void give_buffer(Generator *generator, const Op *op, Stored *stored) {
    Executable *executable = generator->emitter->executable;
    Arena arena = arena_for(op);
    const Packing *packing = op->attributes.declaration->packing;
    stored->view = packing ? emit_packed_buffer(generator->emitter, op_result(op)->shape, packing->bits)
                           : emit_buffer(generator->emitter, op_result(op)->stored, op_result(op)->shape);
    stored->has_buffer = true;
    int index = stored->view.buffer;
    Buffer *buffer = &executable->buffers.items[index];
    buffer->first_step = -1;
    buffer->arena = arena;
    if (!stored->ports && op->attributes.stored.state == STATE_CARRIED) {
        buffer->first_step = generator->start;
        VEC_PUSH(generator->emitter->context, &generator->totals, index);
        return;
    }
    if (stored->ports)
        stored->ports->items[stored->port].buffer = index;
    else if (arena == ARENA_WORK)
        *(op->attributes.stored.state == STATE_RANDOM ? &executable->random : &executable->controls) = index;
    if (executable->recipe.trains)
        VEC_PUSH(generator->emitter->context, &generator->lasting, index);
}

static void add_stored(Generator *generator, const Op *op) {
    Stored *stored = find_stored(generator, op);
    // A checkpoint holds every parameter, also one that the loss does not read.
    bool saved = op->type == &op_parameter && generator->emitter->executable->recipe.trains;
    if (!stored->has_buffer && (saved || generator->fuser.values[op_result(op)->id].uses > 0))
        give_buffer(generator, op, stored);
    if (stored->has_buffer)
        fuser_define(&generator->fuser, op_result(op), stored->view);
}

// A parameter, its rounding or a state, whose op may be yet to come.
static View view_ahead(Generator *generator, const Value *value) {
    Fuser *fuser = &generator->fuser;
    const Op *op = value->producer;
    const ValueState *state = &fuser->values[value->id];
    if (op->type->class == CLASS_STORED) {
        add_stored(generator, op);
    } else if (!state->in_memory && !state->group) {
        add_stored(generator, op_operand(op, 0)->producer);
        fuser_add(fuser, op);
        fuser_finish_early(fuser, op);
    }
    return fuser_view(fuser, value);
}

// False, having done nothing, if it has no epilogue.
static bool add_matmul_with_epilogue(Generator *generator, const Op *op) {
    Fuser *fuser = &generator->fuser;
    Epilogue epilogue = find_epilogue(fuser, op);
    if (!epilogue.op_count)
        return false;
    View operands[3];
    for (int i = 0; i < 2; i++)
        operands[i] = fuser_view(fuser, op_operand(op, i));
    if (epilogue.bias || epilogue.total)
        operands[2] = view_ahead(generator, epilogue.bias ? epilogue.bias : epilogue.total);
    fuser_release_memory(fuser);
    View result = lower_matmul_with(generator->emitter, op, &epilogue, operands);
    for (int i = 0; i < epilogue.op_count; i++)
        fuser_finish_early(fuser, epilogue.ops[i]);
    fuser_define(fuser, op_result(epilogue.ops[epilogue.op_count - 1]), result);
    return true;
}

static void add_unfused(Generator *generator, const Op *op) {
    if (op->type == &op_matmul && add_matmul_with_epilogue(generator, op))
        return;
    Fuser *fuser = &generator->fuser;
    Context *context = context_child(generator->emitter->context);
    View *operands = NEW_ARRAY(context, View, op->operands.count),
         *results = NEW_ARRAY(context, View, op->results.count);
    for (int i = 0; i < op->operands.count; i++)
        operands[i] = fuser_view(fuser, op_operand(op, i));
    if (op->type->class != CLASS_VIEW && !generator->waiting.count)
        fuser_release_memory(fuser);
    LowerOptions options = {fuser_is_private(fuser, op_operand(op, 0)), op_result(op)->stored};
    lower_op(generator->emitter, generator->model, op, options, operands, results);
    for (int i = 0; i < op->results.count; i++)
        fuser_define(fuser, op->results.items[i], results[i]);
    context_destroy(context);
}

static Port output_port(Generator *generator, const Output *output) {
    Emitter *emitter = generator->emitter;
    const Value *value = output->value;
    emitter->op = value->producer;
    View view = fuser_view(&generator->fuser, value);
    if (!view_is_dense(&view) || !size_is(view.offset, 0) || view.dtype != value->dtype)
        view = emit_computed_copy(emitter, view);
    Port port =
        describe_port(emitter, generator->model, output->name, value->dtype, value->shape, output->placement);
    port.stored = view.dtype;
    port.buffer = view.buffer;
    if (!output->guard || value->producer->type != &op_input)
        VEC_PUSH(emitter->context, &generator->lasting, view.buffer);
    return port;
}

static void add_guard(Generator *generator, const Output *output) {
    Emitter *emitter = generator->emitter;
    const IdRange *range = output->guard;
    const Op *source = output->value->producer;
    Guard guard = {
        .input = source->type == &op_input ? find_stored(generator, source)->port : -1,
        .computed = output_port(generator, output),
        .count = emit_formula(emitter, range->count),
        .has_ignored = range->has_ignored,
        .ignored = range->ignored,
        .user = range->user,
        .site = site_text(emitter->context, output->site),
    };
    VEC_PUSH(emitter->context, &emitter->executable->guards, guard);
}

// The next round of a loop needs the totals that this one has used.
static void keep_totals(const Generator *generator) {
    Executable *executable = generator->emitter->executable;
    VEC_EACH (index, &generator->totals) {
        Buffer *total = &executable->buffers.items[*index];
        if (total->last_step >= generator->start && total->last_step < executable->steps.count)
            total->last_step = executable->steps.count - 1;
    }
}

static void add_op(Generator *generator, const Op *op) {
    generator->emitter->op = op;
    generator->emitter->sizes->site = op->site;
    if (generator->fuser.values[op_result(op)->id].is_early)
        return;
    if (op->type->class == CLASS_STORED)
        add_stored(generator, op);
    else if (is_fusible(op))
        fuser_add(&generator->fuser, op);
    else if (op->type->class != CLASS_GENERATED)
        add_unfused(generator, op);
    fuser_finish_op(&generator->fuser, op);
}

static void mark_waiting(Generator *generator, const Op *op, bool is_waiting) {
    VEC_EACH (result, &op->results)
        generator->fuser.values[(*result)->id].is_waiting = is_waiting;
}

static void add_waiting(Generator *generator) {
    VEC_EACH (op, &generator->waiting) {
        mark_waiting(generator, *op, false);
        add_op(generator, *op);
    }
    generator->waiting.count = 0;
}

// Under data parallelism, the count of targets is summed between the loss and its gradient.
static bool may_overtake(const Generator *generator, const Op *op) {
    return fuser_may_reorder(op) ||
           (op_communicates(op) && op->phase == PHASE_FORWARD && !fuser_should_wait(&generator->fuser, op));
}

static void add_ops(Generator *generator, const Graph *graph) {
    VEC_EACH (op, &graph->ops) {
        if (!may_overtake(generator, *op))
            add_waiting(generator);
        if (fuser_should_wait(&generator->fuser, *op)) {
            mark_waiting(generator, *op, true);
            VEC_PUSH(generator->emitter->context, &generator->waiting, *op);
        } else {
            add_op(generator, *op);
        }
    }
    add_waiting(generator);
}

static void add_section(Generator *generator, const Section *section) {
    Emitter *emitter = generator->emitter;
    Executable *executable = emitter->executable;
    generator->fuser = fuser_create(emitter, section->graph);
    generator->start = executable->steps.count;
    add_ops(generator, section->graph);
    fuser_release_memory(&generator->fuser);
    VEC_EACH (output, &section->graph->outputs) {
        if (output->guard)
            add_guard(generator, output);
        else
            VEC_PUSH(emitter->context, &executable->outputs, output_port(generator, output));
    }
    if (executable->target == TARGET_CUDA && strategy_tunes(&executable->strategy, TUNING_MULTI_TENSOR))
        merge_launches(emitter, generator->start);
    // A CPU's collectives are work for the same cores.
    if (executable->target == TARGET_CUDA && mesh_ranks(generator->model->mesh) > 1 &&
        model_rewrites(generator->model, REWRITE_OVERLAP))
        overlap_collectives(emitter->context, executable, generator->start);
    if (section->repeated)
        keep_totals(generator);
    if (section->routine != ROUTINE_CHECK || section->repeated || executable_checks_computed_ids(executable))
        VEC_PUSH(emitter->context, &executable->segments,
                 (Segment){section->routine, section->repeated, generator->start, executable->steps.count});
}

Executable *generate_executable(const Sections *sections, Recipe recipe, Target target) {
    const Model *model = sections->items[0].graph->model;
    Context *context = model->context;
    Executable *executable = NEW(context, Executable);
    *executable = (Executable){target, recipe, .controls = NO_BUFFER, .random = NO_BUFFER};
    Emitter emitter = emitter_create(context, model->sizes, executable);
    describe_model(&emitter, model);
    Generator generator = {model, &emitter, .stored = {.context = context}};
    VEC_EACH (section, sections)
        add_section(&generator, section);
    VEC_EACH (buffer, &generator.lasting)
        executable->buffers.items[*buffer].last_step = executable->steps.count;
    print_merged_kernels(&emitter);
    emitter.uses[LIBRARY_COLLECTIVES] = mesh_ranks(model->mesh) > 1;
    const char *fault = find_faulty_step(context, executable);
    if (fault)
        throw_error(context, "a fault in shardc: %s", fault);
    executable->source = emitted_source(&emitter);
    return executable;
}
