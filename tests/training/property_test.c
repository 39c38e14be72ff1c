// Random models, which mix their samples freely, take the same step however the work is cut up.
#include "tests/models/random_model.h"
#include "tests/training/trainers.h"

#include "api/internal.h"

static void take_one_step(const char *source, const char *options) {
    train_and_save(
        open_with_data(source, RANDOM_MODEL_INPUTS, TEXT("batch=4 optimizer=sgd lr=0.01 %s", options)), NULL,
        1);
}

TEST(micro_batches_change_only_rounding) {
    const char *source = random_model(test_context, 100 + (unsigned)_i, 14);
    const char *options = TEXT("tp=%d accumulate=%d loss-chunk=8", 1 + _i % 3, 2 + _i % 3);
    take_one_step(source, "device=cpu save=whole");
    take_one_step(source, TEXT("%s save=cut", options));
    assert_tensors(open_tensors("cut"), open_tensors("whole"), TEXT("%s of\n%s", options, source));
}

// One kernel may fuse a product and a sum that another rounds apart, and then no element equals the maximum.
TEST(a_maximum_over_the_batch_finds_its_elements) {
    const char *source =
        "input x: f32[4, 3, 12]\ninput ids: i64[4, 3]\nlayer table = embedding(7, 12)\nt = table(ids) * 50\n"
        "loss = mean(tanh(x * t)) + mean(tanh(t + max(t + x, axis = 0, keepdim = true)))\noutput loss";
    take_one_step(source, "device=cpu save=whole");
    take_one_step(source, "accumulate=3 save=cut");
    assert_contains(notices(), "is needed for the whole batch at once");
    assert_tensors(open_tensors("cut"), open_tensors("whole"), source);
}

// The verifier runs after every pass, and this needs no C compiler, so it can take many more.
TEST(every_step_is_well_typed) {
    for (int seed = 40 * _i; seed < 40 * (_i + 1); seed++) {
        shardc_model *model = open_text(random_model(test_context, (unsigned)seed, 24),
                                        TEXT("loss-chunk=8 tp=%d", 1 + seed % 5));
        Recipe recipe = {(DType)(seed % 3), .trains = true,
                         .optimizer = (Optimizer)(seed / 3 % OPTIMIZER_COUNT), .accumulates = true,
                         .evaluates = true};
        const Executable *executable = model_compile(model->loaded, recipe, (Target)(seed % TARGET_COUNT));
        ck_assert_int_eq(executable->segments.items[executable->segments.count - 1].routine, ROUTINE_STEP);
    }
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, micro_batches_change_only_rounding, 0, on_cuda() ? 2 : 6);
    tcase_add_test(tests, a_maximum_over_the_batch_finds_its_elements);
    if (!on_cuda())
        tcase_add_loop_test(tests, every_step_is_well_typed, 0, 3);
}
