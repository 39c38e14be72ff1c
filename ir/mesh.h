// The ranks as a grid. An earlier axis runs faster, so neighbouring ranks differ in their tensor-parallel
// index.
#pragma once

#include "support/context.h"

#include <limits.h>

// A row gives an axis its MESH_ enumerator, its field of Mesh and its option. ROW also gets `argument`.
#define MESH_AXIS_TABLE(ROW, argument)       \
    ROW(argument, TP, tp, "tensor-parallel") \
    ROW(argument, DP, dp, "data-parallel")

#define AXIS_ENUMERATOR(unused, id, name, title) MESH_##id,
#define AXIS_FIELD(unused, id, name, title) int name;

// Micro-batches are placed like ranks, on an axis of their own, though they run one after another.
typedef enum {
    MESH_AXIS_TABLE(AXIS_ENUMERATOR, ) MESH_AXES,
    MESH_MICRO = MESH_AXES,
    PLACEMENT_AXES
} MeshAxis;

// Sizes refer to these as to a rank's index: how many samples precede the micro-batch, and how many it has.
// A rank counts its own samples, and may have none; so the micro-batch also has a number.
// The last three say the same of a chunk of its tokens, inside a loop over chunks.
enum {
    INDEX_FIRST_SAMPLE = MESH_AXES,
    INDEX_SAMPLES,
    INDEX_MICRO_BATCH,
    INDEX_FIRST_TOKEN,
    INDEX_TOKENS,
    INDEX_CHUNK,
    INDEX_KINDS
};
// A chunk's first token is a multiple of this, so its rows are aligned as those of the whole tensor are.
enum { CHUNK_ALIGNMENT = 8 };
enum { NO_AXIS = -1, MAX_RANKS = 1 << 16 };

// A degree of 0 is one that was not given. The functions below take it as 1.
typedef union {
    struct {
        MESH_AXIS_TABLE(AXIS_FIELD, )
    };
    int degrees[MESH_AXES];
} Mesh;

// The ranks that differ from one rank only in their index on one axis.
typedef struct {
    int size;
    int index; // of that rank
    int first, stride;
} MeshGroup;

const char *mesh_axis_name(MeshAxis axis);

static inline int mesh_degree(Mesh mesh, MeshAxis axis) {
    // So many micro-batches divide no count evenly, so what holds for them holds for any number.
    return axis == MESH_MICRO ? INT_MAX : mesh.degrees[axis] ? mesh.degrees[axis] : 1;
}

// With 1 for each degree that was not given.
Mesh mesh_completed(Mesh mesh);
bool mesh_equal(Mesh a, Mesh b);
// Any count beyond INT_MAX is given as INT_MAX.
int mesh_ranks(Mesh mesh);
MeshGroup mesh_group(Mesh mesh, MeshAxis axis, int rank);

static inline int mesh_index(Mesh mesh, MeshAxis axis, int rank) {
    return mesh_group(mesh, axis, rank).index;
}

// The rank that differs from `rank` only in having that index on the axis.
static inline int mesh_peer(Mesh mesh, MeshAxis axis, int rank, int index) {
    MeshGroup group = mesh_group(mesh, axis, rank);
    return group.first + index * group.stride;
}

// A bit for each axis of the mesh along which an index, such as INDEX_SAMPLES, can differ.
unsigned index_variation(int index);
// A bit for each other axis along which the groups of `axis` can get different bits from equal terms.
unsigned mesh_unequal_sums(Mesh mesh, MeshAxis axis);
bool mesh_replicas_may_differ(Mesh mesh);

// Each axis as `prefix`, its name, `infix` and its degree, such as "--tp 2 --dp 1".
const char *mesh_text(Context *context, Mesh mesh, const char *prefix, const char *infix,
                      const char *separator);

static inline const char *mesh_flags(Context *context, Mesh mesh) {
    return mesh_text(context, mesh, "--", " ", " ");
}
