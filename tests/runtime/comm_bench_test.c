#include "plan/links/links.h"
#include "runtime/device.h"
#include "tests/harness.h"

static const StepKind KINDS[] = {STEP_ALLREDUCE_SUM, STEP_ALLGATHER, STEP_REDUCESCATTER};

// The second size takes more than one staging buffer.
static CommBench *open_bench(StepKind kind) {
    return comm_bench_open(test_context, (CommTrials){TARGET_CPU,
                                                      {.tp = 2, .dp = 2},
                                                      1U << kind,
                                                      40,
                                                      4 << 20,
                                                      1 << 16,
                                                      .iterations = 1,
                                                      .session = {.timeout = 60}});
}

static void execute_and_spoil_the_end(DeviceRank *rank, const Command *command) {
    CPU_DEVICE.execute(rank, command);
    int blocks = command->step->kind == STEP_ALLGATHER ? 2 : 1;
    ((float *)command->addresses[1])[blocks * command->sizes[0] - 1] += 1;
}

static void execute_on_tp(DeviceRank *rank, const Command *command) {
    Step step = *command->step;
    step.collective.axis = MESH_TP;
    CPU_DEVICE.execute(rank, &(Command){&step, command->addresses, command->sizes, command->prepared});
}

static void execute_only_on_tp(DeviceRank *rank, const Command *command) {
    if (command->step->collective.axis == MESH_TP)
        CPU_DEVICE.execute(rank, command);
}

static void replace_kind(Rank *rank, Member *member, void *kind) {
    (void)member;
    rank->kind = kind;
}

static CommBench *run_with(StepKind kind, void (*execute)(DeviceRank *, const Command *)) {
    CommBench *bench = open_bench(kind);
    DeviceKind *faulty = duplicate(test_context, &CPU_DEVICE, 1, sizeof CPU_DEVICE);
    faulty->execute = execute;
    session_on_ranks(bench->session, replace_kind, faulty);
    comm_bench_run(test_context, bench);
    ck_assert_int_eq(bench->timings.count, 4);
    return bench;
}

static void require_right(Context *context, void *bench) {
    comm_bench_require_right(context, bench);
}

TEST(each_wrong_element_is_counted_and_fails_the_run) {
    CommBench *bench = run_with(KINDS[_i], execute_and_spoil_the_end);
    VEC_EACH (timing, &bench->timings)
        ck_assert_int_eq(timing->wrong, 4);
    assert_contains(thrown_by(require_right, bench),
                    format_string(test_context, "the %s of 40 bytes on tp gave 4 wrong values",
                                  STEP_INFO[KINDS[_i]].label));
}

TEST(a_collective_in_the_wrong_group_is_caught) {
    CommBench *bench = run_with(KINDS[_i], execute_on_tp);
    VEC_EACH (timing, &bench->timings)
        ck_assert_int_eq(timing->wrong > 0, timing->axis == MESH_DP);
}

TEST(an_earlier_result_does_not_pass_for_a_missing_one) {
    CommBench *bench = run_with(STEP_ALLGATHER, execute_only_on_tp);
    VEC_EACH (timing, &bench->timings)
        ck_assert_int_eq(timing->wrong, timing->axis == MESH_DP ? 4 * 2 * timing->count : 0);
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, each_wrong_element_is_counted_and_fails_the_run, 0, COUNT_OF(KINDS));
    tcase_add_loop_test(tests, a_collective_in_the_wrong_group_is_caught, 0, COUNT_OF(KINDS));
    tcase_add_test(tests, an_earlier_result_does_not_pass_for_a_missing_one);
}
