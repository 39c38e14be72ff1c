// What the runtime executes and `compile` stores: one list of steps for all ranks, with sizes as
// formulas of the dims and the rank.
#ifndef SHARDC_PROGRAM_EXECUTABLE_H
#define SHARDC_PROGRAM_EXECUTABLE_H

#include "ir/model.h"
#include "ir/origin.h"
#include "ir/recipe.h"
#include "support/text.h"

typedef enum { TARGET_CPU, TARGET_CUDA, TARGET_COUNT } Target;

static inline const char *target_name(Target target) {
    return target == TARGET_CUDA ? "cuda" : "cpu";
}

// An index into the formulas. A formula refers only to earlier ones.
typedef int FormulaId;

typedef enum {
    FORMULA_CONSTANT, // `number`
    FORMULA_DIM,      // dim `number`
    FORMULA_INDEX,    // the rank's index on mesh axis `number`, or one of the micro-batch's
    FORMULA_ADD,
    FORMULA_MULTIPLY,
    FORMULA_MINIMUM,
    FORMULA_QUOTIENT, // `left` / `number`, rounded down
    FORMULA_KINDS,
} FormulaKind;

typedef struct {
    FormulaKind kind;
    int64_t number;
    FormulaId left, right;
} Formula;

// `numerator` must be a multiple of `denominator`, and at least `least`.
typedef struct {
    FormulaId numerator;
    int64_t denominator, least;
    const char *size, *site; // for the message
    int64_t most;            // if not 0, it is a limit on positions, as in a Requirement, and `size` says why
} Condition;

enum { NO_BUFFER = -1 };

// Buffers are planned and allocated apart by how long they keep their contents.
typedef enum {
    ARENA_WORK,       // within a routine
    ARENA_PARAMETERS, // and moments; they stay when the dims change
    ARENA_CACHE,      // keys and values; they stay until new texts begin
    ARENAS,
} Arena;

typedef struct {
    FormulaId bytes;
    Arena arena;
    bool dropped;              // by program_select_outputs
    int first_step, last_step; // -1 is before the run, and the step count is after it
} Buffer;

typedef struct {
    int buffer;
    FormulaId offset; // in bytes
    bool written;
    FormulaId bytes; // that the step reaches through it, for predictions
} Address;

// A collective has one or more transfers, which travel together. Each has two addresses, its source and its
// destination, and one size: the elements of a block, equal on all ranks of the group.
typedef enum {
    STEP_KERNEL,        // sizes: KERNEL_ITEMS, KERNEL_ITEM_COST, then the kernel's own
    STEP_MATMUL,        // addresses: A, B, C; sizes: MATMUL_*
    STEP_ALLREDUCE_SUM, // one block
    STEP_ALLREDUCE_MAX, // likewise; a NaN wins
    STEP_ALLGATHER,     // the destination has a block for each rank
    STEP_REDUCESCATTER, // the source has; it sums floats
    STEP_KINDS,
} StepKind;

// Items are independent: the CPU distributes them to threads, and CUDA gives each a block. An item's cost is
// about the elements that it covers.
enum { KERNEL_ITEMS, KERNEL_ITEM_COST, KERNEL_OWN_SIZES };

// C[batch][m, n] = A[batch][m, k] B[batch][k, n], row-major, in elements. A transposed operand is stored
// as [k, m] or [n, k]. C is dense. A batch stride may be 0.
enum {
    MATMUL_BATCH,
    MATMUL_M,
    MATMUL_N,
    MATMUL_K,
    MATMUL_A_LEADING,
    MATMUL_B_LEADING,
    MATMUL_A_STRIDE,
    MATMUL_B_STRIDE,
    MATMUL_SIZES,
};

// On CUDA a matmul may have an epilogue: C = activation(A B + bias), or else C += A B. The bias is one row of
// C's type, at a further address. One that accumulates has a further size, and replaces C where that is 0.
enum { MATMUL_BIAS_ADDRESS = 3, MATMUL_KEEPS_TOTAL = MATMUL_SIZES };

typedef enum { ACTIVATION_NONE, ACTIVATION_GELU, ACTIVATIONS } Activation; // GELU by tanh

// A kernel step may have members: kernels that do not depend on each other, and share its launch. Its
// addresses and sizes are then theirs, one member after another.
typedef struct {
    int kernel;
    int end_address, end_size;
} StepMember;

// Its own kernel takes a table in device memory, and the count of members as an int. The table has a row for
// each member, one more that holds the count of blocks, and then each member's arguments, of 64 bits each.
typedef struct {
    int64_t first_block, kernel;
    int64_t first_argument; // in words from the start of the table
} MergedRow;

typedef struct {
    StepKind kind;
    int kernel;
    DType dtype, result_dtype; // of the first address and of the result; in 16 bits only on CUDA
    bool transpose_a, transpose_b;
    MeshAxis mesh_axis;
    // If not 0, this collective runs beside the steps that follow, and must end before the step of this index
    // starts. That is at most the end of its segment.
    int needed_by;
    VEC(Address) addresses;
    VEC(FormulaId) sizes;
    const char *layer, *site;
    VEC(StepMember) members;
    Activation activation;
    // For pictures. A program file keeps neither.
    Phase phase;
    const Origin *origins; // of a collective, by transfer
} Step;

static inline bool matmul_has_bias(const Step *step) {
    return step->addresses.count > MATMUL_BIAS_ADDRESS;
}

// With these sizes.
static inline bool matmul_keeps_total(const Step *step, const int64_t *sizes) {
    return step->sizes.count > MATMUL_KEEPS_TOTAL && sizes[MATMUL_KEEPS_TOTAL] != 0;
}

static inline bool step_is_collective(const Step *step) {
    return step->kind >= STEP_ALLREDUCE_SUM;
}

// The parts of a step have nothing to do with each other: its members, its transfers, or else the step alone.
static inline int step_part_count(const Step *step) {
    return step->members.count ? step->members.count : step_is_collective(step) ? step->sizes.count : 1;
}

// Its lists point into the step's.
static inline Step step_part(const Step *step, int index) {
    if (!step->members.count && !step_is_collective(step))
        return *step;
    StepMember before = {0, 2 * index, index}, own = {step->kernel, 2 * index + 2, index + 1};
    if (step->members.count) {
        before = index ? step->members.items[index - 1] : (StepMember){0};
        own = step->members.items[index];
    }
    Step part = *step;
    part.kernel = own.kernel;
    part.members.count = 0;
    part.addresses.items += before.end_address;
    part.addresses.count = own.end_address - before.end_address;
    part.sizes.items += before.end_size;
    part.sizes.count = own.end_size - before.end_size;
    return part;
}

// Appends a member, or a transfer to a collective.
static inline void step_add_part(Context *context, Step *step, const Step *part) {
    VEC_EACH (address, &part->addresses)
        VEC_PUSH(context, &step->addresses, *address);
    VEC_EACH (size, &part->sizes)
        VEC_PUSH(context, &step->sizes, *size);
    if (step->kind == STEP_KERNEL)
        VEC_PUSH(context, &step->members,
                 (StepMember){part->kernel, step->addresses.count, step->sizes.count});
}

// A routine runs its segments in order. A repeated segment runs once for each micro-batch, in order, with
// formulas worked out for that one. A micro-batch is a stretch of the rank's samples, which are all on the
// device.
typedef struct {
    Routine routine;
    bool repeated;
    int first_step, end_step;
} Segment;

// On the CPU: void name(void *const *addresses, const int64_t *own_sizes, int64_t first_item, int64_t
// end_item). On CUDA it takes each address and then each own size as an argument, and loops over the items
// that the grid does not cover. One that is only ever a member has no entry of its own.
typedef struct {
    const char *name;
    int block_threads; // CUDA
    // For predictions: the vector operations for an element, and attention's flops for a unit of item cost.
    int operations, product_flops;
} KernelEntry;

typedef struct {
    FormulaId start, length;
} PortRange;

typedef struct {
    int axis;              // or NO_AXIS
    VEC(PortRange) ranges; // of what the earlier axes of the mesh leave of it
} PortSplit;

// An input, a parameter or an output: the whole tensor, and the dense piece of it that a rank holds.
typedef struct {
    const char *name;
    DType declared;
    int buffer; // NO_BUFFER if no wanted output needs it
    int rank;
    FormulaId sizes[MAX_AXES];
    const char *shape; // as the source has it
    PortSplit splits[MESH_AXES];
    Initializer initializer;
    Names aliases;
    bool optional;       // weights may lack it
    const char *teacher; // under layer reduction, its name in the teacher; else NULL
    int bits;            // of a packed weight, whose piece lies as codegen/cpu/kernels/packed.c says; else 0
} Port;

typedef VEC(Port) Ports;

// The ids in a port must lie in [0, count), or be the ignored one.
typedef struct {
    int input; // checked before the run; if -1, `computed` is checked after it
    Port computed;
    FormulaId count;
    bool has_ignored;
    int64_t ignored;
    const char *user, *site;
} Guard;

// A line of `shardc ops`.
typedef struct {
    const char *type, *layer;
    int mesh_axis; // of a collective, else NO_AXIS
} ListedOp;

typedef VEC(ListedOp) Listing;

typedef struct {
    const char *path, *style;
    const char
        *stated; // as a shard line has it, with any parts; "" if only a tied weight can give that style
    unsigned techniques; // a bit for each
} ListedLayer;

// Compiled kernels: a shared object or a cubin.
typedef struct {
    const char *architecture; // such as "x86-64-v3" or "sm_90"
    Bytes code;               // empty if nothing is compiled yet
} Binary;

typedef struct {
    Target target;
    Recipe recipe;
    Mesh mesh;
    Strategy strategy;
    CompressionSummary compression;
    VEC(Dim) dims;
    Constants constants;
    VEC(Formula) formulas;
    VEC(Condition) conditions;
    VEC(Buffer) buffers;
    VEC(Step) steps;
    VEC(Segment) segments;
    VEC(KernelEntry) kernels;
    Ports inputs, parameters, outputs;
    Ports moments;        // the optimizer's, such as NAME.exp_avg; they start at 0
    int controls, random; // buffers, or NO_BUFFER, that are filled before each routine, as inputs are
    InputRules input_rules;
    VEC(Guard) guards;
    Listing sharded_ops;
    VEC(ListedLayer) layers;
    const char *source; // of all kernels
    Binary binary;
} Executable;

// The name of its kernel, or of the op that it stands for.
const char *step_type(const Executable *executable, const Step *step);

// Or NULL.
static inline const Port *find_port(const Ports *ports, const char *name) {
    VEC_EACH (port, ports)
        if (strcmp(port->name, name) == 0)
            return port;
    return NULL;
}

// How a parameter or a cache lies in memory. Only generation on CUDA keeps them in 16 bits.
static inline DType executable_kept_type(const Executable *executable, DType declared) {
    const Recipe *recipe = &executable->recipe;
    bool narrow = executable->target == TARGET_CUDA && recipe->generates && declared == recipe->precision;
    return narrow ? declared : dtype_computed(declared);
}

// Of the whole tensors of a collective with these sizes: what a gather gives, or what the others take.
static inline int64_t collective_bytes(const Executable *executable, const Step *step, const int64_t *sizes) {
    int64_t elements = 0,
            blocks = step->kind >= STEP_ALLGATHER ? mesh_degree(executable->mesh, step->mesh_axis) : 1;
    for (int i = 0; i < step->sizes.count; i++)
        elements += sizes[i];
    return elements * blocks * dtype_bytes(step->dtype);
}

static inline bool executable_checks_computed_ids(const Executable *executable) {
    VEC_EACH (guard, &executable->guards)
        if (guard->input < 0)
            return true;
    return false;
}

static inline bool executable_has_matmul(const Executable *executable) {
    VEC_EACH (step, &executable->steps)
        if (step->kind == STEP_MATMUL)
            return true;
    return false;
}

#endif
