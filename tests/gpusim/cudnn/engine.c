// Which problems have an engine, and its workspace, as the heuristics of cuDNN 9.19 answer for each kind of
// GPU.
#include "tests/gpusim/cudnn/attention.h"

enum { VECTOR_BYTES = 16, HOPPER = 90 };

static int64_t round_up_to(int64_t number, int64_t step) {
    return (number + step - 1) / step * step;
}

static bool is_dense(const Tensor *tensor) {
    int64_t stride = 1;
    for (int axis = AXES - 1; axis >= 0; stride *= tensor->sizes[axis--])
        if (tensor->strides[axis] != stride)
            return false;
    return true;
}

static bool check_layout(const Attention *attention, Role role) {
    const Tensor *tensor = tensor_of(attention, role);
    bool ragged = attention->operands[role].offsets.name;
    if (!tensor->name || tensor->by_value || !DTYPE_INFO[tensor->dtype].is_float)
        return true;
    REQUIRE(tensor->alignment >= VECTOR_BYTES, false, "'%s' must promise an alignment of %d bytes",
            tensor->name, VECTOR_BYTES);
    REQUIRE(!ragged || has(attention, ROLE_QUERIES), false, "'%s' is ragged, but there are no lengths",
            tensor->name);
    REQUIRE(ragged || (role != ROLE_DELTA && role != ROLE_DQ_SUMS) || is_dense(tensor), false,
            "'%s' must be dense or ragged", tensor->name);
    if (role == ROLE_LSE || role == ROLE_DELTA) {
        REQUIRE(ragged || tensor->strides[AXIS_ROW] == 1, false, "the rows of '%s' must have a stride of 1",
                tensor->name);
        return true;
    }
    for (int axis = 0; axis < AXES; axis++)
        REQUIRE(axis == AXIS_COLUMN ? tensor->strides[axis] == 1
                                    : tensor->strides[axis] * dtype_bytes(tensor->dtype) % VECTOR_BYTES == 0,
                false, "the strides of '%s' must be 1 within a head, and else multiples of %d bytes",
                tensor->name, VECTOR_BYTES);
    return true;
}

// These are the real library's ordinary limits, so they are met in silence.
static bool is_supported(const Attention *attention) {
    int64_t architecture = sim_settings.architecture;
    bool backward = has(attention, ROLE_DQ);
    for (Role role = ROLE_K; role <= ROLE_V; role++) {
        int64_t size = tensor_of(attention, role)->sizes[AXIS_COLUMN];
        if (size % 8 || size > (backward && architecture != HOPPER ? 128 : 256))
            return false;
    }
    if (backward && has(attention, ROLE_QUERIES) && architecture != HOPPER &&
        (!has(attention, ROLE_DQ_SUMS) || architecture >= 120))
        return false;
    return architecture >= 80;
}

static int64_t workspace_bytes(const Attention *attention) {
    const int64_t *q = tensor_of(attention, ROLE_Q)->sizes, *v = tensor_of(attention, ROLE_V)->sizes;
    int64_t architecture = sim_settings.architecture, heads = q[AXIS_BATCH] * q[AXIS_HEAD];
    bool hopper = architecture == HOPPER, has_tensor_maps = architecture >= HOPPER && architecture < 120;
    bool packed = attention->operands[ROLE_Q].offsets.name, atomic = has(attention, ROLE_DQ_SUMS);
    if (!has(attention, ROLE_DQ))
        return packed && has_tensor_maps ? 17152 : hopper ? 256 : 0;
    int64_t bytes = 256;
    if (packed)
        bytes += (q[AXIS_BATCH] / 2 + 1) * (!attention->operands[ROLE_DELTA].offsets.name ? 512
                                            : atomic                                      ? 896
                                                                                          : 768);
    if (q[AXIS_HEAD] != v[AXIS_HEAD] && !has(attention, ROLE_DK_HEADS))
        bytes += 2 * heads * v[AXIS_ROW] * (q[AXIS_COLUMN] + v[AXIS_COLUMN]);
    if (atomic)
        return bytes + (has_tensor_maps ? 0 : 4 * heads * q[AXIS_ROW] * q[AXIS_COLUMN]);
    // All of ds, in 16 bits.
    return bytes + 2 * heads * round_up_to(q[AXIS_ROW], 64) * round_up_to(v[AXIS_ROW], hopper ? 128 : 64);
}

bool choose_engine(Attention *attention) {
    if (sim_settings.fault == FAULT_CUDNN_NO_ENGINE || !is_supported(attention))
        return false;
    for (Role role = 0; role < ROLE_COUNT; role++)
        if (!check_layout(attention, role))
            return false;
    attention->workspace_bytes = workspace_bytes(attention);
    return true;
}
