// A model's op lists.
#include "driver/commands.h"

#include "codegen/listing.h"
#include "passes/passes.h"
#include "runtime/formulas.h"
#include "runtime/inputs.h"
#include "support/json.h"

// Lists are the same for both devices, so this does not go looking for a GPU.
static const Executable *any_executable(LoadedModel *model) {
    return model_executable(model, model->settings.target == TARGET_CUDA ? TARGET_CUDA : TARGET_CPU);
}

// The gradient of what --grad names, else of the loss, else of every output.
static Listing list_gradients(LoadedModel *model) {
    model_require_source(model, "keeps no --stage grad");
    Recipe recipe = model->settings.recipe;
    if (recipe.gradient == GRADIENT_NONE) {
        recipe.gradient = GRADIENT_OF_EACH;
        VEC_EACH (output, &model->sharded->outputs)
            if (strcmp(output->name, OUTPUT_LOSS) == 0)
                recipe = (Recipe){.gradient = GRADIENT_OF_OUTPUT, .differentiated = OUTPUT_LOSS};
    }
    return list_graph(derived_graph(model->logical, &recipe, &model->settings.fetch));
}

Listing model_list_ops(LoadedModel *model, const char *stage) {
    if (strcmp(stage, "shard") == 0)
        return model->sharded ? list_graph(model->sharded) : any_executable(model)->sharded_ops;
    if (strcmp(stage, "final") == 0)
        return list_steps(model->context, any_executable(model));
    if (strcmp(stage, "grad") == 0)
        return list_gradients(model);
    throw_usage(model->context, "--stage takes shard, grad or final, not '%s'", stage);
}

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

static json_t *ops_json(Context *context, const Listing *listing, Mesh mesh, int rank) {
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

const char *model_ops_json(LoadedModel *model, const char *stage) {
    Listing listing = model_list_ops(model, stage);
    const Executable *executable = any_executable(model);
    int64_t step = model->settings.session.step;
    model_report_schedule(model, executable, step);
    int rank = model->settings.rank;
    Context *work = context_child(model->context);
    json_t *whole =
        own_json(work, json_pack("{s:O, s:O, s:O}", "ops", ops_json(work, &listing, executable->mesh, rank),
                                 "params", parameters_json(work, executable, rank), "layers",
                                 layers_json(work, executable, step)));
    const char *json = json_text(model->context, whole, 0);
    context_destroy(work);
    return json;
}
