// Weights that are loaded in parallel, or converted on the device, have the bits that one thread of the host
// gives.
#include "tests/cuda/steps.h"

#include "runtime/compile/compile.h"
#include "runtime/session.h"

static const DType FLOAT_TYPES[] = {DTYPE_F32, DTYPE_BF16, DTYPE_F16};

// Every 16-bit value. For f32, every sign, exponent and leading bits, with tails at and around both kinds of
// tie.
static void *bit_patterns(Context *context, DType dtype, int64_t count) {
    static const uint16_t tails[] = {0,      1,      0x0FFF, 0x1000, 0x1001, 0x3000,
                                     0x7FFF, 0x8000, 0x8001, 0xEFFF, 0xF000};
    uint16_t *words = allocate(context, (size_t)count, (size_t)dtype_bytes(dtype)), *word = words;
    for (int64_t i = 0; i < count; i++) {
        if (dtype == DTYPE_F32)
            *word++ = tails[i % COUNT_OF(tails)];
        *word++ = (uint16_t)(i + i / 65536);
    }
    return words;
}

static void require_same_bytes(Context *context, const char *what, const char *got, const char *expected,
                               int64_t bytes) {
    if (memcmp(got, expected, (size_t)bytes) == 0)
        return;
    int64_t place = 0;
    while (got[place] == expected[place])
        place++;
    throw_error(context, "%s: byte %lld of %lld differs", what, (long long)place, (long long)bytes);
}

static void check_conversion(RigRank *rank, DType from, DType declared, DType stored) {
    enum { COUNT = 65536 + 3 };
    const void *patterns = bit_patterns(rank->context, from, COUNT);
    float *expected = NEW_ARRAY(rank->context, float, COUNT);
    elements_convert(element_of_dtype(from), patterns, COUNT, declared, expected);
    pack_rounded(expected, COUNT, stored);
    int64_t bytes = COUNT * dtype_bytes(stored);
    Conversion conversion = {rig_blank(rank, bytes, 0),
                             rig_put(rank, patterns, COUNT * dtype_bytes(from), 0),
                             COUNT,
                             from,
                             declared,
                             stored};
    rank->kind->queue_conversion(rank->device, &conversion);
    require_same_bytes(rank->context,
                       format_string(rank->context, "%s, declared %s and stored as %s", dtype_name(from),
                                     dtype_name(declared), dtype_name(stored)),
                       rig_fetch(rank, conversion.destination, bytes), (const char *)expected, bytes);
}

static void check_all_conversions(RigRank *rank, const void *argument UNUSED) {
    for (int from = 0; from < COUNT_OF(FLOAT_TYPES); from++) {
        for (int declared = 0; declared < COUNT_OF(FLOAT_TYPES); declared++) {
            check_conversion(rank, FLOAT_TYPES[from], FLOAT_TYPES[declared], DTYPE_F32);
            if (FLOAT_TYPES[declared] != DTYPE_F32)
                check_conversion(rank, FLOAT_TYPES[from], FLOAT_TYPES[declared], FLOAT_TYPES[declared]);
        }
    }
}

const char *check_conversions(Context *context, int variant UNUSED) {
    rig_run(rig_open(context, (RigSetup){.converts = true}), check_all_conversions, NULL);
    return NULL;
}

// Two threads of a rank take 4 MiB in a round, so the halves of the staging memory are each used twice.
enum { RANKS = 2, THREADS = 4, NO_FILE = DTYPE_COUNT };

static const struct {
    int file; // a DType, or NO_FILE
    DType declared, stored;
    int rows, columns, split_axis, bits;
    InitKind initializer;
} WEIGHTS[] = {
    {DTYPE_BF16, DTYPE_F32, DTYPE_F32, 301, 777, .split_axis = 1},
    {DTYPE_BF16, DTYPE_BF16, DTYPE_BF16, 2500, 2049, .split_axis = 0},
    {DTYPE_F32, DTYPE_BF16, DTYPE_BF16, 199, 1001, .split_axis = 0},
    {DTYPE_F32, DTYPE_F32, DTYPE_F32, 999, 2500, .split_axis = 1},
    {DTYPE_F16, DTYPE_F16, DTYPE_F16, 7, 9999, .split_axis = NO_AXIS},
    {DTYPE_F32, DTYPE_F16, DTYPE_F32, 1, 3, .split_axis = 0}, // no rank has any of it
    {NO_FILE, DTYPE_BF16, DTYPE_BF16, 1001, 999, 1, .initializer = INIT_NORMAL},
    {NO_FILE, DTYPE_F32, DTYPE_F32, 5, 77, 0, .initializer = INIT_ZEROS},
    {NO_FILE, DTYPE_F32, DTYPE_F32, 999, 601, NO_AXIS, 4, INIT_ONES},
    {DTYPE_F16, DTYPE_BF16, DTYPE_BF16, 33, 555, .split_axis = 1},
};

static FormulaId add_formula(Context *context, Executable *executable, Formula formula) {
    VEC_PUSH(context, &executable->formulas, formula);
    return executable->formulas.count - 1;
}

static FormulaId add_constant(Context *context, Executable *executable, int64_t number) {
    return add_formula(context, executable, (Formula){FORMULA_CONSTANT, .number = number});
}

// Each rank takes half of the axis, rounded down.
static PortRange add_half(Context *context, Executable *executable, int64_t length) {
    FormulaId half = add_constant(context, executable, length / RANKS);
    FormulaId index = add_formula(context, executable, (Formula){FORMULA_INDEX, .number = MESH_TP});
    return (PortRange){add_formula(context, executable, (Formula){FORMULA_MULTIPLY, 0, index, half}), half};
}

static void add_weight(Context *context, Executable *executable, TensorSet *file, int index) {
    Extents whole = {2, {WEIGHTS[index].rows, WEIGHTS[index].columns}}, piece = whole;
    Port port = {format_string(context, "weight%d", index),
                 WEIGHTS[index].declared,
                 WEIGHTS[index].stored,
                 .buffer = executable->buffers.count,
                 .rank = whole.rank,
                 .optional = true,
                 .initializer = {.kind = WEIGHTS[index].initializer, .deviation = 1},
                 .bits = WEIGHTS[index].bits};
    for (int axis = 0; axis < whole.rank; axis++)
        port.sizes[axis] = add_constant(context, executable, whole.sizes[axis]);
    for (MeshAxis axis = 0; axis < MESH_AXES; axis++)
        port.splits[axis].axis = axis == MESH_TP ? WEIGHTS[index].split_axis : NO_AXIS;
    PortSplit *split = &port.splits[MESH_TP];
    if (split->axis != NO_AXIS) {
        VEC_PUSH(context, &split->ranges, add_half(context, executable, whole.sizes[split->axis]));
        piece.sizes[split->axis] /= RANKS;
    }
    FormulaId bytes = add_constant(context, executable, port_bytes(&port, extents_elements(&piece)));
    VEC_PUSH(context, &executable->buffers, ((Buffer){bytes, ARENA_PARAMETERS, .first_step = -1}));
    VEC_PUSH(context, &executable->parameters, port);
    if (WEIGHTS[index].file != NO_FILE)
        tensor_set_add_memory(file, port.name, (DType)WEIGHTS[index].file, &whole,
                              bit_patterns(context, (DType)WEIGHTS[index].file, extents_elements(&whole)));
}

typedef char *Pieces[RANKS][COUNT_OF(WEIGHTS)];

static void fetch_pieces(Rank *rank, Member *member, void *argument) {
    Pieces *pieces = argument;
    for (int i = 0; i < COUNT_OF(WEIGHTS); i++) {
        (*pieces)[member->index][i] = allocate(member->context, (size_t)rank->plan.bytes[i], 1);
        rank->kind->download(rank->device, (*pieces)[member->index][i], rank->pointers[i],
                             rank->plan.bytes[i]);
    }
}

static Session *load(Context *context, Executable executable, const TensorSet *weights, Pieces *pieces) {
    Session *session =
        session_create(context, duplicate(context, &executable, 1, sizeof executable),
                       (SessionOptions){.threads = THREADS, .timeout = 60, .weights = weights});
    session_bind(session, (const int64_t[]){0});
    session_on_ranks(session, fetch_pieces, pieces);
    return session;
}

static void compare_loading(Context *context, const char *what, const Executable *executable,
                            const TensorSet *weights, Pieces *expected) {
    Context *work = context_child(context);
    Pieces got;
    const Rank *first = session_rank(load(work, *executable, weights, &got), 0);
    for (int rank = 0; rank < RANKS; rank++)
        for (int i = 0; i < COUNT_OF(WEIGHTS); i++)
            require_same_bytes(work, format_string(work, "weight %d of rank %d, %s", i, rank, what),
                               got[rank][i], (*expected)[rank][i], first->plan.bytes[i]);
    context_destroy(work);
}

const char *check_loading(Context *parent, int target) {
    Context *context = context_quiet_child(parent);
    Executable executable = {.target = (Target)target,
                             .mesh = {.tp = RANKS, .dp = 1},
                             .controls = NO_BUFFER,
                             .random = NO_BUFFER,
                             .source = rig_module(context, NULL)};
    TensorSet *weights = tensor_set_create(context);
    for (int i = 0; i < COUNT_OF(WEIGHTS); i++)
        add_weight(context, &executable, weights, i);
    Executable plain = executable;
    plain.strategy.disabled_tunings = 1U << TUNING_PARALLEL_LOAD;
    Pieces expected;
    load(context, plain, weights, &expected);
    compare_loading(context, "in parallel", &executable, weights, &expected);
    if (target == TARGET_CUDA) {
        const char *architecture = cuda_architecture(context);
        executable.binary =
            (Binary){architecture, nvrtc_compile_for_driver(context, executable.source, architecture)};
        compare_loading(context, "converted on the host", &executable, weights, &expected);
    }
    return NULL;
}
