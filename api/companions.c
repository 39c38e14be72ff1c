// The files that go along with a model's weights when they are trained or exported.
#include "api/internal.h"

#include "runtime/model_files.h"

#include <libgen.h>

#define GENERATION_CONFIG "generation_config.json"

enum { MAX_COMPANION_BYTES = 256 << 20 };

// A source or a program has the tokenizer of the folder whose weights it is given.
static const char *home_of(Context *context, const shardc_model *model, const TensorSet *weights,
                           const char *resumed) {
    if (model->folder || resumed)
        return model->folder ? model->folder : resumed;
    if (weights && tensor_set_folder(weights))
        return tensor_set_folder(weights);
    const char *origin = weights && tensor_set_count(weights) ? tensor_set_at(weights, 0)->origin : "";
    return model_part(context, origin) == PART_WEIGHTS ? dirname(format_string(context, "%s", origin)) : NULL;
}

const char *model_tokenizer(Context *context, const shardc_model *model, const TensorSet *weights,
                            const char *resumed) {
    const char *home = home_of(context, model, weights, resumed);
    Names names = home ? model_files(context, home) : (Names){0};
    VEC_EACH (name, &names)
        if (model_part(context, path_in(context, home, *name)) == PART_TOKENIZER)
            return path_in(context, home, *name);
    return NULL;
}

static NamedFile *find_file(const NamedFiles *files, const char *name) {
    VEC_EACH (file, files)
        if (strcmp(file->name, name) == 0)
            return file;
    return NULL;
}

// A config.json has the end tokens too, but only goes with a model that it describes.
static void keep_end_tokens(Context *context, NamedFiles *files, Bytes config) {
    json_t *ends = json_object_get(parse_json_object(context, config, HUB_CONFIG), "eos_token_id");
    if (!ends || json_is_null(ends) || find_file(files, GENERATION_CONFIG))
        return;
    const char *text =
        json_text(context, own_json(context, json_pack("{s:O}", "eos_token_id", ends)), JSON_INDENT(2));
    VEC_PUSH(context, files, (NamedFile){GENERATION_CONFIG, {text, strlen(text)}});
}

Destination model_destination(Context *context, const shardc_model *model, const TensorSet *weights,
                              const char *resumed) {
    const Settings *settings = &model->settings;
    Destination destination = {
        .overwrites = settings->overwrites, .source = model->path, .advice = "name another folder"};
    NamedFiles *files = &destination.companions;
    const char *home = home_of(context, model, weights, resumed);
    Names names = home ? model_files(context, home) : (Names){0};
    Bytes other_config = {0};
    VEC_EACH (name, &names) {
        const char *path = path_in(context, home, *name);
        ModelPart part = model_part(context, path);
        if (part == PART_WEIGHTS)
            continue;
        NamedFile file = {*name, file_read(context, path, MAX_COMPANION_BYTES)};
        if (strcmp(*name, HUB_CONFIG) == 0)
            other_config = file.bytes;
        else if (part != PART_STRUCTURE || model->folder || file_is_same(path, model->path))
            VEC_PUSH(context, files, file);
    }
    if (model->hub)
        VEC_PUSH(context, files, (NamedFile){HUB_CONFIG, {0}});
    else if (other_config.data)
        keep_end_tokens(context, files, other_config);
    const char *const read[] = {settings->config_path, settings->plan};
    for (int i = 0; i < COUNT_OF(read); i++)
        if (read[i])
            VEC_PUSH(context, &destination.spared, read[i]);
    return destination;
}

void destination_take_config(Context *context, Destination *destination, const shardc_model *model,
                             bool fits) {
    NamedFiles *files = &destination->companions;
    NamedFile *config = find_file(files, HUB_CONFIG);
    if (config && fits) {
        config->bytes =
            hub_saved_config(context, model->hub, &model->settings.defines, model->logical->model);
    } else if (config) {
        *config = files->items[--files->count];
        keep_end_tokens(context, files, model->hub->config_text);
    }
}

void destination_take_source(Context *context, Destination *destination, Bytes text) {
    NamedFile *source = find_file(&destination->companions, MODEL_SOURCE);
    if (source)
        source->bytes = text;
    else
        VEC_PUSH(context, &destination->companions, (NamedFile){MODEL_SOURCE, text});
    destination->source = NULL;
}
