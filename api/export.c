// Writes a model with its compression made permanent: its weights, and a source that fits them.
#include "api/export.h"

#include "passes/passes.h"
#include "runtime/inputs.h"
#include "runtime/io/storage.h"
#include "runtime/train/checkpoint.h"

#include <math.h>

typedef struct {
    shardc_model *model;
    const shardc_tensors *weights;
    const char *folder;
    Context *work;
    shardc_export_sizes sizes;
} Request;

// Also the parameters that no output needs, if the weights have them.
static void find_sources(Export *export, shardc_model *model, const TensorSet *weights) {
    Context *context = export->context;
    Executable executable = *model_compile(model, (Recipe){0}, TARGET_CPU);
    int count = executable.parameters.count;
    const Port *originals = executable.parameters.items;
    Port *ports = executable.parameters.items = duplicate(context, originals, (size_t)count, sizeof(Port));
    for (int i = 0; i < count; i++) {
        ports[i].optional |= ports[i].buffer == NO_BUFFER;
        ports[i].buffer = 0;
    }
    Evaluation evaluation = evaluate_formulas(context, &executable, preset_dims(context, &executable), 0);
    ParameterSource *sources =
        find_parameter_sources(context, &evaluation, weights, false, export->settings->session.seed);
    derive_masks(context, sources, count, NULL);
    for (int i = 0; i < count; i++)
        if (!weights || sources[i].tensor || originals[i].optional || originals[i].buffer != NO_BUFFER)
            map_put(&export->sources, ports[i].name, &sources[i]);
}

static int64_t updates_so_far(const Export *export, const TensorSet *weights) {
    if (export->settings->has_step)
        return export->settings->session.step;
    uint64_t compression = export->graph->model->compression.fingerprint;
    return compression && weights ? checkpoint_updates(export->context, weights, compression) : -1;
}

// It stays an operation at run time, which now always acts, and a static range becomes part of the source.
static void fix_input_quantizer(Export *export, Layer *layer) {
    export->restructures = true;
    if (!layer->input_range)
        return;
    const float *range = export_read(export->context, export, layer->input_range);
    if (!(range[0] <= range[1]) || !isfinite(range[1] - range[0]))
        throw_error(export->context, "%s is [%g, %g], which is no range", layer->input_range->name, range[0],
                    range[1]);
    Quantizer fixed = {layer->input_quantizer->phases, layer->input_quantizer->asymmetric, .has_range = true,
                       .range = {range[0], range[1]}};
    bool is_unset = range[0] == 0 && range[1] == 0;
    layer->input_quantizer = is_unset ? NULL : duplicate(export->context, &fixed, 1, sizeof fixed);
}

static void remove_pruned(Export *export) {
    PrunedLayers pruned = {0};
    VEC_EACH (entry, &export->graph->model->layers) {
        Layer *layer = *entry;
        if (layer->input_quantizer)
            fix_input_quantizer(export, layer);
        for (Technique technique = TECHNIQUE_ROWS; layer->compression && technique < TECHNIQUES; technique++)
            if (layer->compression->pruners[technique].tensor)
                VEC_PUSH(export->context, &pruned,
                         (Pruned){layer, technique, export_mask(export->context, export, layer, technique)});
    }
    export->survivors = shrink_graph(export->context, export->graph, &pruned);
}

typedef struct {
    const char *text;
    const Defines *dims;
    const Graph *graph;
} Trial;

static void elaborate_text(Context *context, void *argument) {
    Trial *trial = argument;
    trial->graph = frontend_elaborate(
        context, source_create(context, EXPORTED_SOURCE, (Bytes){trial->text, strlen(trial->text)}), NULL,
        trial->dims);
}

// The user's own text, with `linear` for `conv1d` if that is asked; or NULL if that does not do.
static const char *edited_source(const Export *export, const Source *source) {
    const Settings *settings = export->settings;
    const Model *model = export->graph->model;
    int dims = 0;
    VEC_EACH (dim, &model->dims)
        dims += dim->preset >= 0;
    if (export->restructures || settings->plan || settings->fetch.count || settings->defines.count > dims)
        return NULL;
    char *text = format_string(export->context, "%.*s", (int)source->length, source->text);
    VEC_EACH (layer, &model->layers)
        if (settings->converts_conv1d && starts_with(text + (*layer)->type_offset, "conv1d") &&
            strchr("( \t", text[(*layer)->type_offset + strlen("conv1d")]))
            mempcpy(text + (*layer)->type_offset, "linear", strlen("linear"));
    Trial trial = {text, .dims = &settings->defines};
    if (!context_probe(export->context, elaborate_text, &trial) ||
        trial.graph->model->layers.count != model->layers.count)
        return NULL;
    for (int i = 0; i < model->layers.count; i++)
        if (trial.graph->model->layers.items[i]->output_axis != model->layers.items[i]->output_axis)
            return NULL;
    return text;
}

static const char *printed_source(const Export *export) {
    Context *context = export->context;
    Trial trial = {.text = print_source(context, export->graph)};
    if (context_try(context, elaborate_text, &trial) != STATUS_OK)
        throw_error(context, "the model cannot be written without its modules and loops: %s",
                    format_string(context, "%s", context_reason(context)));
    return trial.text;
}

// transformers can load the folder only if the layers are still those of its config.
static NamedFiles companions_of(const Export *export, const shardc_model *model) {
    if (!model->hub)
        return (NamedFiles){0};
    bool fits = !export->restructures;
    for (int i = 0; i < export->graph->model->layers.count; i++)
        fits &= export->graph->model->layers.items[i]->output_axis ==
                model->logical->model->layers.items[i]->output_axis;
    NamedFiles files = hub_companions(export->context, model->hub,
                                      fits ? &model->settings.defines : &(Defines){0}, model->logical->model);
    return fits ? files : (NamedFiles){files.items + 1, files.count - 1, files.count - 1};
}

static void require_unread(const Request *request, const TensorSet *weights) {
    const Settings *settings = &request->model->settings;
    const char *const names[] = {EXPORTED_SOURCE, CHECKPOINT_WEIGHTS, HUB_CONFIG};
    for (int i = 0; i < COUNT_OF(names); i++) {
        const char *path = path_in(request->work, request->folder, names[i]);
        bool is_read = model_reads(request->work, request->model, path) ||
                       file_is_same(path, settings->plan) ||
                       (request->model->hub && file_is_same(path, settings->config_path));
        for (int j = 0; weights && j < tensor_set_count(weights); j++)
            is_read |= file_is_same(path, tensor_set_at(weights, j)->origin);
        if (is_read)
            throw_usage(request->work, "the export would overwrite %s, which it reads; name another folder",
                        path);
    }
}

// Only an earlier export may be replaced.
static void require_replaceable(Context *context, const char *folder) {
    const char *path = path_in(context, folder, CHECKPOINT_WEIGHTS);
    if (checkpoint_is_at(context, path))
        throw_usage(context, "the export would overwrite the checkpoint %s; name another folder", path);
    if (path_exists(path) != path_exists(path_in(context, folder, EXPORTED_SOURCE)))
        throw_usage(
            context,
            "the export would overwrite %s, which is not part of an earlier export; name another folder",
            path_exists(path) ? path : path_in(context, folder, EXPORTED_SOURCE));
}

// The folder would be read by that config, and not by the new source.
static void require_no_stale_config(Context *context, const char *folder, const NamedFiles *files) {
    const char *path = path_in(context, folder, HUB_CONFIG);
    if (strcmp(files->items[0].name, HUB_CONFIG) != 0 && path_exists(path) &&
        strstr(file_read(context, path, MAX_SOURCE_BYTES).data, "\"model_type\""))
        throw_usage(context, "%s would not fit the exported model; remove it, or name another folder", path);
}

// All are written before any takes its place.
static void write_files(const Export *export, const char *folder, const NamedFiles *files) {
    Context *context = export->context;
    VEC_EACH (file, files)
        checkpoint_folder_require_plain(context, folder, file->name);
    NewFiles staged = folder_stage(context, folder, files);
    tensor_set_save(context, export->tensors, path_in(context, folder, CHECKPOINT_WEIGHTS));
    VEC_EACH (file, &staged)
        new_file_commit(*file);
}

static void export_model(Context *context, void *argument) {
    Request *request = argument;
    shardc_model *model = request->model;
    if (!model->source)
        throw_usage(context, "%s is a compiled program, which keeps no source to export; give its source",
                    model->path);
    Context *work = request->work = context_child(context);
    const TensorSet *weights = model_session_options(model, request->weights).weights;
    require_unread(request, weights);
    checkpoint_folder_claim(work, request->folder, &(NamedFiles){0});
    require_replaceable(work, request->folder);
    if (!weights)
        notify(work, "without --weights, the weights are drawn from --seed");
    shardc_model *own = model_unsharded(work, model);
    Export export = {work, &model->settings, own->logical, .sources.context = work,
                     .tensors = tensor_set_create(work)};
    find_sources(&export, own, weights);
    export.updates = updates_so_far(&export, weights);
    select_outputs(export.graph, &model->settings.fetch);
    pass_prune(export.graph);
    remove_pruned(&export);
    export_parameters(&export);
    const char *source = edited_source(&export, model->source);
    source = source ? source : printed_source(&export);
    NamedFiles files = companions_of(&export, model);
    VEC_PUSH(work, &files, (NamedFile){EXPORTED_SOURCE, {source, strlen(source)}});
    require_no_stale_config(work, request->folder, &files);
    write_files(&export, request->folder, &files);
    for (int i = 0; i < tensor_set_count(export.tensors); i++)
        export.sizes.bytes_after += tensor_set_at(export.tensors, i)->storage->bytes;
    request->sizes = export.sizes;
}

shardc_error *shardc_model_export(shardc_model *model, const shardc_tensors *weights, const char *folder,
                                  shardc_export_sizes *sizes) {
    Request request = {model, weights, .folder = folder};
    shardc_error *error = attempt(model->context, export_model, &request);
    context_destroy(request.work);
    if (sizes)
        *sizes = request.sizes;
    return error;
}
