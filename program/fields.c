// Every field of an executable, in the order of the file.
#include "program/coder.h"

#include "program/verify.h"

#include <limits.h>

static void code_formula(Coder *coder, Formula *formula) {
    const Executable *executable = coder->executable;
    int64_t earlier = formula - executable->formulas.items;
    CODE(formula->kind, 0, FORMULA_KINDS - 1);
    if (formula->kind == FORMULA_CONSTANT)
        CODE_ANY(formula->number);
    else if (formula->kind == FORMULA_DIM)
        CODE_INDEX(formula->number, dims);
    else if (formula->kind == FORMULA_INDEX)
        CODE(formula->number, 0, INDEX_KINDS - 1);
    else
        CODE(formula->left, 0, earlier - 1);
    if (formula->kind == FORMULA_QUOTIENT)
        CODE(formula->number, 1, INT64_MAX);
    else if (formula_operands(formula->kind) == 2)
        CODE(formula->right, 0, earlier - 1);
}

static void code_members(Coder *coder, Step *step) {
    StepMember before = {0};
    CODE_EACH (member, &step->kernel.members) {
        CODE_INDEX(member->kernel, kernels);
        CODE(member->end_address, before.end_address, step->addresses.count);
        CODE(member->end_size, before.end_size + KERNEL_OWN_SIZES, step->sizes.count);
        before = *member;
    }
    coder_require(coder, !step_member_count(step) || (coder->executable->target == TARGET_CUDA &&
                                                      before.end_address == step->addresses.count &&
                                                      before.end_size == step->sizes.count));
}

static void code_matmul(Coder *coder, Step *step) {
    bool may_have_epilogue = coder->version >= 6 && coder->executable->target == TARGET_CUDA;
    if (may_have_epilogue)
        CODE(step->matmul.activation, 0, ACTIVATIONS - 1);
    int more_addresses = step->addresses.count - MATMUL_BIAS_ADDRESS,
        more_sizes = step->sizes.count - MATMUL_SIZES;
    coder_require(coder,
                  more_addresses >= 0 && more_sizes >= 0 && more_addresses + more_sizes <= may_have_epilogue);
}

static void code_step(Coder *coder, Step *step) {
    CODE(step->kind, 0, STEP_KINDS - 1);
    if (step->kind == STEP_KERNEL)
        CODE_INDEX(step->kernel.entry, kernels);
    CODE(step->dtype, 0, DTYPE_COUNT - 1);
    if (coder->version >= 2)
        CODE(step->result_dtype, 0, DTYPE_COUNT - 1);
    else
        step->result_dtype = step->dtype;
    Step unused = {0}; // the file has the fields of all kinds for every step
    Step *matmul = step->kind == STEP_MATMUL ? step : &unused,
         *collective = step_is_collective(step) ? step : &unused;
    CODE(matmul->matmul.transpose_a, 0, 1);
    CODE(matmul->matmul.transpose_b, 0, 1);
    CODE(collective->collective.axis, 0, MESH_AXES - 1);
    if (coder->version >= 4)
        CODE(step->needed_by, 0, step_is_collective(step) ? INT_MAX : 0);
    CODE_EACH (address, &step->addresses) {
        CODE_INDEX(address->buffer, buffers);
        CODE_FORMULA(address->offset);
        CODE(address->written, 0, 1);
        if (coder->version >= 4)
            CODE_FORMULA(address->bytes);
        else
            address->bytes = coder->executable->buffers.items[address->buffer].bytes;
    }
    CODE_EACH (size, &step->sizes) {
        CODE_FORMULA(*size);
    }
    code_name(coder, &step->layer);
    code_text(coder, &step->site);
    if (coder->version >= 6 && step->kind == STEP_KERNEL)
        code_members(coder, step);
    if (step->kind == STEP_KERNEL)
        coder_require(coder, step->sizes.count >= KERNEL_OWN_SIZES);
    else if (step->kind == STEP_MATMUL)
        code_matmul(coder, step);
    else
        coder_require(coder, step->addresses.count == 2 * step->sizes.count && step->sizes.count > 0);
}

static void code_text_or_null(Coder *coder, const char **text) {
    if (code_integer(coder, *text != NULL, 0, 1))
        code_text(coder, text);
}

// What version 5 added to a port.
static void code_origin(Coder *coder, Port *port) {
    Initializer *initializer = &port->initializer;
    if (initializer->kind >= INIT_LARGEST_ELEMENTS) {
        code_text(coder, &initializer->source);
        CODE(initializer->keep, 0, MAX_ELEMENTS);
        CODE(initializer->axis, 0, 1);
    }
    CODE(port->optional, 0, 1);
    code_text_or_null(coder, &port->teacher);
    CODE(port->bits, 0, 8);
    coder_require(coder, port->bits % 4 == 0);
}

static void code_compression(Coder *coder, CompressionSummary *compression) {
    CODE_ANY(compression->fingerprint);
    for (Technique technique = 0; technique < TECHNIQUES; technique++)
        CODE(compression->starts[technique], 0, INT64_MAX);
    code_text_or_null(coder, &compression->teacher_mark);
}

static void code_port(Coder *coder, Port *port, bool may_be_unused) {
    code_name(coder, &port->name);
    CODE(port->declared, 0, DTYPE_COUNT - 1);
    if (!coder->output)
        port->stored = dtype_computed(port->declared);
    CODE(port->buffer, may_be_unused ? NO_BUFFER : 0, coder->executable->buffers.count - 1);
    CODE(port->rank, 0, MAX_AXES);
    for (int axis = 0; axis < port->rank; axis++)
        CODE_FORMULA(port->sizes[axis]);
    code_text(coder, &port->shape);
    if (coder->version < 4)
        port->splits[MESH_DP].axis = NO_AXIS;
    for (int axis = 0; axis < (coder->version < 4 ? 1 : MESH_AXES); axis++) {
        CODE(port->splits[axis].axis, NO_AXIS, port->rank - 1);
        CODE_EACH (range, &port->splits[axis].ranges) {
            CODE_FORMULA(range->start);
            CODE_FORMULA(range->length);
        }
    }
    CODE(port->initializer.kind, 0, coder->version >= 5 ? INIT_LARGEST_BLOCKS : INIT_ONES);
    code_number(coder, &port->initializer.deviation);
    CODE_EACH (alias, &port->aliases) {
        code_name(coder, alias);
    }
    if (coder->version >= 5)
        code_origin(coder, port);
}

static void code_ports(Coder *coder, Ports *ports, bool may_be_unused) {
    CODE_EACH (port, ports) {
        code_port(coder, port, may_be_unused);
    }
}

static void code_guard(Coder *coder, Guard *guard) {
    CODE(guard->input, -1, coder->executable->inputs.count - 1);
    code_port(coder, &guard->computed, false);
    CODE_FORMULA(guard->count);
    CODE(guard->has_ignored, 0, 1);
    CODE_ANY(guard->ignored);
    code_text(coder, &guard->user);
    code_text(coder, &guard->site);
}

static void code_input_rules(Coder *coder, InputRules *rules) {
    CODE_EACH (rule, rules) {
        CODE(rule->kind, 0, RULE_KINDS - 1);
        code_name(coder, &rule->name);
        code_text_or_null(coder, &rule->other);
        CODE_ANY(rule->number);
        CODE_EACH (output, &rule->outputs) {
            code_name(coder, output);
        }
        coder_require(coder, rule->other || rule_gives_values(rule) || rule->kind == RULE_OPTIONAL);
    }
}

static void code_sizes(Coder *coder, Executable *executable) {
    for (int axis = 0; axis < MESH_AXES; axis++)
        CODE(executable->mesh.degrees[axis], 1, MAX_RANKS);
    coder_require(coder, mesh_ranks(executable->mesh) <= MAX_RANKS);
    if (coder->version >= 4) {
        CODE(executable->strategy.sequence_parallel, 0, 1);
        CODE(executable->strategy.zero, 0, 3);
        CODE(executable->strategy.disabled_rewrites, 0, (1 << REWRITE_KINDS) - 1);
    }
    if (coder->version >= 6) {
        CODE(executable->strategy.disabled_tunings, 0, (1 << TUNINGS) - 1);
        CODE(executable->strategy.tf32, 0, 1);
    }
    // A dim's value from -D belongs to one run, and is not stored.
    CODE_EACH (dim, &executable->dims) {
        code_name(coder, &dim->name);
        if (!coder->output)
            dim->preset = -1;
    }
    CODE_EACH (constant, &executable->constants) {
        code_name(coder, &constant->name);
        code_text(coder, &constant->value);
    }
    CODE_EACH (formula, &executable->formulas) {
        code_formula(coder, formula);
    }
    CODE_EACH (condition, &executable->conditions) {
        CODE_FORMULA(condition->numerator);
        CODE(condition->denominator, 1, INT64_MAX);
        CODE(condition->least, 0, 1);
        code_text(coder, &condition->size);
        code_text(coder, &condition->site);
        if (coder->version >= 3)
            CODE(condition->most, 0, INT64_MAX);
    }
}

static void code_recipe(Coder *coder, Recipe *recipe) {
    CODE(recipe->precision, 0, DTYPE_F16);
    CODE(recipe->trains, 0, 1);
    CODE(recipe->drops_out, 0, 1);
    CODE(recipe->gradient, 0, GRADIENT_OF_OUTPUT);
    if (recipe->gradient == GRADIENT_OF_OUTPUT)
        code_name(coder, &recipe->differentiated);
    CODE(recipe->optimizer, 0, OPTIMIZER_COUNT - 1);
    CODE(recipe->accumulates, 0, 1);
    CODE(recipe->recomputes, 0, 1);
    CODE(recipe->evaluates, 0, 1);
    if (coder->version >= 3) {
        CODE(recipe->generates, 0, !recipe->trains);
        CODE(recipe->decoding, 0, DECODING_MIXED);
    }
    if (coder->version >= 7)
        CODE(recipe->equalizes, 0, 1);
}

static bool can_generate(const Executable *executable) {
    const Port *ids = find_port(&executable->inputs, INPUT_IDS);
    return ids && (ids->rank == 1 || ids->rank == 2) && executable->outputs.count == 1 &&
           executable->outputs.items[0].rank == ids->rank + 1 &&
           (executable->recipe.decoding != DECODING_CACHED || executable->dims.count > 0);
}

// What version 2 added.
static void code_routines(Coder *coder, Executable *executable) {
    code_recipe(coder, &executable->recipe);
    bool trains = executable->recipe.trains;
    int end = 0;
    CODE_EACH (segment, &executable->segments) {
        CODE(segment->routine, trains ? ROUTINE_CHECK : ROUTINE_RUN, trains ? ROUTINE_STEP : ROUTINE_RUN);
        CODE(segment->repeated, 0, executable->recipe.accumulates);
        CODE(segment->first_step, end, executable->steps.count);
        end = CODE(segment->end_step, segment->first_step, executable->steps.count);
    }
    coder_require(coder, executable->segments.count > 0);
    code_ports(coder, &executable->moments, false);
    CODE(executable->controls, NO_BUFFER, executable->buffers.count - 1);
    CODE(executable->random, NO_BUFFER, executable->buffers.count - 1);
}

void code_executable(Coder *coder, Executable *executable) {
    coder->executable = executable;
    CODE(executable->target, 0, TARGET_COUNT - 1);
    code_sizes(coder, executable);
    CODE_EACH (buffer, &executable->buffers) {
        CODE_FORMULA(buffer->bytes);
        CODE(buffer->arena, 0, ARENAS - 1);
        CODE(buffer->dropped, 0, 1);
        CODE(buffer->first_step, -1, INT_MAX);
        CODE(buffer->last_step, buffer->first_step, INT_MAX);
    }
    CODE_EACH (kernel, &executable->kernels) {
        code_name(coder, &kernel->name);
        CODE(kernel->block_threads, 0, 1024);
        if (coder->version >= 4) {
            CODE(kernel->operations, 0, INT_MAX);
            CODE(kernel->product_flops, 0, INT_MAX);
        }
    }
    CODE_EACH (step, &executable->steps) {
        code_step(coder, step);
    }
    VEC_EACH (buffer, &executable->buffers)
        coder_require(coder, buffer->last_step <= executable->steps.count);
    VEC_EACH (step, &executable->steps)
        coder_require(coder, step->needed_by <= executable->steps.count);
    if (coder->version >= 2) {
        code_routines(coder, executable);
    } else {
        executable->controls = executable->random = NO_BUFFER;
        VEC_PUSH(coder->context, &executable->segments, (Segment){.end_step = executable->steps.count});
    }
    coder_require(coder, coder->output || !find_faulty_step(coder->context, executable));
    code_ports(coder, &executable->inputs, true);
    code_ports(coder, &executable->parameters, true);
    VEC_EACH (port, &executable->parameters)
        if (!coder->output && executable->target == TARGET_CUDA && executable->recipe.generates &&
            port->declared == executable->recipe.precision)
            port->stored = port->declared;
    code_ports(coder, &executable->outputs, false);
    coder_require(coder, !executable->recipe.generates || can_generate(executable));
    CODE_EACH (guard, &executable->guards) {
        code_guard(coder, guard);
    }
    CODE_EACH (op, &executable->sharded_ops) {
        code_name(coder, &op->type);
        code_name(coder, &op->layer);
        CODE(op->mesh_axis, NO_AXIS, MESH_AXES - 1);
    }
    CODE_EACH (layer, &executable->layers) {
        code_name(coder, &layer->path);
        code_name(coder, &layer->style);
        if (coder->version >= 4)
            code_name(coder, &layer->stated);
        else
            layer->stated = layer->style;
        if (coder->version >= 5)
            CODE(layer->techniques, 0, (1 << TECHNIQUES) - 1);
    }
    if (coder->version >= 5)
        code_compression(coder, &executable->compression);
    if (coder->version >= 7)
        code_input_rules(coder, &executable->input_rules);
    else
        infer_input_rules(coder->context, executable);
    code_shared_text(coder, &executable->source);
    code_text(coder, &executable->binary.architecture);
    code_shared_bytes(coder, &executable->binary.code);
}
