// What a graph that cuDNN recognises as attention asks for.
#pragma once

#include "ir/dtype.h"
#include "tests/gpusim/cudnn/descriptors.h"

enum { AXIS_BATCH, AXIS_HEAD, AXIS_ROW, AXIS_COLUMN, AXES };

// The tensors that a variant pack supplies, with their names in patterns.c. Scratch memory starts at DELTA,
// and the values that masks fill in at PAD_FILL.
#define ROLE_TABLE(X)             \
    X(Q, "q")                     \
    X(K, "k")                     \
    X(V, "v")                     \
    X(O, "o")                     \
    X(LSE, "lse")                 \
    X(DO, "do")                   \
    X(DQ, "dq")                   \
    X(DK, "dk")                   \
    X(DV, "dv")                   \
    X(DELTA, "delta")             \
    X(DQ_SUMS, "dq_sums")         \
    X(DK_HEADS, "dk_heads")       \
    X(DV_HEADS, "dv_heads")       \
    X(QUERIES, "queries")         \
    X(KEYS, "keys")               \
    X(SCALE, "scale")             \
    X(DS_SCALE, "ds_scale")       \
    X(KEEP_RATE, "keep_rate")     \
    X(WINDOW, "window")           \
    X(PAD_FILL, "pad_fill")       \
    X(CAUSAL_FILL, "causal_fill") \
    X(WINDOW_FILL, "window_fill")

#define ROLE_ENUMERATOR(role, name) ROLE_##role,
typedef enum { ROLE_TABLE(ROLE_ENUMERATOR) ROLE_COUNT } Role;

typedef struct {
    const char *name; // NULL if the graph has no such tensor, or only a virtual one
    int64_t id, alignment;
    DType dtype;
    bool by_value, written;
    int64_t sizes[AXES], strides[AXES]; // a row is a token, even where the graph transposes it
    bool of_keys;                       // its rows are those of the keys
    char *data;                         // once it is bound
    float value;
} Tensor;

typedef struct {
    Tensor tensor;
    Tensor offsets; // of each batch entry, in elements, if it is ragged
} Operand;

typedef struct Attention {
    Operand operands[ROLE_COUNT];
    bool aligns_ends; // the causal mask lets the last query see the last key
    int64_t workspace_bytes;
} Attention;

static inline const Tensor *tensor_of(const Attention *attention, Role role) {
    return &attention->operands[role].tensor;
}

static inline bool has(const Attention *attention, Role role) {
    return tensor_of(attention, role)->name;
}

// patterns.c: false, with a report, for a graph that is none of the known forms.
bool match_attention(const Descriptor *graph, Attention *attention);

// engine.c: false if the simulated GPU has no engine for it. Sets the workspace.
bool choose_engine(Attention *attention);

// arithmetic.c
// From its first element to its last, if it has that many batch entries and rows.
size_t span_bytes(const Tensor *tensor, int64_t batch, int64_t rows);
CUresult run_attention(CUcontext context, const Attention *attention, void *workspace);
