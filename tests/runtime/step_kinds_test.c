#include "codegen/lower.h"
#include "ops/ops.h"
#include "tests/harness.h"

TEST(every_row_is_complete) {
    const StepInfo *info = &STEP_INFO[_i];
    ck_assert_ptr_nonnull(info->name);
    for (int other = 0; other < _i; other++) {
        ck_assert_str_ne(info->name, STEP_INFO[other].name);
        // Lowering tells collectives apart by these columns.
        ck_assert(info->class != STEP_INFO[other].class || info->class == STEP_CLASS_LIBRARY ||
                  info->reduce != STEP_INFO[other].reduce ||
                  info->source_per_rank != STEP_INFO[other].source_per_rank ||
                  info->destination_per_rank != STEP_INFO[other].destination_per_rank);
    }
    if (info->class != STEP_CLASS_COLLECTIVE) {
        ck_assert(!info->label && !info->noun && !info->reduce && !info->source_per_rank &&
                  !info->destination_per_rank && !info->ring_rounds && !info->is_benchmarked);
        return;
    }
    ck_assert(info->label && info->noun);
    ck_assert(starts_with(info->noun, "a ") || starts_with(info->noun, "an "));
    ck_assert_int_gt(info->ring_rounds, 0);
    // The known answers are sums, and a reduction has one result for each rank.
    ck_assert(!info->is_benchmarked || info->reduce == REDUCE_NONE || info->reduce == REDUCE_SUM);
    ck_assert(info->reduce == REDUCE_NONE || !info->destination_per_rank);
}

static const char *fault_of(Step step, KernelEntry kernel) {
    Executable executable = {TARGET_CPU, .mesh = {.tp = 2}};
    step.site = "m.sg:1:1";
    kernel.name = "k";
    VEC_PUSH(test_context, &executable.kernels, kernel);
    VEC_PUSH(test_context, &executable.steps, step);
    VEC_PUSH(test_context, &executable.segments, ((Segment){.end_step = 1}));
    return find_faulty_step(test_context, &executable);
}

TEST(a_type_that_a_step_cannot_take_is_refused) {
    for (DType dtype = 0; dtype < DTYPE_COUNT; dtype++) {
        const char *fault = fault_of((Step){(StepKind)_i, .dtype = dtype}, (KernelEntry){0});
        if (STEP_INFO[_i].class == STEP_CLASS_LIBRARY)
            assert_contains(fault, "can take the place of a library call");
        else if (STEP_INFO[_i].reduce == REDUCE_NONE || dtype == DTYPE_F32 || dtype == DTYPE_I64)
            ck_assert_ptr_null(fault);
        else
            assert_contains(fault, "only f32 and i64");
    }
}

TEST(members_share_only_a_plain_launch) {
    Step merged = {STEP_KERNEL, .kernel.members = {&(StepMember){0}, 1, 1}};
    ck_assert_ptr_null(fault_of(merged, (KernelEntry){0}));
    const KernelEntry special[] = {{.shared_bytes = 8}, {.cluster_blocks = 2}, {.is_cooperative = true}};
    for (int i = 0; i < COUNT_OF(special); i++)
        assert_contains(fault_of(merged, special[i]), "only a plain launch");
}

static void lower(Context *context, void *type) {
    lower_collective(&(Emitter){.context = context}, NULL, &(Op){.type = type}, NULL, NULL);
}

TEST(placements_that_no_row_fits_are_not_lowered) {
    static const PlacementKind pairs[][2] = {{PLACEMENT_SPLIT, PLACEMENT_SPLIT},
                                             {PLACEMENT_SPLIT, PLACEMENT_PARTIAL_SUM},
                                             {PLACEMENT_PARTIAL_MAX, PLACEMENT_PARTIAL_SUM}};
    for (int i = 0; i < COUNT_OF(pairs); i++) {
        OpType type = {"c_unknown", .from = pairs[i][0], .to = pairs[i][1]};
        assert_contains(thrown_by(lower, &type), "no kind of step does the work of c_unknown");
    }
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, placements_that_no_row_fits_are_not_lowered);
    tcase_add_loop_test(tests, every_row_is_complete, 0, STEP_KINDS);
    tcase_add_loop_test(tests, a_type_that_a_step_cannot_take_is_refused, 0, STEP_KINDS);
    tcase_add_test(tests, members_share_only_a_plain_launch);
}
