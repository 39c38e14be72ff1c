// Where ranks that should hold equal values get them from different sums.
#ifndef SHARDC_IR_REPLICAS_H
#define SHARDC_IR_REPLICAS_H

#include "ir/model.h"

static inline MeshAxis other_mesh_axis(MeshAxis axis) {
    return axis == MESH_TP ? MESH_DP : MESH_TP;
}

// Whether the groups of the axis can get different bits from equal terms. Two terms have only one sum.
static inline bool mesh_sums_may_differ(const int *mesh, MeshAxis axis) {
    return mesh[axis] > 2 && mesh[other_mesh_axis(axis)] > 1;
}

static inline bool mesh_replicas_may_differ(const int *mesh) {
    return mesh_sums_may_differ(mesh, MESH_TP) || mesh_sums_may_differ(mesh, MESH_DP);
}

#endif
