// Reports build JSON from the root down, so that a throw loses nothing that the root's context does not own.
#ifndef SHARDC_REPORT_JSON_H
#define SHARDC_REPORT_JSON_H

#include "program/executable.h"
#include "support/json.h"

// A member for each axis, with its degree.
static inline void add_mesh(Context *context, json_t *object, Mesh mesh) {
    for (MeshAxis axis = 0; axis < MESH_AXES; axis++)
        add_member(context, object, mesh_axis_name(axis), json_integer(mesh_degree(mesh, axis)));
}

// What `shardc ops --json` prints: with the groups and the parameters' shapes of that rank, and the
// compression that has begun at that step.
const char *ops_json(Context *context, const Executable *executable, const Listing *listing, int rank,
                     int64_t step);

#endif
