// The files that a Hugging Face model or an export brings along.
#include "driver/folder.h"

#include "runtime/io/weights.h"

typedef struct {
    const HubModel *hub;
    bool differs;
} TieCheck;

static void compare_ties(Context *context, void *argument) {
    TieCheck *check = argument;
    Context *scratch = context_scope(context);
    TensorSet *set = tensor_set_create(scratch);
    tensor_set_add_safetensors(set, check->hub->folder);
    const char *name = NULL;
    json_t *other = NULL;
    json_object_foreach(hub_ties(check->hub), name, other) {
        check->differs |= weights_differ(scratch, set, name, json_string_value(other));
    }
    context_destroy(scratch);
}

// Merged and fine-tuned models often keep a tied config beside a head of their own, which transformers then
// uses. Weights that cannot be opened are reported when they are needed.
static void keep_own_head(Context *context, HubModel *hub) {
    TieCheck check = {hub, false};
    if (!hub_ties(hub) || !context_probe(context, compare_ties, &check) || !check.differs)
        return;
    notify(context, "%s ties the head to the embedding, but their weights differ, so they are not tied",
           hub->config_path);
    hub_untie(context, hub);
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
    if (hub)
        keep_own_head(context, hub);
    model->hub = hub;
    model->folder = model->hub ? model->hub->folder : NULL;
}

static void open_own_weights(Context *context, void *argument) {
    LoadedModel *model = argument;
    TensorSet *set = tensor_set_create(context);
    tensor_set_add_safetensors(set, model->folder);
    if (model->hub)
        tensor_set_expect(set, hub_unused_tensors(context, model->hub));
    model->own_weights = set;
}

SessionOptions model_session_options(LoadedModel *model, const TensorSet *weights) {
    Context *context = model->context;
    const char *download = model->hub ? model->hub->download : NULL;
    if (!weights && !model->settings.draws_weights && model->folder && !model->own_weights &&
        context_try(context, open_own_weights, model) != STATUS_OK)
        throw_error(context, "%s%s%s", format_string(context, "%s", context_reason(context)),
                    download ? "; to download what is missing, run: " : "", download ? download : "");
    SessionOptions options = model->settings.session;
    options.weights = weights ? weights : model->own_weights;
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
