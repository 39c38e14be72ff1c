// The implementations of attention and its gradient.
#include "codegen/cuda/fast_paths.h"
#include "codegen/cuda/parts.h"

enum { WARP_ROWS = 4 }; // as in attention_tiles.cu

enum { MMA_DEPTH = 16, WIDEST_NARROW_HEAD = 128 }; // as in tensor_tiles.cu

// On tensor cores, a wide head has the last two instead of the one before them.
typedef enum {
    PASS_FORWARD,
    PASS_QUERY_GRAD,
    PASS_KEY_GRAD,
    PASS_K_GRAD,
    PASS_V_GRAD,
    ATTENTION_PASSES
} AttentionPass;

// Blocks own positions of `side`, and write results `first` to `end` - 1.
static const struct {
    const char *name;
    TiledSlot side;
    int first, end;
} KERNELS[ATTENTION_PASSES] = {
    [PASS_FORWARD] = {"attention", TILED_Q, 0, 2},
    [PASS_QUERY_GRAD] = {"attention_query_grad", TILED_Q, 0, 1},
    [PASS_KEY_GRAD] = {"attention_key_grad", TILED_K, 1, 3},
    [PASS_K_GRAD] = {"attention_k_grad", TILED_K, 1, 2},
    [PASS_V_GRAD] = {"attention_v_grad", TILED_K, 2, 3},
};

// On tensor cores a warp owns `rows` rows, and scores `step` of the others at a time. Registers limit both.
// A pass without rows is not used.
typedef struct {
    int widest_head, rows[ATTENTION_PASSES], step[ATTENTION_PASSES];
} TensorTiles;

static const TensorTiles TENSOR_TILES[] = {
    {64, {32, 16, 16}, {64, 64, 32}},
    {96, {32, 16, 16}, {32, 32, 32}},
    {128, {16, 16, 16}, {32, 32, 16}},
    {176, {16, 16, 0, 16, 16}, {32, 16, 0, 32, 32}},
    {256, {16, 16, 0, 16, 16}, {16, 16, 0, 16, 16}},
};

// The tiles for the call's heads, or NULL.
static const TensorTiles *tensor_tiles(const AttentionCall *call) {
    if (call->value_size != call->key_size || call->key_size % MMA_DEPTH)
        return NULL;
    for (int i = 0; i < COUNT_OF(TENSOR_TILES); i++)
        if (call->key_size <= TENSOR_TILES[i].widest_head)
            return &TENSOR_TILES[i];
    return NULL;
}

// What sc_park_value_side keeps in dynamic shared memory: two 16-bit columns for each that makes a head wide.
static int parked_bytes(int head_size, AttentionPass pass, const TensorTiles *tiles) {
    bool parks = head_size > WIDEST_NARROW_HEAD && (pass == PASS_QUERY_GRAD || pass == PASS_K_GRAD);
    return parks ? ATTENTION_WARPS * tiles->rows[pass] * 4 * (head_size - WIDEST_NARROW_HEAD) : 0;
}

bool suits_tensor_cores(const OpCall *call) {
    static const TiledSlot multiplied[] = {TILED_Q, TILED_K, TILED_V, TILED_OUT_GRADIENT};
    const AttentionCall *attention = call->attention;
    DType dtype = attention->operands[TILED_Q].dtype;
    bool suits =
        call_is_tuned(call, TUNING_TENSOR_CORES) && dtype_bytes(dtype) == 2 && tensor_tiles(attention);
    for (int i = 0; suits && i < COUNT_OF(multiplied); i++) {
        const View *view = &attention->operands[multiplied[i]];
        suits = !attention->has[multiplied[i]] ||
                (view->dtype == dtype && view_is_aligned(view, 2, WIDEST_ACCESS_BYTES / 2));
    }
    return suits;
}

// Without `tiles`, it does not use tensor cores.
static void emit_pass(const OpCall *call, AttentionPass pass, const TensorTiles *tiles) {
    AttentionCall attention = *call->attention;
    // The keys' kernel reads the mask only after its loop, so skipping that would just cost registers.
    attention.has[TILED_HIDDEN] &= KERNELS[pass].side == TILED_Q;
    Printer printer = emit_waiting_printer(call->emitter, WAITS_NEVER);
    printer.entry.block_threads = ATTENTION_WARPS * WARP;
    printer.entry.shared_bytes = tiles ? parked_bytes(attention.key_size, pass, tiles) : 0;
    printer_attention_items(&printer, &attention, KERNELS[pass].side,
                            ATTENTION_WARPS * (tiles ? tiles->rows[pass] : WARP_ROWS));
    const char *arguments =
        printer_attention_arguments(&printer, &attention, KERNELS[pass].first, KERNELS[pass].end);
    if (tiles)
        printer_line(&printer, "sc_tensor_%s<%d, %d, %d>(%s);", KERNELS[pass].name, attention.key_size,
                     tiles->rows[pass], tiles->step[pass], arguments);
    else
        printer_line(&printer, "sc_%s<%s>(%s);", KERNELS[pass].name,
                     printer_attention_form(&printer, &attention), arguments);
    emit_printed(call->emitter, &printer, call->kind);
}

static void emit_passes(const OpCall *given, const TensorTiles *tiles) {
    AttentionCall attention = with_delta(given->emitter, given->attention);
    const OpCall *call = &(OpCall){given->emitter, .kind = given->kind, .attention = &attention};
    bool backward = call->attention->has[TILED_OUT_GRADIENT];
    emit_pass(call, backward ? PASS_QUERY_GRAD : PASS_FORWARD, tiles);
    for (AttentionPass pass = PASS_KEY_GRAD; backward && pass < ATTENTION_PASSES; pass++)
        if (tiles ? tiles->rows[pass] : pass == PASS_KEY_GRAD)
            emit_pass(call, pass, tiles);
}

static void emit_tensor_tiles(const OpCall *call) {
    emit_passes(call, tensor_tiles(call->attention));
}

static void emit_plain_tiles(const OpCall *call) {
    emit_passes(call, NULL);
}

void emit_tiled_attention(const OpCall *call) {
    (suits_tensor_cores(call) ? emit_tensor_tiles : emit_plain_tiles)(call);
}

const Implementation CUDA_ATTENTION[] = {
    {"cuDNN", suits_cudnn, emit_cudnn_attention, is_worth_cudnn, TUNING_CUDNN, attention_trial},
    {"tensor cores", suits_tensor_cores, emit_tensor_tiles, NULL, TUNING_TENSOR_CORES, attention_trial},
    {"plain tiles", .emit = emit_plain_tiles},
    {0},
};

static Size is_prefill(const OpCall *call) {
    return size_subtract(call->attention->operands[TILED_Q].shape.sizes[1],
                         size_constant(call->emitter->sizes, 1));
}

static bool may_split_cache(const OpCall *call) {
    return call_is_tuned(call, TUNING_SPLIT_KV);
}

// The prefills leave only the case of one query.
const Implementation CUDA_CACHED_ATTENTION[] = {
    {"prefill by cuDNN", suits_cudnn, emit_cudnn_attention, is_long_prefill, TUNING_CUDNN, attention_trial},
    {"prefill on tensor cores", suits_tensor_cores, emit_tensor_tiles, is_prefill, TUNING_TENSOR_CORES,
     attention_trial},
    {"prefill in plain tiles", NULL, emit_plain_tiles, .condition = is_prefill},
    {"decoding in parts", may_split_cache, emit_split_decoding, NULL, TUNING_SPLIT_KV, attention_trial},
    {"decoding", .emit = emit_whole_decoding},
    {0},
};
