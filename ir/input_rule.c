#include "ir/input_rule.h"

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
