// A rank that dies, freezes, never arrives or has an error ends the others, which name it.
#include "tests/launch/crew.h"

#include <signal.h>

#define BRIEF "--timeout 4 "
#define GENERATE "generate m.sg --tp 3 --tokens 1 "

// The timeout, and time for a busy machine to start and end the processes.
static const double DEADLINE = 4 + 4;
// For what must not wait for the default timeout.
static const double PROMPTLY = 30;

// With the kernels in the cache, no rank keeps the others waiting for long.
static Crew *start_training(const char *flags, Crew crew) {
    write_model();
    run_alone(TRAIN "--tp 3 --steps 1");
    crew.launcher = usual_launcher();
    crew.size = 3;
    crew.line = TEXT(TRAIN ENDLESS "--tp 3 %s", flags);
    return crew_start(crew);
}

static void assert_others_say(const Crew *crew, int culprit, const char *text) {
    for (int rank = 0; rank < crew->size; rank++)
        if (rank != culprit)
            assert_contains(crew_printed(crew, rank).err, text);
}

static void assert_others_name(const Crew *crew, int culprit) {
    assert_others_say(crew, culprit, TEXT("error: rank %d ", culprit));
    assert_others_say(crew, culprit, "the c_all");
    assert_others_say(crew, culprit, " at m.sg:");
}

TEST(a_killed_rank_is_named) {
    Crew *crew = start_training("", (Crew){0});
    crew_await(crew, 0, "step 1/");
    crew_signal(crew, _i, SIGKILL);
    crew_expect_failure(crew, _i, PROMPTLY);
    assert_others_name(crew, _i);
}

TEST(a_frozen_rank_is_named) {
    Crew *crew = start_training(BRIEF, (Crew){0});
    crew_await(crew, 0, "step 1/");
    crew_signal(crew, _i, SIGSTOP);
    crew_expect_failure(crew, _i, DEADLINE);
    assert_others_name(crew, _i);
    assert_others_say(crew, _i, "has been silent");
}

TEST(an_absent_rank_is_named) {
    Crew wanted = {0};
    wanted.quirks[_i].is_absent = true;
    Crew *crew = start_training(BRIEF, wanted);
    crew_expect_failure(crew, _i, DEADLINE);
    // mpirun ends the others when the first has given up.
    const char *errors = TEXT("%s%s", crew_printed(crew, !_i).err, crew_printed(crew, 2).err);
    assert_contains(errors, TEXT("error: rank %d never arrived", _i));
    if (on_cuda())
        assert_others_say(crew, _i, TEXT("error: rank %d never arrived", _i));
}

TEST(ranks_end_though_the_abort_blocks) {
    Crew *crew = start_training(BRIEF, (Crew){.variables = "GPUSIM_FAULT=abort-blocks"});
    crew_await(crew, 0, "step 1/");
    crew_signal(crew, 1, _i ? SIGSTOP : SIGKILL);
    crew_expect_failure(crew, 1, DEADLINE);
    assert_others_name(crew, 1);
}

TEST(a_rank_whose_gpu_hangs_is_named) {
    Crew *crew = start_training(BRIEF, (Crew){.quirks[2].variables = "GPUSIM_FAULT=kernel-hangs:60"});
    crew_await(crew, 0, "step 1/");
    crew_expect_failure(crew, -1, DEADLINE);
    assert_others_name(crew, 2);
    assert_others_say(crew, 2, "has kept the others waiting");
}

// It hangs in a graph, with two more queued.
TEST(a_gpu_that_hangs_in_generation_is_named) {
    write_model();
    run_alone(GENERATE "--max-new-tokens 1");
    Crew *crew = crew_start((Crew){usual_launcher(), 3, GENERATE BRIEF "--max-new-tokens 999",
                                   .quirks[2].variables = "GPUSIM_FAULT=kernel-hangs:70"});
    crew_expect_failure(crew, -1, DEADLINE);
    assert_contains(crew_printed(crew, 0).out, ",");
    assert_others_say(crew, 2, "error: rank 2 ");
    assert_others_say(crew, 2, "has kept the others waiting");
    assert_others_say(crew, 2, "the c_all");
}

// They would queue different collectives.
TEST(ranks_must_sample_alike) {
    write_model();
    Crew crew = {usual_launcher(), 3, GENERATE "--max-new-tokens 2 --temperature 1",
                 .quirks[1].flags = "--top-p 0.5"};
    assert_contains(crew_refusal(crew), "differs in --top-p");
}

TEST(an_error_of_nccl_reaches_all) {
    Crew *crew = start_training("", (Crew){.quirks[1].variables = "GPUSIM_FAULT=remote-error:22"});
    crew_expect_failure(crew, -1, PROMPTLY);
    assert_others_say(crew, -1, "that error is from rank 1");
    assert_others_say(crew, -1, " at m.sg:");
}

TEST(a_wrong_sum_is_found_before_the_first_step) {
    Crew *crew = start_training("", (Crew){.quirks[1].variables = "GPUSIM_FAULT=wrong-sum"});
    crew_expect_failure(crew, -1, PROMPTLY);
    assert_others_say(crew, -1, "a trial all-reduce on tp");
    ck_assert_ptr_null(strstr(crew_printed(crew, 0).err, "step 1"));
}

TEST(an_error_on_one_rank_reaches_all) {
    static const struct {
        int rank;
        const char *flags, *error;
    } cases[] = {{2, "--data none.txt", "none.txt"},
                 {0, "--log /dev/full", "cannot write /dev/full"},
                 {0, "--save text.txt/out", "text.txt/out"}};
    Crew wanted = {0};
    wanted.quirks[cases[_i].rank].flags = cases[_i].flags;
    Crew *crew = start_training("", wanted);
    crew_expect_failure(crew, -1, PROMPTLY);
    assert_contains(crew_printed(crew, 0).err, cases[_i].error);
}

TEST(a_bad_id_in_one_replica_ends_all) {
    scratch_file("ids.sg", "dim batch\ninput ids: i64[batch]\nlayer table = embedding(5, 2)\n"
                           "y = table(ids + 1)\noutput y\n");
    must(shardc_tensors_save(make_tensors("ids: i64[3] = 0 1 4"), scratch_path("in")));
    const char *error =
        crew_refusal((Crew){usual_launcher(), 3, .line = "run ids.sg --dp 3 --inputs in -o out"});
    assert_contains(error, "ids.sg:4:");
    ck_assert_str_eq(strstr(error, "ids.sg:4:"),
                     strstr(EXPECT(1, "run ids.sg --dp 3 --inputs in -o out --device cpu").err, "ids.sg:4:"));
    ck_assert_ptr_null(strstr(scratch_names(), " out"));
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_killed_rank_is_named, 0, 2);
    tcase_add_loop_test(tests, a_frozen_rank_is_named, 0, 2);
    tcase_add_loop_test(tests, an_absent_rank_is_named, 0, 2);
    tcase_add_loop_test(tests, an_error_on_one_rank_reaches_all, 0, 3);
    tcase_add_test(tests, a_bad_id_in_one_replica_ends_all);
    if (!on_cuda())
        return;
    tcase_add_loop_test(tests, ranks_end_though_the_abort_blocks, 0, 2);
    tcase_add_test(tests, a_rank_whose_gpu_hangs_is_named);
    tcase_add_test(tests, a_gpu_that_hangs_in_generation_is_named);
    tcase_add_test(tests, ranks_must_sample_alike);
    tcase_add_test(tests, an_error_of_nccl_reaches_all);
    tcase_add_test(tests, a_wrong_sum_is_found_before_the_first_step);
}
