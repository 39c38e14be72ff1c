// cuDNN recognises attention as a pattern of small operations, and an equivalent formula may find no engine.
// These are the forms that its own frontend builds.
#include "tests/gpusim/cudnn/attention.h"

#include <string.h>

enum { FORWARD = 1, BACKWARD = 2, BOTH = 3 };
enum { MAX_OPERATIONS = 64, MAX_NAMES = 64, MAX_INPUTS = 3 };

// A tensor is the result of an operation on others, or comes from "memory" or the "host", or is the "same"
// as another. Rules of one name are alternatives.
typedef struct {
    int passes;
    const char *name;
    // Where it is: v virtual, m in memory, e either. Its type: f f32, x the 16-bit one, i i32, b boolean.
    // Its axes: b batch, h and g heads of queries and keys, q and k their rows, d and e the sizes of keys
    // and values.
    const char *form;
    const char *operation, *inputs[MAX_INPUTS];
} Rule;

static const Rule RULES[] = {
    {BOTH, "q", "mx bhqd", "memory", {0}},
    {BOTH, "k", "mx bgdk", "memory", {0}},
    {BOTH, "queries", "mi b111", "memory", {0}},
    {BOTH, "keys", "mi b111", "memory", {0}},
    {BOTH, "scale", "mf 1111", "host", {0}},
    {BOTH, "window", "mf 1111", "host", {0}},
    {BOTH, "pad_fill", "mf 1111", "host", {0}},
    {BOTH, "causal_fill", "mf 1111", "host", {0}},
    {BOTH, "window_fill", "mf 1111", "host", {0}},
    {BOTH, "products", "vf bhqk", "matmul", {"q", "k"}},
    {BOTH, "scores", "vf bhqk", "mul", {"products", "scale"}},

    {BOTH, "pad_row", "vi bhqk", "row", {"scores"}},
    {BOTH, "pad_column", "vi bhqk", "column", {"scores"}},
    {BOTH, "row_inside", "vb bhqk", "less", {"pad_row", "queries"}},
    {BOTH, "column_inside", "vb bhqk", "less", {"pad_column", "keys"}},
    {BOTH, "inside", "vb bhqk", "and", {"row_inside", "column_inside"}},
    {BOTH, "padded", "vf bhqk", "select", {"scores", "pad_fill", "inside"}},
    {BOTH, "padded", NULL, "same", {"scores"}},

    {FORWARD, "unmasked", NULL, "same", {"padded"}},
    {BACKWARD, "unmasked", "vf bhqk", "sub", {"padded", "lse"}},
    {BOTH, "causal_row", "vi bhqk", "row", {"unmasked"}},
    {BOTH, "causal_column", "vi bhqk", "column", {"unmasked"}},
    {BOTH, "earlier", "vb bhqk", "at_least", {"causal_row", "causal_column"}},
    {FORWARD, "past_row", "vi bhqk", "add", {"causal_row", "keys"}},
    {FORWARD, "own_column", "vi bhqk", "sub", {"past_row", "queries"}},
    {FORWARD, "earlier", "vb bhqk", "at_least", {"own_column", "causal_column"}},
    {BOTH, "causal", "vf bhqk", "select", {"unmasked", "causal_fill", "earlier"}},
    {BOTH, "causal", NULL, "same", {"unmasked"}},
    {BOTH, "window_row", "vf bhqk", "row", {"causal"}},
    {BOTH, "window_column", "vf bhqk", "column", {"causal"}},
    {BOTH, "reach", "vf bhqk", "add", {"window_column", "window"}},
    {BOTH, "near", "vb bhqk", "greater", {"reach", "window_row"}},
    {BOTH, "masked", "vf bhqk", "select", {"causal", "window_fill", "near"}},
    {BOTH, "masked", NULL, "same", {"causal"}},

    {FORWARD, "v", "mx bgke", "memory", {0}},
    {FORWARD, "top", "vf bhq1", "max", {"masked"}},
    {FORWARD, "shifted", "vf bhqk", "sub", {"masked", "top"}},
    {FORWARD, "powers", "vf bhqk", "exp", {"shifted"}},
    {FORWARD, "total", "vf bhq1", "sum", {"powers"}},
    {FORWARD, "log_total", "vf bhq1", "log", {"total"}},
    {FORWARD, "lse", "mf bhq1", "add", {"top", "log_total"}},
    {FORWARD, "p", "vx bhqk", "div", {"powers", "total"}},
    {FORWARD, "o", "mx bhqe", "matmul", {"p", "v"}},

    {BACKWARD, "v", "mx bgek", "memory", {0}},
    {BACKWARD, "o", "mx bhqe", "memory", {0}},
    {BACKWARD, "do", "mx bhqe", "memory", {0}},
    {BACKWARD, "lse", "mf bhq1", "memory", {0}},
    {BACKWARD, "keep_rate", "mf 1111", "host", {0}},
    {BACKWARD, "ds_scale", "mf 1111", "host", {0}},
    {BACKWARD, "do_o", "vf bhqe", "mul", {"do", "o"}},
    {BACKWARD, "do_o_sums", "vf bhq1", "sum", {"do_o"}},
    {BACKWARD, "delta", "mf bhq1", "mul", {"do_o_sums", "keep_rate"}},
    {BACKWARD, "p", "vf bhqk", "exp", {"masked"}},
    {BACKWARD, "p_turned", "vx bhkq", "transpose", {"p"}},
    {BACKWARD, "dv_heads", "ex bhke", "matmul", {"p_turned", "do"}},
    {BACKWARD, "dv", "mx bgke", "matmul", {"p_turned", "do"}},
    {BACKWARD, "dv", "mx bgke", "sum", {"dv_heads"}},
    {BACKWARD, "dp", "vf bhqk", "matmul", {"do", "v"}},
    {BACKWARD, "dp_shifted", "vf bhqk", "sub", {"dp", "delta"}},
    {BACKWARD, "ds_unscaled", "vf bhqk", "mul", {"dp_shifted", "p"}},
    {BACKWARD, "ds", "vf bhqk", "mul", {"ds_unscaled", "ds_scale"}},
    {BACKWARD, "ds_turned", "vx bhkq", "transpose", {"ds"}},
    {BACKWARD, "dk_heads", "ex bhkd", "matmul", {"ds_turned", "q"}},
    {BACKWARD, "dk", "mx bgkd", "matmul", {"ds_turned", "q"}},
    {BACKWARD, "dk", "mx bgkd", "sum", {"dk_heads"}},
    {BACKWARD, "k_turned", "vf bgkd", "transpose", {"k"}},
    {BACKWARD, "dq_sums", "mf bhqd", "matmul", {"ds", "k_turned"}},
    {BACKWARD, "dq", "mx bhqd", "matmul", {"ds", "k_turned"}},
    {BACKWARD, "dq", "mx bhqd", "identity", {"dq_sums"}},
};

typedef struct {
    const char *name;
    const Descriptor *inputs[MAX_INPUTS], *result;
    const Descriptor *lengths[3]; // that bound a matmul's m, n and k
} Operation;

typedef struct {
    const Rule *rule;
    const Descriptor *tensor;
} Binding;

// A rule that fails gives back what it had bound.
typedef struct {
    Binding bindings[MAX_NAMES];
    int count, operations;
    int64_t sizes['z' - 'a' + 1];
    cudnnDataType_t narrow_type; // f32 until it is known
} Bound;

typedef struct {
    Operation operations[MAX_OPERATIONS];
    int64_t count;
    int pass;
    Bound bound;
    int furthest;
    const char *obstacle; // the rule that failed when most operations had matched
} Match;

static const char *pointwise_name(const Descriptor *how, cudnnDataType_t result_type) {
#define MODE(mode, name) [CUDNN_POINTWISE_##mode] = name
    static const char *const names[] = {
        MODE(ADD, "add"),
        MODE(SUB, "sub"),
        MODE(MUL, "mul"),
        MODE(DIV, "div"),
        MODE(EXP, "exp"),
        MODE(LOG, "log"),
        MODE(CMP_LT, "less"),
        MODE(CMP_GT, "greater"),
        MODE(CMP_GE, "at_least"),
        MODE(LOGICAL_AND, "and"),
        MODE(BINARY_SELECT, "select"),
        MODE(IDENTITY, "identity"),
    };
    cudnnPointwiseMode_t mode = VALUE_OF(cudnnPointwiseMode_t, how, POINTWISE_MODE);
    cudnnDataType_t math = VALUE_OF(cudnnDataType_t, how, POINTWISE_MATH_PREC);
    if (math != (result_type == CUDNN_DATA_BOOLEAN ? CUDNN_DATA_BOOLEAN : CUDNN_DATA_FLOAT) &&
        (math != CUDNN_DATA_INT32 || result_type != math))
        return NULL;
    int64_t axis = VALUE_OF(int64_t, how, POINTWISE_AXIS);
    if (mode == CUDNN_POINTWISE_GEN_INDEX)
        return axis == AXIS_ROW ? "row" : axis == AXIS_COLUMN ? "column" : NULL;
    return (unsigned)mode < COUNT_OF(names) ? names[mode] : NULL;
}

static bool is_one(const Descriptor *operation, cudnnBackendAttributeName_t alpha) {
    const float *value = attribute_values(operation, alpha, &(int64_t){0});
    return !value || *value == 1;
}

static cudnnDataType_t type_of(const Descriptor *tensor) {
    return VALUE_OF(cudnnDataType_t, tensor, TENSOR_DATA_TYPE);
}

static int64_t id_of(const Descriptor *tensor) {
    return VALUE_OF(int64_t, tensor, TENSOR_UNIQUE_ID);
}

static const int64_t *sizes_of(const Descriptor *tensor) {
    return attribute_value(tensor, CUDNN_ATTR_TENSOR_DIMENSIONS);
}

static const int64_t *strides_of(const Descriptor *tensor) {
    return attribute_value(tensor, CUDNN_ATTR_TENSOR_STRIDES);
}

static bool has_four_axes(const Descriptor *tensor) {
    int64_t axes = 0;
    attribute_values(tensor, CUDNN_ATTR_TENSOR_DIMENSIONS, &axes);
    return axes == AXES;
}

static bool is_same(const Descriptor *a, const Descriptor *b) {
    return a == b || (a && b && id_of(a) == id_of(b));
}

// Its name is NULL if no pattern has such an operation.
static Operation read_operation(const Descriptor *descriptor) {
#define PART(kind, name) CHILD_OF(descriptor, OPERATION_##kind##_##name)
    if (descriptor->kind == KIND(OPERATION_RESHAPE))
        return (Operation){"transpose", {PART(RESHAPE, XDESC)}, .result = PART(RESHAPE, YDESC)};
    if (descriptor->kind == KIND(OPERATION_MATMUL)) {
        bool wide = VALUE_OF(cudnnDataType_t, PART(MATMUL, DESC), MATMUL_COMP_TYPE) == CUDNN_DATA_FLOAT;
        return (Operation){wide ? "matmul" : NULL,
                           {PART(MATMUL, ADESC), PART(MATMUL, BDESC)},
                           PART(MATMUL, CDESC),
                           {PART(MATMUL, GEMM_M_OVERRIDE_DESC), PART(MATMUL, GEMM_N_OVERRIDE_DESC),
                            PART(MATMUL, GEMM_K_OVERRIDE_DESC)}};
    }
    if (descriptor->kind == KIND(OPERATION_REDUCTION)) {
        const Descriptor *how = PART(REDUCTION, DESC);
        cudnnReduceTensorOp_t op = VALUE_OF(cudnnReduceTensorOp_t, how, REDUCTION_OPERATOR);
        const char *name = op == CUDNN_REDUCE_TENSOR_ADD   ? "sum"
                           : op == CUDNN_REDUCE_TENSOR_MAX ? "max"
                                                           : NULL;
        bool wide = VALUE_OF(cudnnDataType_t, how, REDUCTION_COMP_TYPE) == CUDNN_DATA_FLOAT;
        return (Operation){wide ? name : NULL, {PART(REDUCTION, XDESC)}, .result = PART(REDUCTION, YDESC)};
    }
    const char *name = pointwise_name(PART(POINTWISE, PW_DESCRIPTOR), type_of(PART(POINTWISE, YDESC)));
    bool plain = is_one(descriptor, CUDNN_ATTR_OPERATION_POINTWISE_ALPHA1) &&
                 is_one(descriptor, CUDNN_ATTR_OPERATION_POINTWISE_ALPHA2);
    return (Operation){plain ? name : NULL,
                       {PART(POINTWISE, XDESC), PART(POINTWISE, BDESC), PART(POINTWISE, TDESC)},
                       .result = PART(POINTWISE, YDESC)};
}

static const Operation *producer_of(const Match *match, const Descriptor *tensor) {
    for (int i = 0; i < match->count; i++)
        if (is_same(match->operations[i].result, tensor))
            return &match->operations[i];
    return NULL;
}

static const Binding *find_binding(const Match *match, const char *name) {
    for (int i = 0; i < match->bound.count; i++)
        if (!strcmp(match->bound.bindings[i].rule->name, name))
            return &match->bound.bindings[i];
    return NULL;
}

static const char *axes_of(const Rule *rule) {
    return rule->form + strlen("vf ");
}

static bool match_form(Bound *bound, const Rule *rule, const Descriptor *tensor) {
    cudnnDataType_t type = type_of(tensor);
    bool narrow = type == CUDNN_DATA_BFLOAT16 || type == CUDNN_DATA_HALF;
    if (narrow && bound->narrow_type == CUDNN_DATA_FLOAT)
        bound->narrow_type = type;
    int letter = type == CUDNN_DATA_FLOAT     ? 'f'
                 : type == CUDNN_DATA_INT32   ? 'i'
                 : type == CUDNN_DATA_BOOLEAN ? 'b'
                 : type == bound->narrow_type ? 'x'
                                              : '?';
    if (letter != rule->form[1] || rule->form[0] == (VALUE_OF(bool, tensor, TENSOR_IS_VIRTUAL) ? 'm' : 'v') ||
        VALUE_OF(bool, tensor, TENSOR_IS_BY_VALUE) != !strcmp(rule->operation, "host") ||
        !has_four_axes(tensor))
        return false;
    for (int axis = 0; axis < AXES; axis++) {
        char name = axes_of(rule)[axis];
        int64_t one = 1, *size = name == '1' ? &one : &bound->sizes[name - 'a'];
        if (*size && *size != sizes_of(tensor)[axis])
            return false;
        *size = sizes_of(tensor)[axis];
    }
    return true;
}

// A reshape transposes only through its strides.
static bool transposes(const Operation *operation) {
    const int64_t *from = strides_of(operation->inputs[0]), *to = strides_of(operation->result);
    return from[AXIS_BATCH] == to[AXIS_BATCH] && from[AXIS_HEAD] == to[AXIS_HEAD] &&
           from[AXIS_ROW] == to[AXIS_COLUMN] && from[AXIS_COLUMN] == to[AXIS_ROW];
}

static bool match_name(Match *match, const char *name, const Descriptor *tensor);

static bool match_rule(Match *match, const Rule *rule, const Descriptor *tensor) {
    if (!strcmp(rule->operation, "same"))
        return match_name(match, rule->inputs[0], tensor);
    const Operation *operation = producer_of(match, tensor);
    if (!match_form(&match->bound, rule, tensor))
        return false;
    if (!rule->inputs[0])
        return !operation;
    if (!operation || !operation->name || strcmp(operation->name, rule->operation) != 0)
        return false;
    match->bound.operations++;
    for (int i = 0; i < MAX_INPUTS; i++)
        if (rule->inputs[i] ? !match_name(match, rule->inputs[i], operation->inputs[i])
                            : operation->inputs[i] != NULL)
            return false;
    return strcmp(rule->operation, "transpose") != 0 || transposes(operation);
}

static bool match_name(Match *match, const char *name, const Descriptor *tensor) {
    const Binding *known = find_binding(match, name);
    if (known || !tensor)
        return known && is_same(known->tensor, tensor);
    for (const Rule *rule = RULES; rule < RULES + COUNT_OF(RULES); rule++) {
        if (!(rule->passes & match->pass) || strcmp(rule->name, name) != 0)
            continue;
        Bound before = match->bound;
        if (match_rule(match, rule, tensor)) {
            match->bound.bindings[match->bound.count++] = (Binding){rule, tensor};
            return true;
        }
        if (match->bound.operations > match->furthest) {
            match->furthest = match->bound.operations;
            match->obstacle = name;
        }
        match->bound = before;
    }
    return false;
}

static bool match_result(Match *match, const char *name) {
    match->furthest = -1;
    for (int i = 0; i < match->count; i++)
        if (match_name(match, name, match->operations[i].result))
            return true;
    return false;
}

static const Descriptor *length_of(const Match *match, char axis) {
    const Binding *binding =
        axis == 'q' || axis == 'k' ? find_binding(match, axis == 'q' ? "queries" : "keys") : NULL;
    return binding ? binding->tensor : NULL;
}

// With lengths, each matmul must be told which of them bound its sizes.
static bool check_lengths(const Match *match, const Binding *product, const Operation *operation) {
    const Rule *left = find_binding(match, product->rule->inputs[0])->rule;
    const char axes[] = {axes_of(product->rule)[AXIS_ROW], axes_of(product->rule)[AXIS_COLUMN],
                         axes_of(left)[AXIS_COLUMN]};
    for (int i = 0; i < COUNT_OF(axes); i++)
        REQUIRE(is_same(operation->lengths[i], length_of(match, axes[i])), false,
                "the matmul for '%s' has the wrong override of %c", product->rule->name, "mnk"[i]);
    return true;
}

static bool check_operations(const Match *match) {
    for (const Operation *operation = match->operations; operation < match->operations + match->count;
         operation++) {
        const Binding *binding = match->bound.bindings, *end = binding + match->bound.count;
        while (binding < end && !is_same(binding->tensor, operation->result))
            binding++;
        REQUIRE(binding < end && producer_of(match, operation->result) == operation, false,
                "operation %td is no part of a known form of attention", operation - match->operations);
        if (!strcmp(operation->name, "matmul") && !check_lengths(match, binding, operation))
            return false;
    }
    int64_t heads = match->bound.sizes['h' - 'a'], key_heads = match->bound.sizes['g' - 'a'];
    REQUIRE(heads % key_heads == 0, false, "%ld heads cannot share %ld heads of keys", heads, key_heads);
    bool grouped = match->pass == BACKWARD && heads != key_heads;
    REQUIRE(grouped == !!find_binding(match, "dk_heads") && grouped == !!find_binding(match, "dv_heads"),
            false, "dk and dv must be summed over heads if, and only if, heads share keys");
    return true;
}

static Tensor read_tensor(const char *name, const Descriptor *descriptor, bool transposed) {
    cudnnDataType_t type = type_of(descriptor);
    Tensor tensor = {.name = name,
                     .id = id_of(descriptor),
                     .alignment = VALUE_OF(int64_t, descriptor, TENSOR_BYTE_ALIGNMENT),
                     .dtype = type == CUDNN_DATA_BFLOAT16 ? DTYPE_BF16
                              : type == CUDNN_DATA_HALF   ? DTYPE_F16
                              : type == CUDNN_DATA_INT32  ? DTYPE_I32
                              : type == CUDNN_DATA_INT64  ? DTYPE_I64
                                                          : DTYPE_F32,
                     .by_value = VALUE_OF(bool, descriptor, TENSOR_IS_BY_VALUE)};
    for (int axis = 0; axis < AXES; axis++) {
        int from = transposed && axis >= AXIS_ROW ? AXIS_ROW + AXIS_COLUMN - axis : axis;
        tensor.sizes[axis] = sizes_of(descriptor)[from];
        tensor.strides[axis] = strides_of(descriptor)[from];
    }
    return tensor;
}

static bool read_operand(const Binding *binding, Operand *operand) {
    const Rule *rule = binding->rule;
    operand->tensor = read_tensor(rule->name, binding->tensor, axes_of(rule)[AXIS_COLUMN] == 'k');
    operand->tensor.of_keys = strchr(axes_of(rule), 'k');
    operand->tensor.written = rule->inputs[0];
    const Descriptor *offsets = CHILD_OF(binding->tensor, TENSOR_RAGGED_OFFSET_DESC);
    if (!offsets)
        return true;
    const int64_t sizes[AXES] = {operand->tensor.sizes[AXIS_BATCH] + 1, 1, 1, 1};
    REQUIRE(has_four_axes(offsets) && !memcmp(sizes_of(offsets), sizes, sizeof sizes) &&
                (type_of(offsets) == CUDNN_DATA_INT32 || type_of(offsets) == CUDNN_DATA_INT64),
            false, "the offsets of '%s' must be %ld x 1 x 1 x 1 integers", rule->name, sizes[0]);
    operand->offsets = read_tensor("a table of offsets", offsets, false);
    return true;
}

bool match_attention(const Descriptor *graph, Attention *attention) {
    Match match = {.pass = FORWARD};
    Descriptor *const *descriptors = attribute_values(graph, CUDNN_ATTR_OPERATIONGRAPH_OPS, &match.count);
    REQUIRE(match.count <= MAX_OPERATIONS, false, "no attention has %ld operations", match.count);
    for (int i = 0; i < match.count; i++) {
        match.operations[i] = read_operation(descriptors[i]);
        if (descriptors[i]->kind == KIND(OPERATION_RESHAPE))
            match.pass = BACKWARD;
    }
    bool found = match.pass == FORWARD
                     ? match_result(&match, "o")
                     : match_result(&match, "dv") && match_result(&match, "dk") && match_result(&match, "dq");
    REQUIRE(found, false,
            "the graph is no known form of attention: it parts from them near '%s' of patterns.c",
            match.obstacle);
    if (match.pass == FORWARD)
        match_result(&match, "lse"); // which inference leaves out
    if (!check_operations(&match))
        return false;
#define ROLE_NAME(role, name) name,
    static const char *const names[] = {ROLE_TABLE(ROLE_NAME)};
    *attention = (Attention){.aligns_ends = find_binding(&match, "own_column") != NULL};
    for (Role role = 0; role < ROLE_COUNT; role++) {
        const Binding *binding = find_binding(&match, names[role]);
        if (binding && !VALUE_OF(bool, binding->tensor, TENSOR_IS_VIRTUAL) &&
            !read_operand(binding, &attention->operands[role]))
            return false;
    }
    return true;
}
