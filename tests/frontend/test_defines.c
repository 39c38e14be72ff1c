// Dims, and -D.
#include "tests/frontend/helpers.h"

static Job job_with(Define define) {
    return (Job){
        framed("const width = 4\nconst drop = 0.0\nconst tied = true\nconst mode = \"none\"\n"
               "const sizes = [1, 2]\nconst act = exp\nconst half = width / 2\nconst scale = 1.0 / width\n"
               "const last = act(0) * sizes[-1]\nconst inverse = 1 / (drop + 4) + 1 / scale"),
        .define = define};
}

static const struct {
    Define define;
    Constant expected;
} overrides[] = {
    {{"width", "12"}, {"half", "6"}},
    {{"width", "1e3"}, {"half", "500"}},
    {{"width", "2 * 8"}, {"width", "16"}},
    {{"width", "0.5"}, {"half", "0.25"}},
    {{"drop", ".1"}, {"drop", "0.1"}},
    {{"drop", "4"}, {"inverse", "4.125"}},
    {{"scale", "2"}, {"inverse", "0.75"}},
    {{"tied", "False"}, {"tied", "false"}},
    {{"mode", "tanh"}, {"mode", "tanh"}},
    {{"mode", "\"tanh\""}, {"mode", "tanh"}},
    {{"mode", "a\"; $(b) %s"}, {"mode", "a\"; $(b) %s"}},
    {{"sizes", "[3, -7]"}, {"last", "-7"}},
    {{"act", "sigmoid"}, {"last", "1"}},
    {{"half", "3"}, {"half", "3"}},
};

TEST(a_define_replaces_a_const) {
    Constant expected = overrides[_i].expected;
    ck_assert_str_eq(constant_value(elaborate_job(job_with(overrides[_i].define)), expected.name),
                     expected.value);
}

TEST(a_replaced_value_is_not_computed) {
    Graph *graph = elaborate_job((Job){framed("const third = 4 / 3"), .define = {"third", "1"}});
    ck_assert_str_eq(constant_value(graph, "third"), "1");
}

static const struct {
    Define define;
    const char *expected;
} misuses[] = {
    {{"widht", "8"}, "-D widht=8: model.sg has no top-level const or dim 'widht'; did you mean 'width'?"},
    {{"x", "8"}, "no top-level const or dim 'x'"},
    {{"width", "8k"}, "must be a number"},
    {{"width", ""}, "must be a number"},
    {{"width", "1\nb = 2"}, "must be a number"},
    {{"half", "true"}, "must be a number"},
    {{"tied", "maybe"}, "must be true or false"},
    {{"sizes", "3"}, "must be a list"},
    {{"act", "nothing"}, "written as it would be in the model"},
    {{"batch", "-1"}, "must be an integer from 0"},
    {{"batch", "1.5"}, "must be an integer from 0"},
};

TEST(a_bad_define_is_bad_usage) {
    Job job = job_with(misuses[_i].define);
    ck_assert_int_eq(context_try(test_context, run_job, &job), STATUS_USAGE);
    assert_contains(context_message(test_context), misuses[_i].expected);
}

TEST(a_dim_of_an_input_stays_symbolic) {
    const Model *model = elaborate_job((Job){case_text("gpt2"), .define = {"seq", "8"}})->model;
    ck_assert_int_eq(model->dims.count, 2);
    ck_assert_str_eq(model->dims.items[1].name, "seq");
    ck_assert_int_eq(model->dims.items[0].preset, -1);
    ck_assert_int_eq(model->dims.items[1].preset, 8);
    ck_assert_int_eq(size_as_dim(model->inputs.items[0]->shape.sizes[1]), 1);
}

TEST(any_other_dim_is_a_constant) {
    Graph *graph = elaborate_job((Job){"dim n\ninput x: f32[2 * n]\noutput x", .define = {"n", "3"}});
    ck_assert_int_eq(graph->model->dims.count, 0);
    ck_assert_str_eq(constant_value(graph, "n"), "3");
    ck_assert(size_is(graph->model->inputs.items[0]->shape.sizes[0], 6));
}

TEST(dividing_a_dim_leaves_a_requirement) {
    const Model *model = elaborate(framed("y = batch / 2"))->model;
    ck_assert_int_eq(model->requirements.count, 1);
    ck_assert_str_eq(site_text(test_context, model->requirements.items[0].site), "model.sg:2:11");
}

static const Example mistakes[] = {
    {"dim n\ninput y: f32[2 * n]",
     "2:5: error: the dim 'n' stands alone in no input's shape, so it needs a value: -D n=N"},
    {"input y: f32[bacth]", "did you mean 'batch'?"},
    {"dim batch", "'batch' is already a dim, from line 2"},
    {"const batch = 1", "'batch' is already a const, from line 2"},
    {"dim n\nconst n = 1\ninput y: f32[n]", "'n' is already a dim, from line 2"},
    {"dim n\nn = 1\ninput y: f32[n]", "the dim 'n' is hidden by an assignment"},
};

TEST(mistakes_are_named) {
    assert_refused(mistakes[_i]);
}

void add_tests(TCase *tests) {
    ADD_TABLE_TEST(tests, a_define_replaces_a_const, overrides);
    tcase_add_test(tests, a_replaced_value_is_not_computed);
    ADD_TABLE_TEST(tests, a_bad_define_is_bad_usage, misuses);
    tcase_add_test(tests, a_dim_of_an_input_stays_symbolic);
    tcase_add_test(tests, any_other_dim_is_a_constant);
    tcase_add_test(tests, dividing_a_dim_leaves_a_requirement);
    ADD_TABLE_TEST(tests, mistakes_are_named, mistakes);
}
