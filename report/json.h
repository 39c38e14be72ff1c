// Builds JSON from the root down, so that a throw loses nothing that the root's context does not own.
#ifndef SHARDC_REPORT_JSON_H
#define SHARDC_REPORT_JSON_H

#include "ir/mesh.h"
#include "support/json.h"

// Both take over a new value, and give it back to be filled. They throw if it is NULL.
static inline json_t *add_member(Context *context, json_t *object, const char *key, json_t *value) {
    if (json_object_set_new(object, key, value) != 0)
        throw_error(context, "out of memory");
    return value;
}

static inline json_t *add_item(Context *context, json_t *array, json_t *value) {
    if (json_array_append_new(array, value) != 0)
        throw_error(context, "out of memory");
    return value;
}

// A member for each axis, with its degree.
static inline void add_mesh(Context *context, json_t *object, Mesh mesh) {
    for (MeshAxis axis = 0; axis < MESH_AXES; axis++)
        add_member(context, object, mesh_axis_name(axis), json_integer(mesh_degree(mesh, axis)));
}

#endif
