// What follows the '=' of an input.
#include "frontend/elaborator.h"

static const char *as_text(Elaborator *elaborator, const Argument *argument) {
    if (argument->datum.kind != DATUM_TEXT || !*argument->datum.text)
        refuse_argument(elaborator, argument, "a text in double quotes");
    return format_string(elaborator->context, "%s", argument->datum.text);
}

static const char *mask_name(Elaborator *elaborator, const Argument *mask, const Declaration *input) {
    if (mask->datum.kind == DATUM_NONE)
        return NULL;
    const Op *op = mask->datum.kind == DATUM_TENSOR ? mask->datum.tensor->producer : NULL;
    if (!op || op->type != &op_input || !shape_equal(&op->attributes.declaration->shape, &input->shape))
        refuse_argument(elaborator, mask, "an earlier input of the same shape");
    return op->attributes.declaration->name;
}

static void read_arguments(Elaborator *elaborator, const Node *call, const Declaration *input,
                           InputRule *rule) {
    const Formals formals[RULE_KINDS] = {[RULE_CONSECUTIVE] = FORMALS(0, "mask"),
                                         [RULE_RENAMED] = FORMALS(1, "name"),
                                         [RULE_SHIFTED] = FORMALS(1, "name", "last"),
                                         [RULE_REFUSED] = FORMALS(1, "reason")};
    const Argument *arguments =
        bind_arguments(elaborator, call, INPUT_RULE_NAMES[rule->kind], formals[rule->kind]);
    if (rule->kind == RULE_CONSECUTIVE)
        rule->other = mask_name(elaborator, &arguments[0], input);
    else if (formals[rule->kind].count)
        rule->other = as_text(elaborator, &arguments[0]);
    if (rule->kind == RULE_SHIFTED)
        rule->number = as_integer(elaborator, &arguments[1], DEFAULT_IGNORE_INDEX);
}

// A given tensor must have only one meaning.
static void claim_name(Elaborator *elaborator, const Statement *statement, const char *name) {
    void **slot = map_slot(&elaborator->input_names, name, strlen(name));
    const Statement *earlier = *slot;
    if (earlier)
        FAIL(elaborator, statement->name->at, "'%.255s' is already the name of an input, from line %d", name,
             earlier->at.line);
    *slot = (void *)statement;
}

static InputRuleKind kind_of(Elaborator *elaborator, const Node *call) {
    Formals kinds = {INPUT_RULE_NAMES, COUNT_OF(INPUT_RULE_NAMES), 0};
    return (InputRuleKind)choose_word(elaborator, call, "default", kinds);
}

bool input_has_default_values(Elaborator *elaborator, const Statement *statement) {
    return statement->rule && rule_gives_values(&(InputRule){.kind = kind_of(elaborator, statement->rule)});
}

void declare_input_rule(Elaborator *elaborator, const Statement *statement, const Declaration *input) {
    const Node *call = statement->rule;
    InputRule rule = {.name = join_path(elaborator, statement->name->at, "", statement->name->symbol->name)};
    claim_name(elaborator, statement, rule.name);
    if (!call)
        return;
    rule.kind = kind_of(elaborator, call);
    if ((rule.kind == RULE_REFUSED) != !input)
        FAIL(elaborator, call->at,
             "an input has either a type, as in '%s: i64[batch]', or '= refused(reason)'", rule.name);
    read_arguments(elaborator, call, input, &rule);
    if (input && (rule_gives_positions(&rule) || rule.kind == RULE_SHIFTED) &&
        (dtype_is_float(input->declared) || input->shape.rank == 0))
        FAIL(elaborator, call->at, "%s needs an input of integers with at least one axis",
             INPUT_RULE_NAMES[rule.kind]);
    if (rule_other_name(&rule))
        claim_name(elaborator, statement, rule_other_name(&rule));
    spend(elaborator, call->at, HEAVY_STEPS * (int64_t)elaborator->model->input_rules.count);
    VEC_PUSH(elaborator->context, &elaborator->model->input_rules, rule);
}
