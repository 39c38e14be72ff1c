// What a model says about its inputs besides their types: which may be left out, and which values are wrong.
// The host applies these rules before a run, so one program serves every choice of inputs.
#pragma once

#include "support/containers.h"

typedef enum {
    // These give the values of an input that is left out.
    RULE_ZEROS,
    RULE_ONES,
    RULE_POSITIONS,
    RULE_CONSECUTIVE, // positions too, but given ones must go up by one; `other` is the mask, or NULL
    // With these, the outputs that need the input are left out with it.
    RULE_OPTIONAL,
    RULE_RENAMED, // it may be given as `other`
    RULE_SHIFTED, // `other` may be given, and is moved one place towards the start; `number` fills the end
    // These declare no input.
    RULE_REFUSED,  // a tensor of this name is an error, and `other` says why
    RULE_NEXT_IDS, // the compiler found that these targets follow the ids `other`; `number` is ignored
    RULE_UNPADDED, // it found a causal model that reads neither this mask nor the positions `other`
    RULE_KINDS,
} InputRuleKind;

typedef struct {
    InputRuleKind kind;
    const char *name, *other;
    int64_t number;
    Names outputs; // those that are left out with it
} InputRule;

typedef VEC(InputRule) InputRules;

// As a source spells them.
extern const char *const INPUT_RULE_NAMES[RULE_NEXT_IDS];
extern const InputRule UNPADDED_RULE;

// What the source says after the name's '=', or NULL.
const InputRule *find_input_rule(const InputRules *rules, const char *name);

// These accept NULL.
bool rule_gives_values(const InputRule *rule);
bool rule_gives_positions(const InputRule *rule);
// The other name under which the input may be given, or NULL.
const char *rule_other_name(const InputRule *rule);
