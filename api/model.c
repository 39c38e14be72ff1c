#include "api/internal.h"

static shardc_error *open_model(const char *path, Bytes text, const shardc_options *options,
                                shardc_model **model) {
    const Settings *settings = options ? &options->settings : NULL;
    Call call = {0};
    *model = NULL;
    ATTEMPT_NEW (&call, settings ? settings->on_notice : NULL, settings ? settings->user : NULL) {
        shardc_model opened = {model_open(call.context, path, text, NULL, settings)};
        *model = duplicate(call.context, &opened, 1, sizeof opened);
    }
    return call.error;
}

shardc_error *shardc_model_open(const char *path, const shardc_options *options, shardc_model **model) {
    return open_model(path, (Bytes){0}, options, model);
}

shardc_error *shardc_model_from_text(const char *name, const char *text, const shardc_options *options,
                                     shardc_model **model) {
    return open_model(name, (Bytes){text, strlen(text)}, options, model);
}

static const shardc_op *public_ops(Context *context, const Listing *listing) {
    shardc_op *ops = NEW_ARRAY(context, shardc_op, listing->count), *next = ops;
    VEC_EACH (op, listing)
        *next++ = (shardc_op){op->type, op->layer,
                              op->mesh_axis == NO_AXIS ? NULL : mesh_axis_name((MeshAxis)op->mesh_axis)};
    return ops;
}

shardc_error *shardc_model_ops(shardc_model *model, const char *stage, const shardc_op **ops, int *count) {
    Call call = {0};
    *ops = NULL;
    *count = 0;
    ATTEMPT (&call, model->loaded->context) {
        Listing listing = model_list_ops(model->loaded, stage);
        *ops = public_ops(call.context, &listing);
        *count = listing.count;
    }
    return call.error;
}

shardc_error *shardc_model_json(shardc_model *model, const char *stage, const char **json) {
    Call call = {0};
    *json = NULL;
    ATTEMPT (&call, model->loaded->context)
        *json = model_ops_json(model->loaded, stage);
    return call.error;
}

shardc_error *shardc_model_emit(shardc_model *model, const char *kind, const char **text) {
    Call call = {0};
    *text = NULL;
    ATTEMPT (&call, model->loaded->context)
        *text = model_emit(model->loaded, kind ? kind : "");
    return call.error;
}

shardc_error *shardc_model_save(shardc_model *model, const char *kind, const char *path) {
    Call call = {0};
    ATTEMPT (&call, model->loaded->context)
        model_save(model->loaded, kind, path);
    return call.error;
}

shardc_error *shardc_model_plan(shardc_model *model, const char *format, const char *path,
                                const char **text) {
    Call call = {0};
    *text = NULL;
    ATTEMPT (&call, model->loaded->context)
        *text = format_string(call.context, "%s",
                              model_report_plan(call_scratch(&call), model->loaded, format, path));
    return call.error;
}

shardc_error *shardc_model_export(shardc_model *model, const shardc_tensors *weights, const char *folder,
                                  shardc_export_sizes *sizes) {
    Call call = {0};
    if (sizes)
        *sizes = (shardc_export_sizes){0};
    ATTEMPT (&call, model->loaded->context) {
        ExportSizes found = model_export(call_scratch(&call), model->loaded, set_of(weights), folder);
        if (sizes)
            *sizes = (shardc_export_sizes){found.parameters_before, found.parameters_after,
                                           found.bytes_before, found.bytes_after};
    }
    return call.error;
}

static const shardc_comparison *public_comparisons(Context *context, const Comparisons *comparisons) {
    shardc_comparison *rows = NEW_ARRAY(context, shardc_comparison, comparisons->count), *next = rows;
    VEC_EACH (row, comparisons)
        *next++ = (shardc_comparison){row->name, row->error, row->tolerance};
    return rows;
}

shardc_error *shardc_model_verify(shardc_model *model, const shardc_tensors *weights,
                                  const shardc_tensors *inputs, const shardc_comparison **comparisons,
                                  int *count) {
    Call call = {.job = model->loaded->settings.session.job};
    *comparisons = NULL;
    *count = 0;
    ATTEMPT (&call, model->loaded->context) {
        Comparisons found = model_verify(call_scratch(&call), model->loaded, set_of(weights), set_of(inputs));
        *comparisons = found.count ? public_comparisons(call.context, &found) : NULL;
        *count = found.count;
    }
    return call.error;
}

// Callers ask before they overwrite a file, so an error counts as yes if there is one.
int shardc_model_reads(const shardc_model *model, const char *path) {
    Call call = {0};
    volatile bool is_read = path_exists(path);
    ATTEMPT_BRIEFLY (&call)
        is_read = model_reads(call.context, model->loaded, path);
    shardc_error_free(call.error);
    return is_read;
}

void shardc_model_free(shardc_model *model) {
    if (model)
        context_destroy(model->loaded->context);
}
