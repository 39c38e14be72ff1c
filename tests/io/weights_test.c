#include "runtime/io/tensors.h"
#include "runtime/io/weights.h"
#include "tests/io/files.h"

#include <math.h>

typedef struct {
    TensorSet *set;
    VEC(WantedTensor) wanted;
    const StoredTensor **matches;
} Matching;

static Names split(const char *text, const char *separators) {
    Names words = {0};
    char *rest = format_string(test_context, "%s", text);
    for (char *word; (word = strtok_r(rest, separators, &rest));)
        VEC_PUSH(test_context, &words, word);
    return words;
}

// Equal scalars, with spaces between their names. In the model, "a=b" is a tie and "?a" is not needed.
static Matching describe(const char *model, const char *file) {
    static const float one = 1;
    Matching matching = {.set = tensor_set_create(test_context)};
    Names stored = split(file, " "), parameters = split(model, " ");
    VEC_EACH (name, &stored)
        tensor_set_add_memory(matching.set, *name, DTYPE_F32, &(Extents){0}, &one);
    VEC_EACH (parameter, &parameters) {
        Names names = split(*parameter, "?=");
        if (!names.items)
            ck_abort_msg("a parameter has no name");
        VEC_PUSH(test_context, &matching.wanted,
                 (WantedTensor){
                     names.items[0], {names.items + 1, names.count - 1, 0}, .needed = **parameter != '?'});
    }
    ck_assert_ptr_nonnull(matching.wanted.items);
    return matching;
}

static void match(Context *context, void *argument) {
    Matching *matching = argument;
    matching->matches = weights_match(context, matching->set, matching->wanted.items, matching->wanted.count);
}

static const struct {
    const char *model, *file, *matches, *notices;
} fitting[] = {
    {"a.w b.w", "b.w a.w", "a.w b.w", ""},
    {"a.w b.w", "x.y.a.w x.y.b.w", "x.y.a.w x.y.b.w", "the names in memory have the prefix 'x.y.'\n"},
    {"t.a.w t.b.w head.w", "a.w b.w head.w", "a.w b.w head.w", "the names in memory lack the prefix 't.'\n"},
    {"a.w head.w", "t.a.w head.w", "t.a.w head.w", "the names in memory have the prefix 't.'\n"},
    {"a.w=head.w", "head.w", "head.w", ""},
    {"a.w=head.w", "head.w a.w", "a.w", ""},
    {"a.w=head.w b.w", "head.w t.a.w t.b.w", "t.a.w t.b.w", "the names in memory have the prefix 't.'\n"},
    {"a.w ?b.w ?c.w", "a.w b.w", "a.w - -", ""},
    {"?a.w head.w", "t.a.w head.w", "- head.w", ""},
    {"n.w ?h.n.w", "m.h.n.w m.n.w", "m.n.w -", "the names in memory have the prefix 'm.'\n"},
    {"a.w", "a.w ema.a.w", "a.w", "skipping 1 tensor of memory that the model does not use: ema.a.w\n"},
    {"t.a.w t.b.w", "_orig_mod.t.a.w t._orig_mod.b.w", "_orig_mod.t.a.w t._orig_mod.b.w", ""},
    {"t.a.w t.b.w", "a._checkpoint_wrapped_module._fsdp_wrapped_module.w b.w",
     "a._checkpoint_wrapped_module._fsdp_wrapped_module.w b.w", "the names in memory lack the prefix 't.'\n"},
    {"a.w b.w", "m.a._orig_mod.w m.b.w", "m.a._orig_mod.w m.b.w",
     "the names in memory have the prefix 'm.'\n"},
    {"_orig_mod.a.w", "_orig_mod.a.w", "_orig_mod.a.w", ""},
    {"a", "a b c d e f", "a",
     "skipping 5 tensors of memory that the model does not use: b, c, d and 2 more\n"},
};

TEST(names_are_matched) {
    Matching matching = describe(fitting[_i].model, fitting[_i].file);
    match(test_context, &matching);
    Text names = {.context = test_context};
    for (int i = 0; i < matching.wanted.count; i++)
        text_printf(&names, "%s%s", i ? " " : "", matching.matches[i] ? matching.matches[i]->name : "-");
    ck_assert_str_eq(text_string(&names), fitting[_i].matches);
    ck_assert_str_eq(notices(), fitting[_i].notices);
}

static const struct {
    const char *model, *file, *error;
} unfit[] = {
    {"a.w", "_orig_mod.a.w a._orig_mod.w", "are both 'a.w'"},
    {"a.b.w", "a.my_orig_mod.b.w", "'a.b.w' is missing"},
    {"q.weight", "m.q.weight m.q.lora_A.default.weight", "is part of an adapter for 'm.q.weight'"},
    {"q.weight", "q.weight q.weight_scale_inv", "'q.weight_scale_inv' in memory holds scales for 'q.weight'"},
    {"ln_f.weight ln_f.bias", "mask ln_f.weight x.bias other",
     "'ln_f.bias' is missing from memory; the nearest unused name is 'x.bias'"},
    {"a b c d", "b", "'a' is missing from memory, and so are 2 more"},
    {"a.w b.w", "t.a.w", "'b.w' (or 't.b.w') is missing"},
    {"a.w=head.w", "", "'a.w', which is tied to head.w, is missing"},
    {"a.w b.w", "x.a.w x.b.w y.a.w y.b.w", "equally well with the prefix 'x.' and with the prefix 'y.'"},
    {"a.w=head.w", "x.a.w x.head.w y.a.w", "equally well"},
    {"p.a.w", "a.w x.p.a.w", "and without the prefix 'p.'"},
    {"a.w", "xa.w", "'a.w' is missing"},
    {"n.w h.n.w", "h.n.w", "'n.w' is missing"},
    {"n.w h.n.w", "n.w", "'h.n.w' is missing"},
    {"a.w b.w n.w", "a.w b.w h.9.n.w", "'n.w' is missing"},
    {"fc.w fc.b", "fc.w old.fc.b", "'fc.b' is missing"},
};

TEST(nothing_is_guessed) {
    Matching matching = describe(unfit[_i].model, unfit[_i].file);
    assert_contains(thrown_by(match, &matching), unfit[_i].error);
}

TEST(a_wrong_shape_or_type_is_named) {
    Matching matching = describe("t", "");
    WantedTensor *wanted = &matching.wanted.items[0];
    matching.set = open_safetensors(stored_tensor("F32", "[2, 3]", (Bytes){NULL, 24})->origin);
    wanted->extents = (Extents){2, {3, 2}};
    assert_contains(thrown_by(match, &matching),
                    "has the shape [2, 3], but the model needs [3, 2]; that is its transpose");
    wanted->extents = (Extents){1, {6}};
    ck_assert(ends_with(thrown_by(match, &matching), "but the model needs [6]"));
    matching.set = open_safetensors(stored_tensor("F8_E5M2", "[6]", (Bytes){NULL, 6})->origin);
    assert_contains(thrown_by(match, &matching), "F8_E5M2");
    wanted->needed = false;
    match(test_context, &matching);
    ck_assert_ptr_null(matching.matches[0]);
}

TEST(tied_tensors_must_agree_to_the_last_value) {
    enum { COUNT = 150000 };
    static float wide[COUNT] = {NAN, -0.0f, 1};
    static uint16_t narrow[COUNT] = {0x7FC1, 0, 0x3F80};
    Matching matching = describe("wte=head", "");
    Extents extents = matching.wanted.items[0].extents = (Extents){1, {COUNT}};
    tensor_set_add_memory(matching.set, "wte", DTYPE_F32, &extents, wide);
    tensor_set_add_memory(matching.set, "head", DTYPE_BF16, &extents, narrow);
    match(test_context, &matching);
    wide[COUNT - 1] = 1;
    assert_contains(thrown_by(match, &matching), "'wte' and 'head' tied, but their values in memory differ");
}

// Every layer's name ends in "norm.w", so each is a candidate prefix.
TEST(a_hundred_thousand_tensors_are_matched) {
    enum { COUNT = 100000 };
    Text model = {.context = test_context}, file = {.context = test_context};
    for (int i = 0; i < COUNT; i++) {
        text_printf(&model, "h.%d.norm.w ", i);
        text_printf(&file, "model.h.%d.norm.w ", i);
    }
    text_add(&model, "norm.w");
    text_add(&file, "model.norm.w");
    Matching matching = describe(text_string(&model), text_string(&file));
    tensor_set_save_like(test_context, matching.set, NULL, scratch_path("many"), "");
    matching.set = open_safetensors(scratch_path("many"));
    match(test_context, &matching);
    ck_assert_str_eq(matching.matches[COUNT - 1]->name, "model.h.99999.norm.w");
    ck_assert_str_eq(matching.matches[COUNT]->name, "model.norm.w");
}

void add_tests(TCase *tests) {
    ADD_ROW_TESTS(tests, names_are_matched, fitting);
    ADD_ROW_TESTS(tests, nothing_is_guessed, unfit);
    tcase_add_test(tests, a_wrong_shape_or_type_is_named);
    tcase_add_test(tests, tied_tensors_must_agree_to_the_last_value);
    tcase_add_test(tests, a_hundred_thousand_tensors_are_matched);
}
