#include "driver/driver.h"

#include "runtime/io/weights.h"

static const TensorSet *open_own_weights(Context *context, const LoadedModel *model) {
    TensorSet *set = tensor_set_create(context);
    tensor_set_add_safetensors(set, model->folder);
    if (model->hub)
        tensor_set_expect(set, hub_unused_tensors(context, model->hub));
    return set;
}

static bool ties_differ(Context *context, const HubModel *hub, const TensorSet *weights) {
    Context *scratch = context_scope(context);
    bool differ = false;
    const char *name = NULL;
    json_t *other = NULL;
    json_object_foreach(hub_ties(hub), name, other) {
        differ |= weights_differ(scratch, weights, name, json_string_value(other));
    }
    context_destroy(scratch);
    return differ;
}

// Merged and fine-tuned models often keep a tied config beside a head of their own, which transformers then
// uses. The weights stay open for a session. If they cannot be read, that is reported when they are needed.
static bool has_own_head(LoadedModel *model) {
    Context *files = context_child(model->context);
    TRY (files) {
        model->own_weights = open_own_weights(files, model);
        return ties_differ(files, model->hub, model->own_weights);
    }
    require_answer(files);
    model->own_weights = NULL;
    context_destroy(files);
    return false;
}

void model_find_folder(LoadedModel *model) {
    Context *context = model->context;
    const char *source = path_in(context, model->path, MODEL_SOURCE);
    if (path_is_folder(model->path) && path_exists(source) &&
        !path_exists(path_in(context, model->path, HUB_CONFIG))) {
        model->folder = model->path;
        model->path = source;
        return;
    }
    HubModel *hub = hub_open(context, model->path);
    model->hub = hub;
    model->folder = hub ? hub->folder : NULL;
    if (hub && hub_ties(hub) && has_own_head(model)) {
        notify(context, "%s ties the head to the embedding, but their weights differ, so they are not tied",
               hub->config_path);
        hub_untie(context, hub);
    }
}

const char *model_source_folder(Context *context, const LoadedModel *model) {
    const char *folder = path_folder(context, model->path);
    return model->source && file_is_same(model->path, path_in(context, folder, MODEL_SOURCE)) ? folder : NULL;
}

static void require_own_weights(LoadedModel *model) {
    const char *download = model->hub ? model->hub->download : NULL;
    TRY (model->context)
        model->own_weights = open_own_weights(model->context, model);
    else
        throw_error(model->context, "%s%s%s", context_reason(model->context),
                    download ? "; to download what is missing, run: " : "", download ? download : "");
}

SessionOptions model_session_options(LoadedModel *model, const TensorSet *weights) {
    bool takes_own = !weights && !model->settings.draws_weights;
    if (takes_own && model->folder && !model->own_weights)
        require_own_weights(model);
    SessionOptions options = model->settings.session;
    options.weights = takes_own ? model->own_weights : weights;
    model_check_weights(model, &options);
    return options;
}

bool model_reads(Context *context, const LoadedModel *model, const char *path) {
    if (file_is_same(path, model->path))
        return true;
    ModelFiles files = model->folder ? model_files(context, model->folder) : (ModelFiles){0};
    VEC_EACH (own, &files)
        if ((own->part == PART_WEIGHTS || own->part == PART_STRUCTURE) && file_is_same(path, own->path))
            return true;
    return false;
}
