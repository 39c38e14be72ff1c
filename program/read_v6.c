// Reads format 6, which release 0.1 writes. It is frozen: each list of enum values here is in the order of
// that release, and never gains one. Change this file only to put the same facts into changed structs.
//
// Every number has 64 bits. A list is its count and its items, and a text its length and its bytes, with a
// zero.
#include "program/format.h"

typedef struct {
    FileCursor cursor;
    VEC(Bytes) shared; // the sources and binaries so far
} V6Reader;

static int64_t read_number(V6Reader *reader) {
    return cursor_take_word(&reader->cursor);
}

static int read_within(V6Reader *reader, int least, int64_t most) {
    int64_t number = read_number(reader);
    cursor_require(&reader->cursor, least <= number && number <= most);
    return (int)number;
}

static int read_int(V6Reader *reader) {
    return read_within(reader, INT_MIN, INT_MAX);
}

static bool read_bool(V6Reader *reader) {
    return read_within(reader, 0, 1);
}

static unsigned read_bits(V6Reader *reader, const int *meanings, int count) {
    unsigned stored = (unsigned)read_within(reader, 0, (1 << count) - 1), bits = 0;
    for (int i = 0; i < count; i++)
        bits |= (stored >> i & 1) << meanings[i];
    return bits;
}

static Bytes read_bytes(V6Reader *reader) {
    size_t length = (size_t)read_within(reader, 0, INT_MAX);
    return (Bytes){cursor_take(&reader->cursor, length), length};
}

// One that equals an earlier one is only its number.
static Bytes read_shared(V6Reader *reader) {
    int number = read_within(reader, 0, reader->shared.count);
    if (number == reader->shared.count)
        VEC_PUSH(reader->cursor.context, &reader->shared, read_bytes(reader));
    return reader->shared.items[number];
}

static const char *as_text(const V6Reader *reader, Bytes bytes) {
    cursor_require(&reader->cursor, memchr(bytes.data, '\0', bytes.length) != NULL);
    return bytes.data;
}

static const char *read_text(V6Reader *reader) {
    return as_text(reader, read_bytes(reader));
}

// The arguments are what the stored numbers 0, 1, ... mean.
#define MEANINGS(...) ((const int[]){__VA_ARGS__})
#define READ_ENUM(...) MEANINGS(__VA_ARGS__)[read_within(reader, 0, COUNT_OF(MEANINGS(__VA_ARGS__)) - 1)]
#define READ_BITS(...) read_bits(reader, MEANINGS(__VA_ARGS__), COUNT_OF(MEANINGS(__VA_ARGS__)))
#define V6_AXES MESH_TP, MESH_DP
#define V6_DTYPES DTYPE_F32, DTYPE_BF16, DTYPE_F16, DTYPE_I32, DTYPE_I64
#define V6_TECHNIQUES \
    TECHNIQUE_WEIGHTS, TECHNIQUE_ACTIVATIONS, TECHNIQUE_SPARSE, TECHNIQUE_ROWS, TECHNIQUE_HEADS
#define V6_TUNINGS                                                                                       \
    TUNING_TENSOR_CORES, TUNING_SPLIT_KV, TUNING_WIDE_ACCESS, TUNING_ONE_PASS_LOSS, TUNING_MULTI_TENSOR, \
        TUNING_EPILOGUE, TUNING_GRAPH, TUNING_PREFETCH, TUNING_OWN_MATMUL

// Reads the count, and then runs the statement that follows for each item. Each takes 8 bytes or more.
#define READ_EACH(item, list)                                                                                \
    (list)->capacity = (list)->count = read_within(reader, 0, (reader->cursor.end - reader->cursor.at) / 8); \
    (list)->items = allocate(reader->cursor.context, (size_t)(list)->count, sizeof *(list)->items);          \
    VEC_EACH (item, list)

static const int AXES[] = {V6_AXES};
static const Control CONTROL_COLUMNS[] = {
    CONTROL_LOSS_SCALE,    CONTROL_CLIP,       CONTROL_STEP_SIZE,   CONTROL_DECAY,      CONTROL_COUPLED_DECAY,
    CONTROL_BETA1,         CONTROL_BETA1_REST, CONTROL_BETA2,       CONTROL_BETA2_REST, CONTROL_INNER_EPSILON,
    CONTROL_OUTER_EPSILON, CONTROL_ROOT_SCALE, CONTROL_LEAST_RATIO, CONTROL_MOST_RATIO};

static void read_formula(V6Reader *reader, Formula *formula) {
    FormulaKind kind = formula->kind = READ_ENUM(FORMULA_CONSTANT, FORMULA_DIM, FORMULA_INDEX, FORMULA_ADD,
                                                 FORMULA_MULTIPLY, FORMULA_MINIMUM, FORMULA_QUOTIENT);
    if (formula_operands(kind) > 0)
        formula->left = read_int(reader);
    if (formula_operands(kind) == 2)
        formula->right = read_int(reader);
    else if (kind == FORMULA_INDEX)
        formula->number = READ_ENUM(V6_AXES, INDEX_FIRST_SAMPLE, INDEX_SAMPLES, INDEX_MICRO_BATCH);
    else
        formula->number = read_number(reader);
}

// The program was compiled without them, so a run may ask to do without, as by --no-tuning all.
static unsigned later_tunings(void) {
    unsigned later = ((1U << TUNINGS) - 1) & ~RUN_TIME_TUNINGS;
    for (int i = 0; i < COUNT_OF(MEANINGS(V6_TUNINGS)); i++)
        later &= ~(1U << MEANINGS(V6_TUNINGS)[i]);
    return later;
}

static void read_strategy(V6Reader *reader, Executable *executable) {
    executable->target = READ_ENUM(TARGET_CPU, TARGET_CUDA);
    for (int i = 0; i < COUNT_OF(AXES); i++)
        executable->mesh.degrees[AXES[i]] = read_within(reader, 1, INT_MAX);
    executable->mesh = mesh_completed(executable->mesh);
    Strategy *strategy = &executable->strategy;
    strategy->sequence_parallel = read_bool(reader);
    strategy->zero = read_within(reader, 0, 3);
    strategy->disabled_rewrites = READ_BITS(REWRITE_CANCEL, REWRITE_SCATTER, REWRITE_SUM, REWRITE_MOVE,
                                            REWRITE_MERGE, REWRITE_BUCKET, REWRITE_OVERLAP);
    strategy->disabled_tunings = READ_BITS(V6_TUNINGS) | later_tunings();
    strategy->tf32 = read_bool(reader);
}

static void read_sizes(V6Reader *reader, Executable *executable) {
    READ_EACH (dim, &executable->dims)
        *dim = (Dim){.name = read_text(reader), .preset = -1};
    READ_EACH (constant, &executable->constants) {
        constant->name = read_text(reader);
        constant->value = read_text(reader);
    }
    READ_EACH (formula, &executable->formulas)
        read_formula(reader, formula);
    READ_EACH (condition, &executable->conditions) {
        condition->numerator = read_int(reader);
        condition->denominator = read_number(reader);
        condition->least = read_number(reader);
        condition->size = read_text(reader);
        condition->site = read_text(reader);
        condition->most = read_number(reader);
    }
    READ_EACH (buffer, &executable->buffers) {
        buffer->bytes = read_int(reader);
        buffer->arena = READ_ENUM(ARENA_WORK, ARENA_PARAMETERS, ARENA_CACHE);
        buffer->dropped = read_bool(reader);
        buffer->first_step = read_int(reader);
        buffer->last_step = read_int(reader);
    }
}

static void read_step(V6Reader *reader, Target target, Step *step) {
    step->kind = READ_ENUM(STEP_KERNEL, STEP_MATMUL, STEP_ALLREDUCE_SUM, STEP_ALLREDUCE_MAX, STEP_ALLGATHER,
                           STEP_REDUCESCATTER);
    if (step->kind == STEP_KERNEL)
        step->kernel.entry = read_int(reader);
    step->dtype = READ_ENUM(V6_DTYPES);
    step->result_dtype = READ_ENUM(V6_DTYPES);
    bool transpose_a = read_bool(reader), transpose_b = read_bool(reader);
    MeshAxis axis = READ_ENUM(V6_AXES);
    step->needed_by = read_int(reader);
    READ_EACH (address, &step->addresses) {
        address->buffer = read_int(reader);
        address->offset = read_int(reader);
        address->written = read_bool(reader);
        address->bytes = read_int(reader);
    }
    READ_EACH (size, &step->sizes)
        *size = read_int(reader);
    step->layer = read_text(reader);
    step->site = read_text(reader);
    if (step->kind == STEP_KERNEL) {
        READ_EACH (member, &step->kernel.members) {
            member->kernel = read_int(reader);
            member->end_address = read_int(reader);
            member->end_size = read_int(reader);
        }
    } else if (step->kind == STEP_MATMUL) {
        step->matmul.transpose_a = transpose_a;
        step->matmul.transpose_b = transpose_b;
        step->matmul.activation =
            target == TARGET_CUDA ? READ_ENUM(ACTIVATION_NONE, ACTIVATION_GELU) : ACTIVATION_NONE;
    } else {
        step->collective.axis = axis;
    }
}

// No such program equalizes its replicas.
static void read_recipe(V6Reader *reader, Executable *executable) {
    Recipe *recipe = &executable->recipe;
    recipe->precision = READ_ENUM(DTYPE_F32, DTYPE_BF16, DTYPE_F16);
    recipe->trains = read_bool(reader);
    recipe->drops_out = read_bool(reader);
    recipe->gradient = READ_ENUM(GRADIENT_NONE, GRADIENT_OF_OUTPUT);
    recipe->differentiated = recipe->gradient == GRADIENT_OF_OUTPUT ? read_text(reader) : NULL;
    recipe->optimizer = READ_ENUM(OPTIMIZER_ADAMW, OPTIMIZER_SGD, OPTIMIZER_LAMB);
    recipe->accumulates = read_bool(reader);
    bool recomputes = read_bool(reader); // in generation, the whole sequence
    recipe->evaluates = read_bool(reader);
    recipe->generates = read_bool(reader);
    *(recipe->generates ? &recipe->forbids_cache : &recipe->recomputes) = recomputes;
    executable->decoding = READ_ENUM(DECODING_CACHED, DECODING_CAUSAL, DECODING_MIXED);
}

static void read_port(V6Reader *reader, Port *port) {
    port->name = read_text(reader);
    port->declared = READ_ENUM(V6_DTYPES);
    port->stored = dtype_is_float(port->declared) ? DTYPE_F32 : DTYPE_I64;
    port->buffer = read_int(reader);
    port->rank = read_within(reader, 0, 10);
    for (int axis = 0; axis < port->rank; axis++)
        port->sizes[axis] = read_int(reader);
    port->shape = read_text(reader);
    for (int axis = 0; axis < COUNT_OF(port->splits); axis++)
        port->splits[axis].axis = NO_AXIS;
    for (int i = 0; i < COUNT_OF(AXES); i++) {
        port->splits[AXES[i]].axis = read_int(reader);
        READ_EACH (range, &port->splits[AXES[i]].ranges) {
            range->start = read_int(reader);
            range->length = read_int(reader);
        }
    }
    Initializer *initializer = &port->initializer;
    initializer->kind = READ_ENUM(INIT_NORMAL, INIT_ZEROS, INIT_ONES, INIT_UNIFORM, INIT_LARGEST_ELEMENTS,
                                  INIT_LARGEST_BLOCKS);
    memcpy(&initializer->deviation, &(int64_t){read_number(reader)}, sizeof(double));
    READ_EACH (alias, &port->aliases)
        *alias = read_text(reader);
    if (initializer->kind == INIT_LARGEST_ELEMENTS || initializer->kind == INIT_LARGEST_BLOCKS) {
        initializer->source = read_text(reader);
        initializer->keep = read_number(reader);
        initializer->axis = read_int(reader);
    }
    port->optional = read_bool(reader);
    port->teacher = read_bool(reader) ? read_text(reader) : NULL;
    port->bits = read_int(reader);
}

static void read_routines(V6Reader *reader, Executable *executable) {
    READ_EACH (kernel, &executable->kernels) {
        kernel->name = read_text(reader);
        kernel->block_threads = read_int(reader);
        kernel->operations = read_int(reader);
        kernel->product_flops = read_int(reader);
    }
    READ_EACH (step, &executable->steps)
        read_step(reader, executable->target, step);
    read_recipe(reader, executable);
    READ_EACH (segment, &executable->segments) {
        segment->routine = READ_ENUM(ROUTINE_RUN, ROUTINE_CHECK, ROUTINE_EVALUATE, ROUTINE_STEP);
        segment->repeated = read_bool(reader);
        segment->first_step = read_int(reader);
        segment->end_step = read_int(reader);
    }
    READ_EACH (port, &executable->moments)
        read_port(reader, port);
    executable->controls = read_int(reader);
    executable->random = read_int(reader);
    for (int i = 0; i < COUNT_OF(CONTROL_COLUMNS) && executable->controls != NO_BUFFER; i++)
        VEC_PUSH(reader->cursor.context, &executable->control_columns, CONTROL_COLUMNS[i]);
}

static void read_interface(V6Reader *reader, Executable *executable) {
    READ_EACH (port, &executable->inputs)
        read_port(reader, port);
    const Recipe *recipe = &executable->recipe;
    READ_EACH (port, &executable->parameters) {
        read_port(reader, port);
        // Only generation on CUDA keeps parameters in 16 bits, and only in those of its precision.
        if (executable->target == TARGET_CUDA && recipe->generates && port->declared == recipe->precision)
            port->stored = port->declared;
    }
    READ_EACH (port, &executable->outputs)
        read_port(reader, port);
    READ_EACH (guard, &executable->guards) {
        guard->input = read_int(reader);
        read_port(reader, &guard->computed);
        guard->count = read_int(reader);
        guard->has_ignored = read_bool(reader);
        guard->ignored = read_number(reader);
        guard->user = read_text(reader);
        guard->site = read_text(reader);
    }
}

static void read_summaries(V6Reader *reader, Executable *executable) {
    READ_EACH (op, &executable->sharded_ops) {
        op->type = read_text(reader);
        op->layer = read_text(reader);
        int axis = read_within(reader, -1, COUNT_OF(AXES) - 1);
        op->mesh_axis = axis < 0 ? NO_AXIS : AXES[axis];
    }
    READ_EACH (layer, &executable->layers) {
        layer->path = read_text(reader);
        layer->style = read_text(reader);
        layer->stated = read_text(reader);
        layer->techniques = READ_BITS(V6_TECHNIQUES);
    }
    executable->compression.fingerprint = (uint64_t)read_number(reader);
    for (int i = 0; i < COUNT_OF(MEANINGS(V6_TECHNIQUES)); i++)
        executable->compression.starts[MEANINGS(V6_TECHNIQUES)[i]] = read_number(reader);
    executable->compression.teacher_mark = read_bool(reader) ? read_text(reader) : NULL;
}

void read_v6(FileCursor *cursor, ProgramRecord *program) {
    V6Reader *reader = &(V6Reader){.cursor = *cursor};
    READ_EACH (executable, &program->executables) {
        read_strategy(reader, executable);
        read_sizes(reader, executable);
        read_routines(reader, executable);
        read_interface(reader, executable);
        read_summaries(reader, executable);
        executable->source = as_text(reader, read_shared(reader));
        executable->binary.architecture = read_text(reader);
        executable->binary.code = read_shared(reader);
    }
    *cursor = reader->cursor;
}
