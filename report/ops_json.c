#include "report/report.h"

#include "runtime/inputs.h"

static void add_ops(Context *context, json_t *ops, const Listing *listing, Mesh mesh, int rank) {
    json_t *groups[MESH_AXES];
    for (MeshAxis axis = 0; axis < MESH_AXES; axis++) {
        groups[axis] = own_json(context, json_array());
        for (int i = 0; i < mesh_degree(mesh, axis); i++)
            add_item(context, groups[axis], json_integer(mesh_peer(mesh, axis, rank, i)));
    }
    VEC_EACH (op, listing) {
        bool local = op->mesh_axis == NO_AXIS;
        add_item(context, ops,
                 json_pack("{s:s, s:s?, s:s?, s:O?}", "type", op->type, "layer",
                           op->layer[0] ? op->layer : NULL, "mesh_axis",
                           local ? NULL : mesh_axis_name((MeshAxis)op->mesh_axis), "group",
                           local ? NULL : groups[op->mesh_axis]));
    }
}

// A shape that depends on a dim without a value is null.
static void add_parameters(Context *context, json_t *parameters, const Executable *executable, int rank) {
    Evaluation evaluation = evaluate_formulas(context, executable, preset_dims(context, executable), rank);
    VEC_EACH (port, &executable->parameters) {
        json_t *entry = add_member(context, parameters, port->name, json_pack("{s:n}", "shape"));
        if (!port_is_known(&evaluation, port))
            continue;
        Selection piece = port_selection(context, &evaluation, port);
        Extents extents = selection_extents(&piece);
        json_t *shape = add_member(context, entry, "shape", json_array());
        for (int axis = 0; axis < extents.rank; axis++)
            add_item(context, shape, json_integer(extents.sizes[axis]));
    }
}

static void add_layers(Context *context, json_t *layers, const Executable *executable, int64_t step) {
    VEC_EACH (layer, &executable->layers) {
        json_t *entry = add_member(context, layers, layer->path, json_pack("{s:s}", "style", layer->style));
        json_t *names = add_member(context, entry, "compression", json_array());
        for (Technique technique = 0; technique < TECHNIQUES; technique++)
            if (layer->techniques >> technique & 1 && step >= executable->compression.starts[technique])
                add_item(context, names, json_string(technique_name(technique)));
    }
}

const char *ops_json(Context *context, const Executable *executable, const Listing *listing, int rank,
                     int64_t step) {
    Context *work = context_child(context);
    json_t *whole = own_json(work, json_object());
    add_ops(work, add_member(work, whole, "ops", json_array()), listing, executable->mesh, rank);
    add_parameters(work, add_member(work, whole, "params", json_object()), executable, rank);
    add_layers(work, add_member(work, whole, "layers", json_object()), executable, step);
    const char *text = json_text(context, whole, 0);
    context_destroy(work);
    return text;
}
