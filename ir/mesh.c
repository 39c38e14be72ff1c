#include "ir/mesh.h"

#include "support/text.h"

#include <sys/param.h>

#define AXIS_NAME(unused, id, name, title) [MESH_##id] = #name,
static const char *const NAMES[] = {[MESH_MICRO] = "micro", MESH_AXIS_TABLE(AXIS_NAME, )};

const char *mesh_axis_name(MeshAxis axis) {
    return NAMES[axis];
}

Mesh mesh_completed(Mesh mesh) {
    for (MeshAxis axis = 0; axis < MESH_AXES; axis++)
        mesh.degrees[axis] = mesh_degree(mesh, axis);
    return mesh;
}

bool mesh_equal(Mesh a, Mesh b) {
    for (MeshAxis axis = 0; axis < MESH_AXES; axis++)
        if (mesh_degree(a, axis) != mesh_degree(b, axis))
            return false;
    return true;
}

static int ranks_before(Mesh mesh, MeshAxis end) {
    int64_t ranks = 1;
    for (MeshAxis axis = 0; axis < end; axis++)
        ranks = MIN(ranks * mesh_degree(mesh, axis), INT_MAX);
    return (int)ranks;
}

int mesh_ranks(Mesh mesh) {
    return ranks_before(mesh, MESH_AXES);
}

MeshGroup mesh_group(Mesh mesh, MeshAxis axis, int rank) {
    int size = mesh_degree(mesh, axis), stride = ranks_before(mesh, axis), index = rank / stride % size;
    return (MeshGroup){size, index, rank - index * stride, stride};
}

unsigned index_variation(int index) {
    return index < MESH_AXES                                    ? 1U << index
           : index == INDEX_MICRO_BATCH || index == INDEX_CHUNK ? 0
                                                                : 1U << MESH_DP;
}

// Two terms have only one sum.
unsigned mesh_unequal_sums(Mesh mesh, MeshAxis axis) {
    unsigned others = 0;
    for (MeshAxis other = 0; other < MESH_AXES; other++)
        others |= (unsigned)(other != axis && mesh_degree(mesh, other) > 1) << other;
    return mesh_degree(mesh, axis) > 2 ? others : 0;
}

bool mesh_replicas_may_differ(Mesh mesh) {
    for (MeshAxis axis = 0; axis < MESH_AXES; axis++)
        if (mesh_unequal_sums(mesh, axis))
            return true;
    return false;
}

const char *mesh_text(Context *context, Mesh mesh, const char *prefix, const char *infix,
                      const char *separator) {
    Text text = {.context = context};
    for (MeshAxis axis = 0; axis < MESH_AXES; axis++)
        text_printf(&text, "%s%s%s%s%d", axis ? separator : "", prefix, NAMES[axis], infix,
                    mesh_degree(mesh, axis));
    return text_string(&text);
}
