// Which layers a `shard` line names, in a model or in a plan.
#include "tests/frontend/helpers.h"

// The lines come before the layers that they name.
static const char *model_with(const char *lines) {
    return framed(format_string(test_context,
                                "%s\nconst width = 4\nmodule Block(v) {\n layer norm = rms_norm(4)\n"
                                " layer mlp.up = conv1d(4, 12)\n layer mlp.down = linear(12, 4)\n"
                                " return mlp.down(mlp.up(norm(v)))\n}\n"
                                "layer wte = embedding(9, 4)\nlayer head = linear(4, 9, tie = wte)\n"
                                "layer h[2] = Block()\nx = h[1](h[0](x))",
                                lines));
}

static const char *styles_text(const Graph *graph) {
    Text text = {.context = test_context};
    VEC_EACH (layer, &graph->model->layers) {
        const Style *style = &(*layer)->style;
        if (!style->site)
            continue;
        text_printf(&text, "%s%s %s", text.length ? ", " : "", (*layer)->path, style_name(style->kind));
        VEC_EACH (part, &style->parts)
            text_printf(&text, " %s", size_text(*part));
    }
    ck_assert(graph->model->has_shard_lines == (text.length > 0));
    return text_string(&text);
}

static const Example styles[] = {
    {"# nothing", ""},
    {"shard \"*\": vocab", "wte vocab"},
    {"shard \"*\": column()", "head column"},
    {"shard \"h.*.*\": replicate", "h.0.norm replicate, h.1.norm replicate"},
    {"shard \"h.*.mlp.*\": column\nshard \"*.1.*.down\": row",
     "h.0.mlp.up column, h.0.mlp.down column, h.1.mlp.up column, h.1.mlp.down row"},
    {"shard \"h.0.mlp.up\": column(parts = [2 * width, 1, 3])", "h.0.mlp.up column 8 1 3"},
    {"shard \"h.0.mlp.*\": column(parts = 3)\nshard \"h.0.mlp.down\": row",
     "h.0.mlp.up column 4 4 4, h.0.mlp.down row"},
};

TEST(lines_style_their_layers) {
    ck_assert_str_eq(styles_text(elaborate(model_with(styles[_i].text))), styles[_i].expected);
}

TEST(a_plan_replaces_the_lines) {
    Job job = {model_with("shard \"head\": row\nshard \"missing\": row"), .plan = styles[_i].text};
    ck_assert_str_eq(styles_text(elaborate_job(job)), styles[_i].expected);
}

static const Example mistakes[] = {
    {"shard \"h.*.mlp.upp\": column",
     "plan.sg:1:7: error: the pattern \"h.*.mlp.upp\" matches no layer; did you mean 'h.*.mlp.up'?"},
    {"shard \"*up\": column", "* stands for one whole component"},
    {"shard \"\": column", "the pattern \"\" matches no layer"},
    {"shard \"wte\": column", "wte is an embedding, not a linear layer"},
    {"shard \"h.*.norm\": row", "matches no layer that 'row' applies to"},
    {"shard \"h.0\": column", "name the layers inside, as in \"h.0.*\""},
    {"shard \"head\": colum", "unknown style 'colum'; did you mean 'column'?"},
    {"shard \"head\": row(parts = 3)", "row has no argument 'parts'"},
    {"shard \"head\": column(parts = 2)", "the 9 output features of head do not make 2 equal parts"},
    {"shard \"head\": column(parts = 0)", "must be a count from 1"},
    {"shard \"head\": column(parts = [4, 4])", "the parts add up to 8, but head has 9 output features"},
    {"shard \"head\": column(parts = [10, -1])", "must be positive"},
    {"# a plan\nconst width = 8", "plan.sg:2:1: error: a plan holds only 'shard' lines"},
};

TEST(mistakes_are_named) {
    assert_contains(thrown_by(run_job, &(Job){model_with(""), .plan = mistakes[_i].text}),
                    mistakes[_i].expected);
}

void add_tests(TCase *tests) {
    ADD_TABLE_TEST(tests, lines_style_their_layers, styles);
    ADD_TABLE_TEST(tests, a_plan_replaces_the_lines, styles);
    ADD_TABLE_TEST(tests, mistakes_are_named, mistakes);
}
