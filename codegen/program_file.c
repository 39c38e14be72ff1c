// One description of the format serves both directions: each `code_` function writes a field, or reads
// and checks it.
#include "codegen/program_file.h"

#include <endian.h>
#include <inttypes.h>
#include <limits.h>
#include <xxhash.h>

static const char MAGIC[PROGRAM_MAGIC_BYTES] = "\x89shardc\n";

typedef struct {
    Context *context;
    Executable *executable;
    Text *output; // NULL when reading
    const char *path, *at, *end;
} Coder;

static void require(const Coder *coder, bool holds) {
    if (!holds && !coder->output)
        throw_error(coder->context, "the compiled program %s is damaged; compile it again", coder->path);
}

static const void *take(Coder *coder, size_t length) {
    require(coder, length <= (size_t)(coder->end - coder->at));
    coder->at += length;
    return coder->at - length;
}

static int64_t code_integer(Coder *coder, int64_t value, int64_t least, int64_t most) {
    uint64_t stored = htole64((uint64_t)value);
    if (coder->output)
        text_append(coder->output, &stored, sizeof stored);
    else
        memcpy(&stored, take(coder, sizeof stored), sizeof stored);
    value = (int64_t)le64toh(stored);
    require(coder, least <= value && value <= most);
    return value;
}

#define CODE(field, least, most) ((field) = code_integer(coder, field, least, most))
#define CODE_ANY(field) CODE(field, INT64_MIN, INT64_MAX)
#define CODE_INDEX(field, list) CODE(field, 0, coder->executable->list.count - 1)
#define CODE_FORMULA(field) CODE_INDEX(field, formulas)

// Codes the count, and then runs the statement that follows for each item. Each takes 8 bytes or more.
#define CODE_EACH(item, list)                                                                            \
    CODE((list)->count, 0, (coder->end - coder->at) / 8);                                                \
    if (!coder->output)                                                                                  \
        (list)->items =                                                                                  \
            allocate(coder->context, (size_t)((list)->capacity = (list)->count), sizeof *(list)->items); \
    VEC_EACH (item, list)

static void code_bytes(Coder *coder, Bytes *bytes) {
    CODE(bytes->length, 0, MAX_PROGRAM_BYTES);
    if (coder->output)
        text_append(coder->output, bytes->data, bytes->length);
    else
        bytes->data = take(coder, bytes->length);
}

static void code_text(Coder *coder, const char **text) {
    Bytes bytes = {*text ? *text : "", *text ? strlen(*text) + 1 : 1};
    code_bytes(coder, &bytes);
    require(coder, memchr(bytes.data, '\0', bytes.length) != NULL);
    *text = bytes.data;
}

static void code_number(Coder *coder, double *number) {
    int64_t bits = 0;
    memcpy(&bits, number, sizeof bits);
    CODE_ANY(bits);
    memcpy(number, &bits, sizeof bits);
}

static void code_formula(Coder *coder, Formula *formula) {
    const Executable *executable = coder->executable;
    int64_t earlier = formula - executable->formulas.items;
    CODE(formula->kind, 0, FORMULA_KINDS - 1);
    if (formula->kind == FORMULA_CONSTANT)
        CODE_ANY(formula->number);
    else if (formula->kind == FORMULA_DIM)
        CODE_INDEX(formula->number, dims);
    else if (formula->kind == FORMULA_INDEX)
        CODE(formula->number, 0, MESH_AXES - 1);
    else
        CODE(formula->left, 0, earlier - 1);
    if (formula->kind == FORMULA_QUOTIENT)
        CODE(formula->number, 1, INT64_MAX);
    else if (formula->kind >= FORMULA_ADD)
        CODE(formula->right, 0, earlier - 1);
}

static void code_step(Coder *coder, Step *step) {
    CODE(step->kind, 0, STEP_KINDS - 1);
    if (step->kind == STEP_KERNEL)
        CODE_INDEX(step->kernel, kernels);
    CODE(step->dtype, 0, DTYPE_COUNT - 1);
    step->result_dtype = step->dtype;
    CODE(step->transpose_a, 0, 1);
    CODE(step->transpose_b, 0, 1);
    CODE(step->mesh_axis, 0, MESH_AXES - 1);
    CODE_EACH (address, &step->addresses) {
        CODE_INDEX(address->buffer, buffers);
        CODE_FORMULA(address->offset);
        CODE(address->written, 0, 1);
    }
    CODE_EACH (size, &step->sizes) {
        CODE_FORMULA(*size);
    }
    code_text(coder, &step->layer);
    code_text(coder, &step->site);
    if (step->kind == STEP_KERNEL)
        require(coder, step->sizes.count >= KERNEL_OWN_SIZES);
    else if (step->kind == STEP_MATMUL)
        require(coder, step->addresses.count == 3 && step->sizes.count == MATMUL_SIZES);
    else
        require(coder, step->addresses.count == 2 && step->sizes.count == 1);
}

static void code_port(Coder *coder, Port *port, bool may_be_unused) {
    code_text(coder, &port->name);
    CODE(port->declared, 0, DTYPE_COUNT - 1);
    CODE(port->buffer, may_be_unused ? NO_BUFFER : 0, coder->executable->buffers.count - 1);
    CODE(port->rank, 0, MAX_AXES);
    for (int axis = 0; axis < port->rank; axis++)
        CODE_FORMULA(port->sizes[axis]);
    code_text(coder, &port->shape);
    CODE(port->split_axis, NO_AXIS, port->rank - 1);
    CODE_EACH (range, &port->ranges) {
        CODE_FORMULA(range->start);
        CODE_FORMULA(range->length);
    }
    CODE(port->initializer.kind, 0, INIT_ONES);
    code_number(coder, &port->initializer.deviation);
    CODE_EACH (alias, &port->aliases) {
        code_text(coder, alias);
    }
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

static void code_sizes(Coder *coder, Executable *executable) {
    for (int axis = 0; axis < MESH_AXES; axis++)
        CODE(executable->mesh[axis], 1, MAX_RANKS);
    // A dim's value from -D belongs to one run, and is not stored.
    CODE_EACH (dim, &executable->dims) {
        code_text(coder, &dim->name);
        if (!coder->output)
            dim->preset = -1;
    }
    CODE_EACH (constant, &executable->constants) {
        code_text(coder, &constant->name);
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
    }
}

static void code_executable(Coder *coder, Executable *executable) {
    CODE(executable->target, 0, TARGET_COUNT - 1);
    code_sizes(coder, executable);
    CODE_EACH (buffer, &executable->buffers) {
        CODE_FORMULA(buffer->bytes);
        CODE(buffer->persistent, 0, 1);
        CODE(buffer->dropped, 0, 1);
        CODE(buffer->first_step, -1, INT_MAX);
        CODE(buffer->last_step, buffer->first_step, INT_MAX);
    }
    CODE_EACH (kernel, &executable->kernels) {
        code_text(coder, &kernel->name);
        CODE(kernel->block_threads, 0, 1024);
    }
    CODE_EACH (step, &executable->steps) {
        code_step(coder, step);
    }
    VEC_EACH (buffer, &executable->buffers)
        require(coder, buffer->last_step <= executable->steps.count);
    if (!coder->output) {
        executable->controls = executable->random = NO_BUFFER;
        VEC_PUSH(coder->context, &executable->stages, (Stage){.end_step = executable->steps.count});
    }
    code_ports(coder, &executable->inputs, true);
    code_ports(coder, &executable->parameters, true);
    code_ports(coder, &executable->outputs, false);
    CODE_EACH (guard, &executable->guards) {
        code_guard(coder, guard);
    }
    CODE_EACH (op, &executable->sharded_ops) {
        code_text(coder, &op->type);
        code_text(coder, &op->layer);
        CODE(op->mesh_axis, NO_AXIS, MESH_AXES - 1);
    }
    CODE_EACH (layer, &executable->layers) {
        code_text(coder, &layer->path);
        code_text(coder, &layer->style);
    }
    code_text(coder, &executable->source);
    code_text(coder, &executable->binary.architecture);
    code_bytes(coder, &executable->binary.code);
}

bool program_is_compiled(Bytes start) {
    return start.length >= sizeof MAGIC && memcmp(start.data, MAGIC, sizeof MAGIC) == 0;
}

Bytes program_encode(Context *context, const Executable *executable) {
    Text output = {.context = context};
    Executable copy = *executable;
    Coder coder = {.context = context, .executable = &copy, .output = &output};
    text_append(&output, MAGIC, sizeof MAGIC);
    code_integer(&coder, PROGRAM_VERSION, 0, 0);
    code_executable(&coder, &copy);
    code_integer(&coder, (int64_t)XXH3_64bits(output.bytes, output.length), 0, 0);
    return (Bytes){output.bytes, output.length};
}

Executable *program_decode(Context *context, const char *path, Bytes bytes) {
    const char *start = bytes.data, *end = start + bytes.length;
    Coder coder = {context, NEW(context, Executable), NULL, path, start, end};
    take(&coder, sizeof MAGIC);
    int64_t version = code_integer(&coder, 0, 1, INT_MAX);
    if (version > PROGRAM_VERSION)
        throw_error(context,
                    "%s has format version %" PRId64 ", but this shardc reads up to %d; upgrade shardc", path,
                    version, PROGRAM_VERSION);
    coder.end -= sizeof(uint64_t);
    require(&coder, coder.at <= coder.end);
    int64_t hash = (int64_t)XXH3_64bits(start, (size_t)(coder.end - start));
    code_integer(&(Coder){context, NULL, NULL, path, coder.end, end}, 0, hash, hash);
    code_executable(&coder, coder.executable);
    require(&coder, coder.at == coder.end);
    return coder.executable;
}
