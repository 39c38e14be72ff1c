#include "runtime/cpu/collectives.h"
#include "tests/harness.h"

#include <math.h>

enum { RANKS = 3 };
// None, fewer than the ranks, one past a chunk, and enough for a rank's second thread.
static const int64_t COUNTS[] = {0, 1, 1025, 100003};

typedef struct {
    Step step;
    int64_t count;
    DevicePointer addresses[RANKS][2];
    Command commands[RANKS];
} Collective;

static void take_part(Member *member, void *argument) {
    Collective *collective = argument;
    Command *command = &collective->commands[member->index];
    *command = (Command){&collective->step, collective->addresses[member->index], &collective->count, NULL};
    cpu_collective(member, pool_create(member->context, 2, false), command, "the test");
}

// Sums of these depend on their order.
static float given(int rank, int64_t index) {
    return rank == 1 && index % 97 == 5 ? NAN : 1000 * sinf((float)(index * RANKS + rank));
}

static float expected(StepKind kind, int64_t count, int64_t index) {
    if (kind == STEP_ALLGATHER)
        return given((int)(index / count), index % count);
    float a = given(0, index), b = given(1, index), c = given(2, index);
    return kind == STEP_ALLREDUCE_SUM || isnan(b) ? a + b + c : fmaxf(a, fmaxf(b, c));
}

static void check_kind(StepKind kind, int64_t count) {
    Collective collective = {{.kind = kind, .dtype = DTYPE_F32}, .count = count};
    int64_t results = kind == STEP_ALLGATHER ? RANKS * count : count, wrong = 0;
    for (int rank = 0; rank < RANKS; rank++) {
        float *source = NEW_ARRAY(test_context, float, count);
        for (int64_t i = 0; i < count; i++)
            source[i] = given(rank, i);
        collective.addresses[rank][0] = (DevicePointer)source;
        collective.addresses[rank][1] = (DevicePointer)NEW_ARRAY(test_context, float, results + 1);
    }
    team_run(team_create(test_context, RANKS, 100), take_part, &collective);
    for (int rank = 0; rank < RANKS; rank++) {
        const float *got = (const float *)collective.addresses[rank][1];
        for (int64_t i = 0; i < results; i++) {
            float wanted = expected(kind, count, i);
            wrong += isnan(wanted) ? !isnan(got[i]) : got[i] != wanted;
        }
        ck_assert_float_eq(got[results], 0);
    }
    ck_assert_int_eq(wrong, 0);
}

TEST(sums_are_in_rank_order) {
    check_kind(STEP_ALLREDUCE_SUM, COUNTS[_i]);
}

TEST(a_nan_wins_a_maximum) {
    check_kind(STEP_ALLREDUCE_MAX, COUNTS[_i]);
}

TEST(blocks_are_gathered_by_rank) {
    check_kind(STEP_ALLGATHER, COUNTS[_i]);
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, sums_are_in_rank_order, 0, COUNT_OF(COUNTS));
    tcase_add_loop_test(tests, a_nan_wins_a_maximum, 0, COUNT_OF(COUNTS));
    tcase_add_loop_test(tests, blocks_are_gathered_by_rank, 0, COUNT_OF(COUNTS));
}
