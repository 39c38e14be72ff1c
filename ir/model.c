#include "ir/model.h"

#include "support/text.h"

#include <inttypes.h>

Model *model_create(Context *context) {
    Model *model = NEW(context, Model);
    *model = (Model){
        .context = context, .sizes = size_table_create(context), .mesh = mesh_completed((Mesh){.tp = 1})};
    model->controls =
        (Declaration){"controls", .shape = {1, {size_constant(model->sizes, CLOCKS * CONTROL_COUNT)}}};
    model->random = (Declaration){"random", .declared = DTYPE_I64,
                                  .shape = {1, {size_constant(model->sizes, RANDOM_COUNT)}}};
    return model;
}

Model *model_copy(const Model *model) {
    Model *copy = duplicate(model->context, model, 1, sizeof *model);
    copy->dims.capacity = copy->dims.count;
    copy->requirements.capacity = copy->requirements.count;
    return copy;
}

Size model_batch(const Model *model) {
    VEC_EACH (input, &model->inputs)
        if ((*input)->shape.rank > 0)
            return (*input)->shape.sizes[0];
    return NULL;
}

const char *past_limit_text(Context *context, int64_t length, int64_t most, const char *limit) {
    return format_string(context, "%lld positions are more than the %lld of %s", (long long)length,
                         (long long)most, limit);
}

const char *style_name(StyleKind kind) {
    static const char *const names[] = {"replicate", "column", "row", "vocab"};
    return names[kind];
}

const char *constant_spelling(Context *context, const char *value) {
    int64_t integer = 0;
    double number = 0;
    size_t length = strlen(value);
    if (parse_integer(value, &integer))
        return format_string(context, "%" PRId64, integer);
    if (parse_number(value, &number))
        return format_number(context, number);
    if (length >= 2 && value[0] == '"' && value[length - 1] == '"')
        return format_string(context, "%.*s", (int)length - 2, value + 1);
    return format_string(context, "%s", value);
}

const char *constants_find(const Constants *constants, const char *name) {
    VEC_EACH (constant, constants)
        if (strcmp(constant->name, name) == 0)
            return constant->value;
    return NULL;
}
