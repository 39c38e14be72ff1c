// What `compile --emit dot` draws and folds.
#include "tests/models/run.h"
#include "tests/pictures/xml.h"

#include <stdlib.h>
#include <string.h>

#define MLP                                                                                     \
    "module MLP(hidden)(x) {\n layer up = linear(8, hidden)\n layer down = linear(hidden, 8)\n" \
    " return x + down(gelu(up(x)))\n}\ninput x: f32[2, 8]\n"
#define SPLIT "shard \"h.*.up\": column\nshard \"h.*.down\": row\n"
#define STACK MLP "layer h[7] = MLP(16)\nfor i in 0..7 { x = h[i](x) }\noutput x\n"

static const char *dot_of(shardc_model *model) {
    const char *text = NULL;
    must(shardc_model_emit(model, "dot", &text));
    return text;
}

// Such as "h.0 to h.6: 7", separated by commas.
static const char *folds_in(const char *dot) {
    Text folds = {.context = test_context};
    while ((dot = strstr(dot, "subgraph"))) {
        dot = strstr(dot, "<b>") + strlen("<b>");
        text_printf(&folds, "%s%.*s", folds.length ? ", " : "", (int)(strstr(dot, " equal") - dot), dot);
    }
    return text_string(&folds);
}

// As Graphviz reads it: an arrow from an undeclared box would add one.
static void lay_out(const char *dot) {
    scratch_file("graph.dot", dot);
    ck_assert_str_eq(EXPECT(0, "-Tsvg graph.dot -o graph.svg", .program = "dot").err, "");
    ck_assert_int_eq(XPATH_NUMBER("graph.svg", "count(//*[@class='node'])"), occurrences(dot, "[fillcolor="));
}

static const struct {
    const char *source, *folds;
    int boxes;
} FOLDS[] = {
    {STACK SPLIT, "h.0 to h.6: 7", 2 + 7},
    {STACK SPLIT "shard \"h.2.*\": replicate\n", "h.0 to h.1: 2, h.3 to h.6: 4", 2 + 7 + 4 + 7},
    {STACK SPLIT "shard \"h.6.up\": column(parts = 2)\n", "h.0 to h.5: 6", 2 + 7 + 7},
    {MLP "layer h.a[2] = MLP(16)\nlayer h.b[3] = MLP(32)\nshard \"h.a.0.up\": replicate\n"
         "x = h.b[2](h.b[1](h.b[0](h.a[1](h.a[0](x)))))\noutput x\n",
     "h.a.0 to h.a.1: 2, h.b.0 to h.b.2: 3", 2 + 4 + 4},
    // Two styles in turn.
    {MLP "layer h[6] = MLP(16)\nfor i in 0..6 { x = h[i](x) }\noutput x\n" SPLIT
         "shard \"h.1.*\": replicate\nshard \"h.3.*\": replicate\nshard \"h.5.*\": replicate\n",
     "h.0 to h.5: 3", 2 + 7 + 4},
    // Without modules, and with an input that all copies read.
    {"input x: f32[2, 8]\ninput gate: f32[8]\nlayer fc[9] = linear(8, 8)\nshard \"fc.*\": replicate\n"
     "for i in 0..9 { x = gate * fc[i](x) }\noutput x\n",
     "fc.0 to fc.8: 9", 3 + 2},
    {MLP "module Stage(x) {\n layer m[3] = MLP(16)\n for i in 0..3 { x = m[i](x) }\n return tanh(x)\n}\n"
         "layer s[4] = Stage()\nshard \"s.0.m.0.up\": replicate\nfor i in 0..4 { x = s[i](x) }\noutput x\n",
     "s.0 to s.3: 4, s.0.m.0 to s.0.m.2: 3", 2 + 4 + 1},
    {MLP "layer h = MLP(16)\nshard \"h.up\": replicate\nfor i in 0..5 { x = h(x) }\noutput x\n", "5", 2 + 4},
    // Equal boxes, but the last block reads the input, and not the block before it.
    {MLP
     "layer h[4] = MLP(16)\nshard \"h.0.up\": replicate\na = h[2](h[1](h[0](x)))\nb = h[3](x)\noutput a, b\n",
     "h.0 to h.2: 3", 3 + 4 + 4},
};

TEST(only_equal_blocks_fold) {
    const char *dot = dot_of(open_text(FOLDS[_i].source, "tp=2 device=cpu"));
    ck_assert_str_eq(folds_in(dot), FOLDS[_i].folds);
    ck_assert_int_eq(occurrences(dot, "[fillcolor="), FOLDS[_i].boxes);
    lay_out(dot);
}

TEST(blocks_of_another_shape_stay_apart) {
    const char *source =
        "input x: f32[2, 64]\nmodule Half(x) {\n a, b = split(tanh(exp(x)), 2)\n return relu(a * b)\n}\n"
        "layer h[4] = Half()\nfor i in 0..4 { x = h[i](x) }\noutput x\n";
    ck_assert_str_eq(folds_in(dot_of(open_text(source, "device=cpu"))), "");
}

TEST(a_far_operand_is_named_instead_of_drawn) {
    const char *source =
        "input x: f32[2]\ninput gate: f32[2]\nfor i in 0..100 { x = gate * x + i }\noutput x\n";
    const char *dot = dot_of(open_text(source, "device=cpu"));
    ck_assert_int_eq(occurrences(dot, "n1 -> "), 12);
    ck_assert_int_eq(occurrences(dot, "from input gate [2]"), 100 - 12);
}

TEST(boxes_show_pieces_placements_and_traffic) {
    const char *dot =
        dot_of(open_path(PROJECT_FOLDER "/examples/mlp.sg", "tp=2 D=batch=4 grad=y device=cpu"));
    lay_out(dot);
    const char *const boxes[][2] = {
        {"c_identity", "[4, 64] tp fanned out backward: all-reduce on tp, 1.0 KiB The work of up is split"},
        {"up: matmul", "[4, 128] tp split 1 weight [128, 64] tp split 0 bias [128] tp split 0"},
        {"down: matmul", "[4, 64] tp partial weight [64, 128] tp split 1"},
        {"c_allreduce_sum",
         "[4, 64] forward: all-reduce on tp, 1.0 KiB The input features of down are split"},
    };
    for (int i = 0; i < COUNT_OF(boxes); i++)
        assert_contains(xpath("graph.svg",
                              "normalize-space(translate(//*[@class='node'][.//*='%s'], '\xC2\xA0', ' '))",
                              boxes[i][0]),
                        boxes[i][1]);
    ck_assert_int_eq(occurrences(dot, " -> "), 9);
    assert_contains(dot_of(open_path(PROJECT_FOLDER "/examples/mlp.sg", "tp=2 device=cpu")),
                    "c_identity on tp, no traffic");
}

TEST(zero_splits_stored_weights_only_at_stage_3) {
    const char *source = "input x: f32[4, 8]\nlayer fc = linear(8, 6)\nloss = sum(fc(x))\noutput loss\n";
    assert_contains(dot_of(open_text(source, "dp=2 zero=2 for=train device=cpu")),
                    "weight [6, 8]</font></td></tr>");
    assert_contains(dot_of(open_text(source, "dp=2 zero=3 for=train device=cpu")),
                    "weight [3, 8]</font></td><td");
}

TEST(names_stay_text) {
    scratch_file(HOSTILE_NAME, "input entr\xC3\xA9"
                               "e: f32[2, 8]\nlayer node\xE4\xB8\xAD = linear(8, 8)\n"
                               "digraph = node\xE4\xB8\xAD(entr\xC3\xA9"
                               "e)\noutput digraph\nshard \"*\": column\n");
    lay_out(EXPECT(0, "compile " HOSTILE_NAME " --tp 2 --device cpu --emit dot", "PATH=/none").out);
    const char *text = xpath("graph.svg", "string(/)");
    assert_contains(text, "input entr\xC3\xA9"
                          "e");
    assert_contains(text, "from node\xE4\xB8\xAD are split");
    assert_contains(text, "output digraph");
}

TEST(the_manuals_block_is_current) {
    lay_out(
        dot_of(open_path(PROJECT_FOLDER "/examples/block.sg", "tp=2 grad=y D=batch=8 D=seq=512 device=cpu")));
    for (int box = 0; box < 17; box += 2) {
        const char *query = "translate(normalize-space(//*[@class='node'][*='n%d']), ' ', '')";
        const char *drawn = xpath("graph.svg", query, box);
        ck_assert_uint_gt(strlen(drawn), 10);
        ck_assert_str_eq(xpath(PROJECT_FOLDER "/docs/block.svg", query, box), drawn);
    }
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, only_equal_blocks_fold, 0, COUNT_OF(FOLDS));
    tcase_add_test(tests, blocks_of_another_shape_stay_apart);
    tcase_add_test(tests, a_far_operand_is_named_instead_of_drawn);
    tcase_add_test(tests, boxes_show_pieces_placements_and_traffic);
    tcase_add_test(tests, zero_splits_stored_weights_only_at_stage_3);
    tcase_add_test(tests, names_stay_text);
    tcase_add_test(tests, the_manuals_block_is_current);
}
