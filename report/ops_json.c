#include "report/ops_json.h"

#include "ir/compression.h"
#include "runtime/formulas.h"
#include "runtime/inputs.h"
#include "support/json.h"

static void require_json(Context *context, bool succeeded) {
    if (!succeeded)
        throw_error(context, "out of memory");
}

// The ranks that differ from this one only in their index on a mesh axis.
static json_t *group_of(Context *context, Mesh mesh, MeshAxis axis, int rank) {
    json_t *group = own_json(context, json_array());
    for (int i = 0; i < mesh_degree(mesh, axis); i++)
        require_json(context,
                     json_array_append_new(group, json_integer(mesh_peer(mesh, axis, rank, i))) == 0);
    return group;
}

static json_t *listing_json(Context *context, const Listing *listing, Mesh mesh, int rank) {
    json_t *groups[MESH_AXES];
    for (MeshAxis axis = 0; axis < MESH_AXES; axis++)
        groups[axis] = group_of(context, mesh, axis, rank);
    json_t *ops = own_json(context, json_array());
    VEC_EACH (op, listing) {
        bool local = op->mesh_axis == NO_AXIS;
        json_t *entry =
            json_pack("{s:s, s:s?, s:s?, s:O?}", "type", op->type, "layer", op->layer[0] ? op->layer : NULL,
                      "mesh_axis", local ? NULL : mesh_axis_name((MeshAxis)op->mesh_axis), "group",
                      local ? NULL : groups[op->mesh_axis]);
        require_json(context, json_array_append_new(ops, entry) == 0);
    }
    return ops;
}

// A shape that depends on a dim without a value is null.
static json_t *parameters_json(Context *context, const Executable *executable, int rank) {
    Evaluation evaluation = evaluate_formulas(context, executable, preset_dims(context, executable), rank);
    json_t *parameters = own_json(context, json_object());
    VEC_EACH (port, &executable->parameters) {
        json_t *shape = NULL;
        if (port_is_known(&evaluation, port)) {
            Selection piece = port_selection(context, &evaluation, port);
            Extents extents = selection_extents(&piece);
            shape = own_json(context, json_array());
            for (int axis = 0; axis < extents.rank; axis++)
                require_json(context, json_array_append_new(shape, json_integer(extents.sizes[axis])) == 0);
        }
        require_json(context,
                     json_object_set_new(parameters, port->name, json_pack("{s:O?}", "shape", shape)) == 0);
    }
    return parameters;
}

static json_t *techniques_json(Context *context, const Executable *executable, const ListedLayer *layer,
                               int64_t step) {
    json_t *names = own_json(context, json_array());
    for (Technique technique = 0; technique < TECHNIQUES; technique++)
        if (layer->techniques >> technique & 1 && step >= executable->compression.starts[technique])
            require_json(context, json_array_append_new(names, json_string(technique_name(technique))) == 0);
    return names;
}

static json_t *layers_json(Context *context, const Executable *executable, int64_t step) {
    json_t *layers = own_json(context, json_object());
    VEC_EACH (layer, &executable->layers) {
        json_t *entry = json_pack("{s:s, s:O}", "style", layer->style, "compression",
                                  techniques_json(context, executable, layer, step));
        require_json(context, json_object_set_new(layers, layer->path, entry) == 0);
    }
    return layers;
}

const char *ops_json(Context *context, const Executable *executable, const Listing *listing, int rank,
                     int64_t step) {
    Context *work = context_child(context);
    json_t *whole = own_json(work, json_pack("{s:O, s:O, s:O}", "ops",
                                             listing_json(work, listing, executable->mesh, rank), "params",
                                             parameters_json(work, executable, rank), "layers",
                                             layers_json(work, executable, step)));
    const char *text = json_text(context, whole, 0);
    context_destroy(work);
    return text;
}
