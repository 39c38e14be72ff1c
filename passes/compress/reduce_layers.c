// Layer reduction: the model is the student, and takes its first weights from some layers of a deeper
// teacher.
#include "passes/compress/compress.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>

#define PLACE "compression_training.layer_reduction."

static bool is_inside(const char *name, const char *module) {
    return starts_with(name, module) && strchr(".", name[strlen(module)]);
}

// For a name such as "PREFIX.3.rest": 3, with ".rest" in `rest`. Else -1.
static int64_t layer_number(const char *name, const char *prefix, char **rest) {
    if (!is_inside(name, prefix) || strspn(name + strlen(prefix), ".") != 1)
        return -1;
    const char *digits = name + strlen(prefix) + 1;
    int64_t number = strtoll(digits, rest, 10);
    return *rest > digits && **rest == '.' ? number : -1;
}

static int64_t teach_layers(Model *model, const LayerReduction *reduction) {
    // The first layer that the student lacks, if the teacher must have that.
    int64_t last = -1, marked = 0;
    VEC_EACH (taught, &reduction->teacher_layers)
        marked = MAX(marked, MIN(*taught, reduction->teacher_layers.count));
    VEC_EACH (entry, &model->parameters) {
        Declaration *parameter = *entry;
        char *rest = NULL;
        int64_t number = layer_number(parameter->name, reduction->prefix, &rest);
        last = MAX(last, number);
        if (number < 0 || number >= reduction->teacher_layers.count)
            continue;
        parameter->teacher = format_string(model->context, "%s.%" PRId64 "%s", reduction->prefix,
                                           reduction->teacher_layers.items[number], rest);
        if (!model->compression.teacher_mark)
            model->compression.teacher_mark =
                format_string(model->context, "%s.%" PRId64 "%s", reduction->prefix, marked, rest);
    }
    return last;
}

static bool teach_module(Model *model, const char *module) {
    bool found = false;
    VEC_EACH (entry, &model->parameters) {
        Declaration *parameter = *entry;
        bool is_named = is_inside(parameter->name, module);
        VEC_EACH (alias, &parameter->aliases)
            is_named |= is_inside(*alias, module);
        if (is_named)
            parameter->teacher = parameter->name;
        found |= is_named;
    }
    return found;
}

void reduce_layers(Model *model, const CompressionConfig *config) {
    const LayerReduction *reduction = &config->reduction;
    VEC_EACH (parameter, &model->parameters)
        if ((*parameter)->packing)
            throw_error(
                model->context,
                "%s: " PLACE
                "enabled is true, but %s is already packed; compress the model that it was exported from",
                config->path, (*parameter)->name);
    int64_t last = teach_layers(model, reduction);
    if (last < 0)
        throw_error(model->context,
                    "%s: " PLACE "module_name_prefix is \"%.200s\", but it takes the whole path of an array "
                    "of layers, and the model has no parameter in %.200s.0",
                    config->path, reduction->prefix, reduction->prefix);
    if (last != reduction->teacher_layers.count - 1)
        throw_error(model->context,
                    "%s: " PLACE "teacher_layer lists %d layers, but %s has %" PRId64
                    "; the model is the student, so give it that many, as with -D layers=%d",
                    config->path, reduction->teacher_layers.count, reduction->prefix,
                    MIN(last, INT64_MAX - 1) + 1, reduction->teacher_layers.count);
    for (int i = 0; i < reduction->others.count; i++)
        if (!teach_module(model, reduction->others.items[i]))
            throw_error(model->context,
                        "%s: " PLACE "other_module_name[%d] is \"%.200s\", but it takes the whole path of a "
                        "layer or a module of the model",
                        config->path, i, reduction->others.items[i]);
}
