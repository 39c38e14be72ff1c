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

const char *const INPUT_RULE_NAMES[] = {"zeros",    "ones",    "positions", "consecutive",
                                        "optional", "renamed", "shifted",   "refused"};

const InputRule UNPADDED_RULE = {RULE_UNPADDED, "attention_mask", .other = "position_ids"};

const InputRule *find_input_rule(const InputRules *rules, const char *name) {
    VEC_EACH (rule, rules)
        if (rule->kind != RULE_NEXT_IDS && rule->kind != RULE_UNPADDED && strcmp(rule->name, name) == 0)
            return rule;
    return NULL;
}

bool rule_gives_positions(const InputRule *rule) {
    return rule && (rule->kind == RULE_POSITIONS || rule->kind == RULE_CONSECUTIVE);
}

bool rule_gives_values(const InputRule *rule) {
    return rule_gives_positions(rule) || (rule && (rule->kind == RULE_ZEROS || rule->kind == RULE_ONES));
}

const char *rule_other_name(const InputRule *rule) {
    return rule && (rule->kind == RULE_RENAMED || rule->kind == RULE_SHIFTED) ? rule->other : NULL;
}
