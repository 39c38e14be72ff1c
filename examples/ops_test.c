// A Check test of how a model is sharded. It needs no weights, device or C compiler.
//   cc ops_test.c $(pkg-config --cflags --libs shardc check)
#include <check.h>
#include <shardc.h>
#include <stdlib.h>

static const char MLP[] = "input x: f32[8, 64]\n"
                          "layer up = linear(64, 256, bias = false)\n"
                          "layer down = linear(256, 64, bias = false)\n"
                          "y = down(relu(up(x)))\n"
                          "output y\n"
                          "shard \"up\": column\n"
                          "shard \"down\": row\n";

static void must(shardc_error *error) {
    ck_assert_msg(!error, "%s", error ? shardc_error_message(error) : "");
}

// `wanted` ends with NULL.
static void assert_ops(const char *degree, const char *const *wanted) {
    shardc_options *options = NULL;
    shardc_model *model = NULL;
    const shardc_op *ops = NULL;
    int count = 0;
    must(shardc_options_create(&options));
    must(shardc_options_set(options, "tp", degree));
    must(shardc_model_from_text("mlp.sg", MLP, options, &model));
    must(shardc_model_ops(model, "shard", &ops, &count));
    for (int i = 0; i < count; i++)
        ck_assert_pstr_eq(ops[i].type, wanted[i]);
    ck_assert_pstr_eq(wanted[count], NULL);
    shardc_model_free(model);
    shardc_options_free(options);
}

START_TEST(one_rank_has_no_collective) {
    assert_ops("1", (const char *[]){"matmul", "relu", "matmul", NULL});
}
END_TEST

START_TEST(the_hidden_layer_stays_split) {
    assert_ops("4", (const char *[]){"c_identity", "matmul", "relu", "matmul", "c_allreduce_sum", NULL});
}
END_TEST

int main(void) {
    Suite *suite = suite_create("mlp");
    TCase *tests = tcase_create("ops");
    tcase_add_test(tests, one_rank_has_no_collective);
    tcase_add_test(tests, the_hidden_layer_stays_split);
    suite_add_tcase(suite, tests);
    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_NORMAL);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
