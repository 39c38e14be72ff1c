// Replicas stay equal, though the simulated NCCL sums in another order in each communicator. A step compares
// all ranks' losses and norms, and a save their weights and moments, bit for bit.
#include "tests/training/trainers.h"

#include <stdlib.h>

#define MODEL PROJECT_FOLDER "/tests/fixtures/program-v6-mesh.sg"
#define VERSION_6 PROJECT_FOLDER "/tests/fixtures/program-v6-mesh.shardc"
#define GPT2 PROJECT_FOLDER "/tests/cases/gpt2/"

enum { STEPS = 4 };

static const char DATA[] =
    "ids: i64[7, 5] = 0 3 6 1 5 2 10 9 4 8 7 3 1; targets: i64[7, 5] = 4 9 0 2 7 7 1 10";

static void assert_trains_as_on_cpu(const char *path, const char *mesh, const char *options,
                                    double tolerance) {
    setenv("GPUSIM_DEVICES", "9", true);
    write_tensors("data.safetensors", DATA);
    options = TEXT("data=data.safetensors eval-data=data.safetensors batch=7 steps=%d lr=0.02 clip=0.1 %s",
                   STEPS, options);
    const shardc_step_result *whole =
        train_and_save(open_path(MODEL, TEXT("%s save=whole", options)), NULL, STEPS);
    const shardc_step_result *cut =
        train_and_save(open_path(path, TEXT("%s device=cuda %s save=cut", options, mesh)), NULL, STEPS);
    assert_contains(notices(), "through NCCL");
    for (int i = 0; i < STEPS; i++) {
        assert_close(cut[i].loss, whole[i].loss, tolerance);
        assert_close(cut[i].grad_norm, whole[i].grad_norm, tolerance);
    }
}

static const struct {
    const char *mesh, *options;
    double tolerance;
} TRAININGS[] = {
    {"tp=2 dp=3", "optimizer=adamw", 1e-4},
    {"tp=3 dp=2 sequence-parallel accumulate=2", "optimizer=lamb", 1e-4},
    {"tp=3 dp=3 zero=1 no-rewrite=all", "optimizer=lamb", 1e-4},
    {"tp=2 dp=3 zero=2 accumulate=2", "optimizer=sgd dtype=f16", 1e-2},
    {"tp=3 dp=3 zero=3 sequence-parallel recompute", "optimizer=adamw", 1e-4},
};

TEST(training_keeps_them_equal) {
    assert_trains_as_on_cpu(MODEL, TRAININGS[_i].mesh, TRAININGS[_i].options, TRAININGS[_i].tolerance);
    ck_assert_ptr_null(strstr(notices(), "compile it again"));
}

TEST(so_does_a_program_of_version_6_even_if_it_is_saved_again) {
    must(shardc_model_save(open_path(VERSION_6, "device=cuda"), NULL, scratch_path("again.shardc")));
    assert_trains_as_on_cpu(_i ? scratch_path("again.shardc") : VERSION_6, "", "optimizer=lamb", 1e-4);
    assert_contains(notices(), "compile it again");
}

TEST(a_new_program_needs_no_slow_sums) {
    const char *path = scratch_path("new.shardc");
    must(shardc_model_save(open_path(MODEL, "device=cuda for=train optimizer=sgd tp=2 dp=3"), NULL, path));
    assert_trains_as_on_cpu(path, "", "optimizer=sgd", 1e-4);
    ck_assert_ptr_null(strstr(notices(), "compile it again"));
}

TEST(ranges_and_scores_stay_equal) {
    setenv("GPUSIM_DEVICES", "9", true);
    const char *options = TEXT("device=cuda tp=3 dp=3 D=layers=1 config=" GPT2 "compression.json data=" GPT2
                               "data.safetensors batch=6 steps=%d lr=0.01 save=%s",
                               STEPS, scratch_path("out"));
    const shardc_step_result *steps = train_and_save(open_path(GPT2 "model.sg", options), NULL, STEPS);
    ck_assert(!steps[STEPS - 1].skipped);
}

static void assert_ranks_agree(shardc_tensors *outputs, const char *name, int rank, int other) {
    Floats a = floats_of(outputs, TEXT("rank%d.%s", rank, name)),
           b = floats_of(outputs, TEXT("rank%d.%s", other, name));
    ck_assert_str_eq(a.shape, b.shape);
    ck_assert_msg(memcmp(a.values, b.values, (size_t)a.count * sizeof(float)) == 0, "%s differs on rank %d",
                  name, rank);
}

TEST(outputs_and_gradients_are_equal) {
    static const char *const replicated[] = {"loss", "centre", "shift", "grad.gain", "grad.embed.weight"};
    setenv("GPUSIM_DEVICES", "9", true);
    shardc_tensors *inputs = make_tensors(DATA),
                   *outputs =
                       run_model(open_path(MODEL, "device=cuda tp=3 dp=3 grad=loss per-rank"), NULL, inputs);
    assert_tensors(outputs, run_model(open_path(MODEL, "grad=loss"), NULL, inputs), "the mesh");
    for (int rank = 1; rank < 9; rank++) {
        for (int i = 0; i < COUNT_OF(replicated); i++)
            assert_ranks_agree(outputs, replicated[i], rank, 0);
        assert_ranks_agree(outputs, "grad.up.weight", rank, rank % 3);
    }
}

static int count_gathers(const char *options) {
    int count = 0;
    const char *ops = ops_of(
        open_path(GPT2 "model.sg", TEXT("grad=loss fetch=loss,grad.wpe.weight,grad.ln_f.weight %s", options)),
        "final", "c_");
    for (; (ops = strstr(ops, "c_allgather")); ops++)
        count++;
    return count;
}

TEST(it_takes_one_gather_and_only_where_orders_can_differ) {
    ck_assert_int_eq(count_gathers("device=cuda tp=2 dp=3"), 1);
    ck_assert_int_eq(count_gathers("device=cpu tp=2 dp=3"), 0);
    ck_assert_int_eq(count_gathers("device=cuda tp=2 dp=2"), 0);
    ck_assert_int_eq(count_gathers("device=cuda dp=3"), 0);
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, training_keeps_them_equal, 0, COUNT_OF(TRAININGS));
    tcase_add_loop_test(tests, so_does_a_program_of_version_6_even_if_it_is_saved_again, 0, 2);
    tcase_add_test(tests, a_new_program_needs_no_slow_sums);
    tcase_add_test(tests, ranges_and_scores_stay_equal);
    tcase_add_test(tests, outputs_and_gradients_are_equal);
    tcase_add_test(tests, it_takes_one_gather_and_only_where_orders_can_differ);
}
