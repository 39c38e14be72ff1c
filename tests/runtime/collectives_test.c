#include "runtime/cpu/cpu.h"
#include "tests/harness.h"

#include <math.h>

// Each group has three ranks, and there are two groups.
enum { GROUP = 3, RANKS = 2 * GROUP, TRANSFERS = 2 };
// None, fewer than the ranks, one past a chunk, and enough for a rank's second thread.
static const int64_t COUNTS[] = {0, 1, 1025, 100003};

typedef struct {
    Step step;
    Mesh mesh;
    int64_t counts[TRANSFERS];
    DevicePointer addresses[RANKS][TRANSFERS][2];
    Command commands[RANKS];
} Collective;

static void take_part(Member *member, void *argument) {
    Collective *collective = argument;
    Command *command = &collective->commands[member->index];
    *command =
        (Command){&collective->step, collective->addresses[member->index][0], collective->counts, NULL};
    cpu_collective(member, pool_create(member->context, 2, false), collective->mesh, command, "the test");
}

// Sums of these depend on their order.
static float given(int rank, int64_t index) {
    return rank == 1 && index % 97 == 5 ? NAN : 1000 * sinf((float)(index * RANKS + rank));
}

static float expected(const Step *step, int rank, int64_t count, int64_t index) {
    bool along_tp = step->collective.axis == MESH_TP;
    int first = along_tp ? rank / GROUP * GROUP : rank % 2, apart = along_tp ? 1 : 2;
    const StepInfo *info = &STEP_INFO[step->kind];
    int sender = (int)(index / count);
    index = index % count + (info->source_per_rank ? (rank - first) / apart * count : 0);
    if (info->reduce == REDUCE_NONE)
        return given(first + apart * sender, index);
    float a = given(first, index), b = given(first + apart, index), c = given(first + 2 * apart, index);
    return info->reduce == REDUCE_SUM || isnan(a + b) ? a + b + c : fmaxf(a, fmaxf(b, c));
}

static void check_kind(StepKind kind, int trial) {
    MeshAxis axis = (MeshAxis)(trial % MESH_AXES);
    Collective collective = {
        {.kind = kind, .dtype = DTYPE_F32, .collective.axis = axis, .sizes.count = TRANSFERS},
        {.tp = 2, .dp = 2},
        .counts = {COUNTS[trial / MESH_AXES], 7}};
    collective.mesh.degrees[axis] = GROUP;
    int sent = source_blocks(kind, GROUP), received = destination_blocks(kind, GROUP);
    for (int slot = 0; slot < RANKS * TRANSFERS; slot++) {
        int64_t count = collective.counts[slot % TRANSFERS];
        float *source = NEW_ARRAY(test_context, float, sent *count);
        for (int64_t i = 0; i < sent * count; i++)
            source[i] = given(slot / TRANSFERS, i);
        DevicePointer *pair = collective.addresses[slot / TRANSFERS][slot % TRANSFERS];
        pair[0] = (DevicePointer)source;
        pair[1] = (DevicePointer)NEW_ARRAY(test_context, float, received *count + 1);
    }
    team_run(team_create(test_context, RANKS, 100), take_part, &collective);
    for (int slot = 0; slot < RANKS * TRANSFERS; slot++) {
        int64_t count = collective.counts[slot % TRANSFERS], wrong = 0;
        const float *got = (const float *)collective.addresses[slot / TRANSFERS][slot % TRANSFERS][1];
        for (int64_t i = 0; i < received * count; i++) {
            float wanted = expected(&collective.step, slot / TRANSFERS, count, i);
            wrong += isnan(wanted) ? !isnan(got[i]) : got[i] != wanted;
        }
        ck_assert_int_eq(wrong, 0);
        ck_assert_float_eq(got[received * count], 0);
    }
}

// Sums are in rank order, and a NaN wins a maximum.
TEST(every_collective_gives_what_its_row_says) {
    for (StepKind kind = 0; kind < STEP_KINDS; kind++)
        if (STEP_INFO[kind].class == STEP_CLASS_COLLECTIVE)
            check_kind(kind, _i);
}

static void run_on_team(Context *context, void *collective) {
    team_run(team_create(context, RANKS, 100), take_part, collective);
}

TEST(a_kind_that_the_table_lacks_is_refused_by_name) {
    Collective collective = {{.kind = STEP_MATMUL}, .mesh = {.tp = RANKS}};
    assert_contains(thrown_by(run_on_team, &collective), "there is no matmul between threads");
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, every_collective_gives_what_its_row_says, 0, COUNT_OF(COUNTS) * MESH_AXES);
    tcase_add_test(tests, a_kind_that_the_table_lacks_is_refused_by_name);
}
