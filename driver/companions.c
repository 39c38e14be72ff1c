// The files that go along with a model's weights when they are trained or exported.
#include "driver/driver.h"

enum { MAX_COMPANION_BYTES = 256 << 20 };

// A file of weights may lie anywhere, so its folder counts only if that is plainly a model's.
static const char *weights_home(Context *context, const TensorSet *weights) {
    if (!weights || weights->folder)
        return weights ? weights->folder : NULL;
    const StoredTensor *first = tensor_set_count(weights) ? tensor_set_at(weights, 0) : NULL;
    if (!first || first->storage->in_memory)
        return NULL;
    const char *folder = path_folder(context, first->origin);
    bool is_models = model_part(context, first->origin) == PART_WEIGHTS ||
                     model_part(context, path_in(context, folder, HUB_CONFIG)) == PART_STRUCTURE;
    return is_models ? folder : NULL;
}

Names model_homes(Context *context, const LoadedModel *model, const TensorSet *weights, const char *resumed) {
    const char *const folders[] = {resumed ? resumed : weights_home(context, weights),
                                   model->folder ? model->folder : model_source_folder(context, model)};
    Names homes = {0};
    for (int i = 0; i < COUNT_OF(folders); i++)
        if (folders[i])
            VEC_PUSH(context, &homes, folders[i]);
    return homes;
}

static Names paths_of(Context *context, const char *folder, ModelPart part) {
    ModelFiles files = model_files(context, folder);
    Names paths = {0};
    VEC_EACH (file, &files)
        if (file->part == part)
            VEC_PUSH(context, &paths, file->path);
    return paths;
}

// Those of the first folder that has any, since the files of two tokenizers must not mix.
static Names tokenizer_paths(Context *context, const Names *homes) {
    Names paths = {0};
    for (int i = 0; i < homes->count && !paths.count; i++)
        paths = paths_of(context, homes->items[i], PART_TOKENIZER);
    return paths;
}

const char *find_tokenizer(Context *context, const Names *homes) {
    Names paths = tokenizer_paths(context, homes);
    return paths.count ? paths.items[0] : NULL;
}

// A config.json may have the settings for generation too, but only goes with a model that it describes.
static void keep_generation_config(Context *context, NamedFiles *files, Bytes config) {
    json_t *stated = parse_json_object(context, config, HUB_CONFIG), *kept = own_json(context, json_object());
    json_t *ends = json_object_get(stated, "eos_token_id");
    if (ends && !json_is_null(ends))
        add_member(context, kept, "eos_token_id", json_incref(ends));
    copy_sampling_keys(context, stated, kept);
    if (json_object_size(kept) == 0 || named_file(files, GENERATION_CONFIG))
        return;
    const char *text = json_text(context, kept, JSON_INDENT(2));
    VEC_PUSH(context, files, (NamedFile){GENERATION_CONFIG, {text, strlen(text)}});
}

static void add_files(Context *context, NamedFiles *files, Names paths) {
    VEC_EACH (path, &paths) {
        const char *name = strrchr(*path, '/') + 1;
        if (!named_file(files, name))
            VEC_PUSH(context, files, (NamedFile){name, file_read(context, *path, MAX_COMPANION_BYTES)});
    }
}

Destination model_destination(Context *context, const LoadedModel *model, const Names *homes) {
    const Settings *settings = &model->settings;
    Destination destination = {
        .overwrites = settings->overwrites, .source = model->path, .advice = "name another folder"};
    NamedFiles *files = &destination.companions;
    add_files(context, files, tokenizer_paths(context, homes));
    VEC_EACH (home, homes)
        add_files(context, files, paths_of(context, *home, PART_EXTRA));
    const char *source = model->hub ? path_in(context, model->folder, MODEL_SOURCE) : model->path;
    if (model->hub ? path_exists(source)
                   : model->folder || (model_source_folder(context, model) && model_is_pretrained(model)))
        VEC_PUSH(context, files, (NamedFile){MODEL_SOURCE, file_read(context, source, MAX_SOURCE_BYTES)});
    if (model->hub)
        VEC_PUSH(context, files, (NamedFile){HUB_CONFIG, {0}});
    for (int i = 0; i < homes->count && !model->hub; i++) {
        const char *config = path_in(context, homes->items[i], HUB_CONFIG);
        if (model_part(context, config) == PART_STRUCTURE)
            keep_generation_config(context, files, file_read(context, config, MAX_COMPANION_BYTES));
    }
    const char *const read[] = {settings->config.path, settings->plan};
    for (int i = 0; i < COUNT_OF(read); i++)
        if (read[i])
            VEC_PUSH(context, &destination.spared, read[i]);
    return destination;
}

void destination_take_config(Context *context, Destination *destination, const LoadedModel *model,
                             bool fits) {
    NamedFiles *files = &destination->companions;
    NamedFile *config = named_file(files, HUB_CONFIG);
    if (config && fits) {
        config->bytes =
            hub_saved_config(context, model->hub, &model->settings.defines, model->logical->model);
    } else if (config) {
        *config = files->items[--files->count];
        keep_generation_config(context, files, model->hub->config_text);
    }
}

void destination_take_source(Context *context, Destination *destination, Bytes text) {
    NamedFile *source = named_file(&destination->companions, MODEL_SOURCE);
    if (source)
        source->bytes = text;
    else
        VEC_PUSH(context, &destination->companions, (NamedFile){MODEL_SOURCE, text});
    destination->source = NULL;
}
