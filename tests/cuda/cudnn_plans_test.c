// The real cuDNN compiles the plans of shardc's graphs for GPUs that are only described to it.
#include "driver/driver.h"
#include "runtime/cuda/attention_groups.h"
#include "runtime/formulas.h"
#include "tests/cuda/cudnn_cases.h"
#include "tests/harness.h"

#include <cudnn.h>

#define SAME_AS_HEADER(name, value) _Static_assert((int)DNN_##name == (int)CUDNN_##name, #name);
DNN_CONSTANTS(SAME_AS_HEADER)

// Real sizes. The second and the third need several groups.
static const CudnnCase LARGE_CASES[] = {
    {CASES_HEADS, 4, 2048, 2048, 8, 4, 64, 64, IS_CAUSAL | IS_FUSED, 0},
    {CASES_GROUPS, 1, 8192, 8192, 8, 4, 128, 128, IS_CAUSAL | HAS_MASK | IS_FUSED, 0},
    {CASES_GROUPS, 16, 2048, 2048, 32, 1, 96, 96, HAS_MASK, 0},
    {CASES_HEADS, 2, 4096, 4096, 8, 2, 256, 256, IS_CAUSAL | IS_FUSED | HAS_ATOMICS, 0},
};

// Each version of cuDNN needs all the keys that it knows. These are those of 9.28.
static DnnDescriptor describe_gpu(const Cudnn *cudnn, bool is_hopper) {
    const char *text = double_quoted(format_string(
        test_context,
        "{'deviceVer':%d,'driverVer':13000,'multiProcessorCount':%d,'warpSize':32,'regsPerBlock':65536,"
        "'maxSharedMemoryPerBlock':49152,'maxSharedMemoryPerBlockOptin':%d,'reservedSharedMemoryPerBlock':"
        "1024,"
        "'maxRegistersPerSM':65536,'maxCtasPerSM':32,'maxThreadsPerBlock':1024,'maxThreadsPerSM':2048,"
        "'totalGlobalMem':85000000000,'smClockRateKHz':1980000,'memClockRateKHz':2619000,'l2CacheSize':"
        "52428800,"
        "'maxBlockSize':[1024,1024,64],'maxGridSize':[2147483647,65535,65535],'supportCoopLaunch':1,"
        "'memoryBusWidth':5120,'pciDeviceId':0,'isTccDriver':0,'cudaDeviceId':0,'deviceName':'described'}",
        is_hopper ? 900 : 800, is_hopper ? 132 : 108, is_hopper ? 232448 : 166912));
    DnnDescriptor gpu = NULL;
    ck_assert_int_eq(cudnn->cudnnBackendCreateDescriptor(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &gpu), 0);
    ck_assert_int_eq(cudnn->cudnnBackendSetAttribute(gpu, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION,
                                                     CUDNN_TYPE_CHAR, (int64_t)strlen(text) + 1, text),
                     0);
    ck_assert_int_eq(cudnn->cudnnBackendFinalize(gpu), 0);
    return gpu;
}

// The bound must hold for the group alone, and for a real size be within 5% of the repeatable gradient's
// need.
static void check_group(const Cudnn *cudnn, DnnDescriptor gpu, const Command *call, const HeadGroup *group) {
    AttentionPlan plan = {cudnn, .problem = group->problem};
    attention_plan_build(&plan, NULL, gpu);
    ck_assert_msg(plan.compiled, "%s: %s", STEP_INFO[call->step->kind].name, plan.failure);
    const int64_t *sizes = group->problem.sizes;
    int64_t room = sizes[ATTENTION_BATCH] * sizes[ATTENTION_KV_HEADS] * call->sizes[ATTENTION_HEAD_BYTES];
    ck_assert_int_le(room, call->sizes[ATTENTION_ROOM_BYTES]);
    ck_assert_int_le(plan.workspace_bytes, room + ATTENTION_FIXED_BYTES);
    if (sizes[ATTENTION_QUERIES] >= 1024 && !group->problem.atomics)
        ck_assert_int_ge(plan.workspace_bytes, room / 100 * 95);
    uint64_t addresses[ATTENTION_ADDRESSES + 2];
    for (int i = 0; i < COUNT_OF(addresses); i++)
        addresses[i] = (uint64_t)(i + 1) << 40;
    DnnDescriptor bound = attention_plan_bind(&plan, addresses, plan.failure);
    ck_assert_msg(bound, "%s", plan.failure);
    cudnn->cudnnBackendDestroyDescriptor(bound);
    attention_plan_destroy(&plan);
}

// Gives the count of the gradient's groups.
static int64_t check_plans(const CudnnCase *test, bool is_hopper) {
    const Cudnn *cudnn = cudnn_load(test_context);
    DnnDescriptor gpu = describe_gpu(cudnn, is_hopper);
    Evaluation evaluation = evaluate_formulas(test_context, compile_cudnn_case(test_context, test), NULL, 0);
    int64_t calls = 0, groups = 0;
    VEC_EACH (step, &evaluation.executable->steps) {
        Command call = {step, .sizes = step_sizes(test_context, &evaluation, step)};
        if (!step_calls_library(step) || !call.sizes)
            continue;
        calls++;
        HeadGrouping grouping = choose_grouping(&call);
        groups = group_count(&call, grouping);
        ck_assert_int_gt(groups, 0);
        HeadGroup first = group_at(&call, grouping, 0), last = group_at(&call, grouping, groups - 1);
        check_group(cudnn, gpu, &call, &first);
        if (memcmp(&first.problem, &last.problem, sizeof last.problem) != 0)
            check_group(cudnn, gpu, &call, &last);
    }
    cudnn->cudnnBackendDestroyDescriptor(gpu);
    ck_assert_int_eq(calls, 2);
    return groups;
}

TEST(the_cases_of_the_self_test_compile) {
    for (const CudnnCase *test = CUDNN_CASES; test < CUDNN_CASES + CUDNN_CASE_COUNT; test++)
        ck_assert((check_plans(test, true) > 1) == (test->kind == CASES_GROUPS));
}

TEST(real_sizes_compile_within_their_workspace) {
    static const int groups[] = {1, 4, 4, 1};
    for (int i = 0; i < COUNT_OF(LARGE_CASES); i++)
        ck_assert_int_eq(check_plans(&LARGE_CASES[i], true), groups[i]);
}

TEST(both_gradients_compile_for_ampere) {
    CudnnCase test = LARGE_CASES[0];
    check_plans(&test, false);
    test.traits |= HAS_MASK | HAS_ATOMICS;
    check_plans(&test, false);
}

TEST(only_a_long_prefill_has_a_plan) {
    static const char source[] =
        "dim batch, seq\ninput input_ids: i64[batch, seq]\n"
        "layer rows = embedding(9, 6144)\n"
        "q, k, v = split(rows(input_ids), [4096, 1024, 1024])\n"
        "logits = attention(q, k, v, 32, kv_heads = 8, causal = true)\noutput logits\n";
    static const int64_t dims[][3] = {{1, 4096, 6160}, {3, 2051, 2100}, {1, 2047, 8192}};
    Settings settings = settings_copy(test_context, NULL);
    LoadedModel *model = model_open(test_context, "m.sg", (Bytes){source, strlen(source)}, NULL, &settings);
    const Executable *executable = model_compile(model, (Recipe){DTYPE_BF16, .generates = true}, TARGET_CUDA);
    const Cudnn *cudnn = cudnn_load(test_context);
    for (int i = 0; i < COUNT_OF(dims); i++) {
        Evaluation evaluation =
            evaluate_batched(test_context, executable, dims[i], 0, (Batching){dims[i][0], 1});
        DnnDescriptor gpu = describe_gpu(cudnn, i == 0);
        int calls = 0;
        VEC_EACH (step, &executable->steps) {
            Command call = {step, .sizes = step_sizes(test_context, &evaluation, step)};
            if (!step_calls_library(step) || !call.sizes)
                continue;
            HeadGroup group = group_at(&call, choose_grouping(&call), 0);
            check_group(cudnn, gpu, &call, &group);
            calls++;
        }
        cudnn->cudnnBackendDestroyDescriptor(gpu);
        ck_assert_int_eq(calls, dims[i][1] >= 2048);
    }
}

TEST(a_problem_without_an_engine_says_so) {
    const Cudnn *cudnn = cudnn_load(test_context);
    AttentionPlan plan = {cudnn,
                          .problem = {DTYPE_BF16, .backward = true, .sizes = {1, 1, 1, 128, 128, 256, 256}}};
    for (int i = ATTENTION_Q_ADDRESS; i < ATTENTION_ADDRESSES; i++) {
        plan.problem.sizes[attention_strides(i)] = 128 * 256;
        plan.problem.sizes[attention_strides(i) + 1] = 256;
    }
    DnnDescriptor gpu = describe_gpu(cudnn, false);
    attention_plan_build(&plan, NULL, gpu);
    cudnn->cudnnBackendDestroyDescriptor(gpu);
    ck_assert(!plan.compiled && plan.descriptor_count == 0);
    assert_contains(plan.failure, "no engine");
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, the_cases_of_the_self_test_compile);
    tcase_add_test(tests, real_sizes_compile_within_their_workspace);
    tcase_add_test(tests, both_gradients_compile_for_ampere);
    tcase_add_test(tests, only_a_long_prefill_has_a_plan);
    tcase_add_test(tests, a_problem_without_an_engine_says_so);
}
