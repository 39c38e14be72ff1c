// What the CUDA device does when something is wrong, on the simulator. Each test has its own process.
#include "runtime/compile/compile.h"
#include "runtime/cuda/libraries.h"
#include "tests/cuda/steps.h"
#include "tests/harness.h"

#include <stdlib.h>

enum { MIB = 1 << 20, RANKS = 3 };

// Three ranks use NCCL on the last, and device memory on the others.
static const char *const GPU_COUNTS[] = {"1", "2", "3"};

typedef struct {
    Rig *rig;
    RigTask *task;
    const void *argument;
} Call;

static void call_rig(Context *context, void *argument) {
    (void)context;
    const Call *call = argument;
    rig_run(call->rig, call->task, call->argument);
}

static const char *error_of(Rig *rig, RigTask *task, const void *argument) {
    return thrown_by(call_rig, &(Call){rig, task, argument});
}

static void open_rig(Context *context, void *setup) {
    rig_open(context, *(RigSetup *)setup);
}

static void sum_over_ranks(RigRank *rank, const void *unused) {
    (void)unused;
    float mine = (float)rank->member->index + 1;
    DevicePointer addresses[] = {rig_put(rank, &mine, 4, 0), rig_blank(rank, 4, 0)};
    int64_t sizes[] = {1};
    RIG_STEP(rank, (Step){.kind = STEP_ALLREDUCE_SUM}, addresses, sizes);
    int ranks = rank->member->count, expected = ranks * (ranks + 1) / 2;
    require_close(rank->context, "the sum", 0, *(float *)rig_fetch(rank, addresses[1], 4), expected, 0);
}

// Holds the contexts, as a program around the library may, so that a leak outlives the device.
static const Driver *hold_gpus(const char *count) {
    setenv("GPUSIM_DEVICES", count, true);
    const Driver *driver = driver_load(test_context);
    for (CUdevice gpu = 0; gpu < driver->gpu_count; gpu++)
        DRIVER_CALL(test_context, driver, cuDevicePrimaryCtxRetain, &(CUcontext){NULL}, gpu);
    return driver;
}

static void assert_gpus_are_released(const Driver *driver) {
    for (CUdevice gpu = 0; gpu < driver->gpu_count; gpu++) {
        CUcontext context = NULL;
        size_t free_bytes = 0, total_bytes = 0;
        DRIVER_CALL(test_context, driver, cuDevicePrimaryCtxRetain, &context, gpu);
        DRIVER_CALL(test_context, driver, cuCtxSetCurrent, context);
        // After a kernel's fault a context answers nothing.
        if (driver->cuMemGetInfo(&free_bytes, &total_bytes) != CUDA_ERROR_ILLEGAL_ADDRESS)
            ck_assert_msg(total_bytes && free_bytes == total_bytes, "GPU %d has leaked memory", gpu);
        int references = 0;
        while (driver->cuDevicePrimaryCtxRelease(gpu) == CUDA_SUCCESS)
            references++;
        ck_assert_int_eq(references, 2);
    }
}

TEST(no_gpu_is_an_error_with_a_remedy) {
    setenv("GPUSIM_DEVICES", "0", true);
    const char *message = thrown_by(open_rig, &(RigSetup){0});
    assert_contains(message, "no GPU");
    assert_contains(message, "--device cpu");
}

TEST(doctor_describes_what_it_finds) {
    setenv("GPUSIM_DEVICES", "3", true);
    setenv("GPUSIM_ARCH", "sm_80", true);
    ck_assert_str_eq(cuda_architecture(test_context), "sm_80");
    assert_contains(cuda_describe_gpus(test_context), "3 x ");
    assert_contains(cuda_describe_cublas(test_context),
                    format_string(test_context, "cuBLASLt %d.", CUBLAS_VER_MAJOR));
    assert_contains(cuda_describe_nccl(test_context), "NCCL 2.");
}

static void ask_for_room(RigRank *rank, const void *bytes_by_rank) {
    rank->kind->require_room(rank->device, bytes_by_rank);
}

TEST(room_is_shared_by_the_ranks_of_a_gpu) {
    setenv("GPUSIM_DEVICES", "2", true);
    setenv("GPUSIM_MEMORY", "268435456", true);
    Rig *rig = rig_open(test_context, (RigSetup){.ranks = RANKS});
    rig_run(rig, ask_for_room, (int64_t[]){100 * MIB, 200 * MIB, 100 * MIB});
    const char *message = error_of(rig, ask_for_room, (int64_t[]){200 * MIB, 100 * MIB, 100 * MIB});
    assert_contains(message, "does not fit on GPU 0");
    assert_contains(message, "its 2 ranks need 314572800 bytes");
    // The libraries need the rest.
    assert_contains(error_of(rig, ask_for_room, (int64_t[]){0, 250 * MIB, 0}), "does not fit on GPU 1");
    assert_contains(error_of(rig, ask_for_room, (int64_t[]){INT64_MAX, 0, INT64_MAX}), "does not fit");
}

// Takes all the room that the check allows, and then runs a collective of each kind across it.
static void fill_and_exchange(RigRank *rank, const void *unused) {
    (void)unused;
    Context *context = rank->context;
    const Driver *driver = driver_load(context);
    size_t free_bytes = 0, total_bytes = 0;
    DRIVER_CALL(context, driver, cuMemGetInfo, &free_bytes, &total_bytes);
    int64_t room = (int64_t)(free_bytes - total_bytes / 16), count = MIB;
    rank->kind->require_room(rank->device, (int64_t[]){room, room, room, room, room, room});
    DevicePointer start = rank->kind->allocate(rank->device, context, room);
    DevicePointer addresses[] = {start, start + 16 * MIB};
    for (MeshAxis axis = 0; axis < MESH_AXES; axis++)
        for (StepKind kind = STEP_ALLREDUCE_SUM; kind < STEP_KINDS; kind++)
            rig_step(rank, (Step){.kind = kind, .collective.axis = axis}, addresses, 2, &count, 1);
    rank->kind->finish(rank->device);
    size_t left = 0;
    DRIVER_CALL(context, driver, cuMemGetInfo, &left, &total_bytes);
    require_close(context, "the free memory", 0, (double)left, (double)free_bytes - (double)room, 0);
}

TEST(nccl_has_its_buffers_before_memory_is_checked) {
    rig_run(rig_open(test_context, (RigSetup){.ranks = 6, .dp = 2}), fill_and_exchange, NULL);
}

static void allocate_on_last_rank(RigRank *rank, const void *bytes) {
    if (rank->member->index == RANKS - 1)
        rank->kind->allocate(rank->device, rank->context, *(const int64_t *)bytes);
    sum_over_ranks(rank, NULL);
}

TEST(running_out_of_memory_leaves_the_ranks_usable) {
    setenv("GPUSIM_DEVICES", GPU_COUNTS[_i], true);
    setenv("GPUSIM_MEMORY", "67108864", true);
    Rig *rig = rig_open(test_context, (RigSetup){.ranks = RANKS});
    const char *message = error_of(rig, allocate_on_last_rank, &(int64_t){65 * MIB});
    assert_contains(message, "cuMemAlloc of 68157440 bytes");
    assert_contains(message, "on rank 2");
    assert_contains(message, "CUDA_ERROR_OUT_OF_MEMORY");
    // Two of these do not fit, so the first must be freed.
    for (int i = 0; i < 2; i++)
        rig_run(rig, allocate_on_last_rank, &(int64_t){40 * MIB});
}

// The culprit throws with collectives queued behind it, as the others start another.
static void throw_between_collectives(RigRank *rank, const void *culprit) {
    DevicePointer addresses[] = {rig_blank(rank, 4096, 0), rig_blank(rank, 4096, 0)};
    int64_t sizes[] = {1024};
    for (int i = 0; i < 3; i++) {
        if (i == 2 && rank->member->index == *(const int *)culprit)
            throw_error(rank->context, "rank %d gives up", rank->member->index);
        RIG_STEP(rank, (Step){.kind = STEP_ALLREDUCE_MAX}, addresses, sizes);
    }
}

TEST(one_rank_throwing_stops_all_and_spoils_nothing) {
    const Driver *driver = hold_gpus(GPU_COUNTS[_i]);
    Context *context = context_child(test_context);
    Rig *rig = rig_open(context, (RigSetup){.ranks = RANKS});
    for (int round = 0; round < 4 * RANKS; round++) {
        int culprit = round % RANKS;
        assert_contains(error_of(rig, throw_between_collectives, &culprit),
                        format_string(context, "rank %d gives up", culprit));
        rig_run(rig, sum_over_ranks, NULL);
    }
    error_of(rig, throw_between_collectives, &(int){1});
    context_destroy(context);
    assert_gpus_are_released(driver);
}

static void skip_collective_on_last_rank(RigRank *rank, const void *unused) {
    if (rank->member->index != RANKS - 1)
        sum_over_ranks(rank, unused);
}

TEST(a_rank_that_never_joins_is_named) {
    setenv("GPUSIM_DEVICES", GPU_COUNTS[_i], true);
    Rig *rig = rig_open(test_context, (RigSetup){.ranks = RANKS, .timeout = 2});
    assert_contains(error_of(rig, skip_collective_on_last_rank, NULL), "rank 2 did not reach an all-reduce");
}

static void gather_from_nowhere(RigRank *rank, const void *unused) {
    (void)unused;
    DevicePointer addresses[] = {rank->member->index == RANKS - 1 ? 0 : rig_blank(rank, 4, 0),
                                 rig_blank(rank, 4 * RANKS, 0)};
    int64_t sizes[] = {1};
    Step step = {.kind = STEP_ALLGATHER, .layer = "head", .site = "model.sg:7:3"};
    RIG_STEP(rank, step, addresses, sizes);
}

TEST(a_collective_that_fails_midway_ends_cleanly) {
    const Driver *driver = hold_gpus(GPU_COUNTS[_i]);
    Context *context = context_child(test_context);
    Rig *rig = rig_open(context, (RigSetup){.ranks = RANKS});
    assert_contains(error_of(rig, gather_from_nowhere, NULL), "in layer 'head', at model.sg:7:3");
    assert_contains(error_of(rig, sum_over_ranks, NULL), "an earlier failure");
    context_destroy(context);
    assert_gpus_are_released(driver);
}

static void fault_on_last_rank(RigRank *rank, const void *unused) {
    DevicePointer addresses[] = {rig_blank(rank, 8, 0), rig_blank(rank, 8, 0), rig_blank(rank, 8, 0)};
    DevicePointer sum_addresses[] = {addresses[0], addresses[1]};
    int64_t sizes[] = {1, 1, rank->member->index == RANKS - 1 ? 1000 : 1, true}, sum_sizes[] = {1};
    (void)unused;
    RIG_STEP(rank, (Step){.kind = STEP_KERNEL}, addresses, sizes);
    RIG_STEP(rank, (Step){.kind = STEP_ALLREDUCE_MAX}, sum_addresses, sum_sizes);
}

TEST(a_kernel_fault_on_one_gpu_hangs_no_rank) {
    const Driver *driver = hold_gpus(GPU_COUNTS[_i]);
    Context *context = context_child(test_context);
    assert_contains(error_of(open_collectives(context, (RigSetup){.ranks = RANKS}), fault_on_last_rank, NULL),
                    "failed on rank");
    context_destroy(context);
    assert_gpus_are_released(driver);
}

// Six ranks use NCCL on the last.
static const char *const MESH_GPU_COUNTS[] = {"1", "4", "6"};
enum { MESH_RANKS = 6 };
static const RigSetup MESH = {.ranks = MESH_RANKS, .dp = 2, .overlaps = true};

TEST(a_late_join_gives_a_wrong_answer) {
    setenv("GPUSIM_DEVICES", MESH_GPU_COUNTS[_i], true);
    Rig *rig = open_collectives(test_context, MESH);
    for (Overlap fault = OVERLAP_READS_EARLY; fault <= OVERLAP_OVERWRITES_EARLY; fault++)
        assert_contains(error_of(rig, check_ordering, &fault), "a chain of all-reduces");
    rig_run(rig, check_ordering, &(Overlap){OVERLAP_JOINED});
}

// Sums 1 over each axis in turn, and joins neither. The culprit gives up before the second.
static void abandon_overlapped_sums(RigRank *rank, const void *culprit) {
    DevicePointer addresses[] = {rig_put(rank, &(float){1}, 4, 0), rig_blank(rank, 4, 0)};
    int64_t sizes[] = {1};
    for (MeshAxis axis = 0; axis < MESH_AXES; axis++) {
        if (axis == MESH_DP && rank->member->index == *(const int *)culprit)
            throw_error(rank->context, "rank %d gives up", rank->member->index);
        Step step = {.kind = STEP_ALLREDUCE_SUM, .collective.axis = axis, .needed_by = 1};
        RIG_STEP(rank, step, addresses, sizes);
    }
    require_close(rank->context, "the sum", 0, *(float *)rig_fetch(rank, addresses[1], 4), MESH.dp, 0);
}

TEST(a_download_follows_collectives_that_were_not_joined) {
    setenv("GPUSIM_DEVICES", MESH_GPU_COUNTS[_i], true);
    rig_run(rig_open(test_context, MESH), abandon_overlapped_sums, &(int){-1});
}

TEST(a_throw_beside_a_collective_spoils_nothing) {
    const Driver *driver = hold_gpus(MESH_GPU_COUNTS[_i]);
    Context *context = context_child(test_context);
    Rig *rig = open_collectives(context, MESH);
    for (int culprit = 0; culprit < MESH.ranks; culprit++) {
        assert_contains(error_of(rig, abandon_overlapped_sums, &culprit), "gives up");
        rig_run(rig, abandon_overlapped_sums, &(int){-1});
    }
    error_of(rig, abandon_overlapped_sums, &(int){1});
    context_destroy(context);
    assert_gpus_are_released(driver);
}

// They belong to the ranks, since releasing a task's memory waits for both streams.
static DevicePointer lasting_buffers[MESH_RANKS];

static void stop_beside_a_sum(RigRank *rank, const void *unused) {
    (void)unused;
    DevicePointer buffer = rank->kind->allocate(rank->device, rank->member->context, 16);
    lasting_buffers[rank->member->index] = buffer;
    rank->kind->upload(rank->device, buffer, (int64_t[]){1, 0}, 16);
    DevicePointer addresses[] = {buffer, buffer + 8};
    int64_t sizes[] = {1};
    Step step = {.kind = STEP_ALLREDUCE_SUM, .dtype = DTYPE_I64, .collective.axis = MESH_DP, .needed_by = 1};
    RIG_STEP(rank, step, addresses, sizes);
    if (rank->member->index == 0)
        throw_error(rank->context, "rank 0 gives up");
    RIG_STEP(rank, step, addresses, sizes);
}

static void add_the_sum_on_rank_1(RigRank *rank, const void *unused) {
    (void)unused;
    if (rank->member->index == 1) {
        DevicePointer buffer = lasting_buffers[1], addresses[] = {buffer, buffer, buffer + 8};
        int64_t sizes[] = {1, 1, 1, false};
        RIG_STEP(rank, (Step){.kind = STEP_KERNEL}, addresses, sizes);
        require_close(rank->context, "the total", 0, (double)*(int64_t *)rig_fetch(rank, buffer, 8),
                      1 + MESH.dp, 0);
    }
    team_barrier(rank->member, "the end of the check");
}

TEST(the_next_run_follows_what_a_stopped_rank_did_not_join) {
    setenv("GPUSIM_DEVICES", MESH_GPU_COUNTS[_i], true);
    Rig *rig = open_collectives(test_context, MESH);
    error_of(rig, stop_beside_a_sum, NULL);
    rig_run(rig, add_the_sum_on_rank_1, NULL);
}

// One transfer of one group fails, so the other groups queue theirs, and so does the culprit's peer.
static void scatter_from_nowhere(RigRank *rank, const void *unused) {
    (void)unused;
    DevicePointer source = rig_blank(rank, 4 * MESH.dp, 0);
    DevicePointer addresses[] = {source, rig_blank(rank, 4, 0), rank->member->index == 4 ? 0 : source,
                                 rig_blank(rank, 4, 0)};
    int64_t sizes[] = {1, 1};
    Step step = {.kind = STEP_REDUCESCATTER, .collective.axis = MESH_DP, .needed_by = 1, .layer = "head"};
    RIG_STEP(rank, step, addresses, sizes);
}

TEST(a_bucket_that_fails_in_one_group_ends_cleanly) {
    setenv("GPUSIM_TIMEOUT", "5", true);
    const Driver *driver = hold_gpus(MESH_GPU_COUNTS[_i]);
    Context *context = context_child(test_context);
    assert_contains(error_of(rig_open(context, MESH), scatter_from_nowhere, NULL), "failed on rank");
    context_destroy(context);
    assert_gpus_are_released(driver);
}

static void sum_16_bits(RigRank *rank, const void *unused) {
    (void)unused;
    DevicePointer addresses[] = {rig_blank(rank, 2, 0), rig_blank(rank, 2, 0)};
    int64_t sizes[] = {1};
    Step step = {.kind = STEP_ALLREDUCE_SUM, .dtype = DTYPE_BF16};
    RIG_STEP(rank, step, addresses, sizes);
}

TEST(a_sum_in_16_bits_is_refused) {
    assert_contains(error_of(rig_open(test_context, (RigSetup){0}), sum_16_bits, NULL), "only f32 and i64");
}

static void multiply_integers(RigRank *rank, const void *unused) {
    (void)unused;
    DevicePointer addresses[] = {rig_blank(rank, 8, 0), rig_blank(rank, 8, 0), rig_blank(rank, 8, 0)};
    int64_t sizes[MATMUL_SIZES] = {1, 1, 1, 1, 1, 1};
    RIG_STEP(rank, ((Step){STEP_MATMUL, .dtype = DTYPE_I64, .layer = "up"}), addresses, sizes);
}

static void allocate_too_much(RigRank *rank, const void *unused) {
    (void)unused;
    rank->kind->allocate(rank->device, rank->context, INT64_C(1) << 50);
}

TEST(a_type_that_cublas_lacks_is_refused_and_its_step_is_forgotten) {
    Rig *rig = rig_open(test_context, (RigSetup){.matmuls = true});
    assert_contains(error_of(rig, multiply_integers, NULL), "in layer 'up': it does not take i64");
    assert_contains(error_of(rig, allocate_too_much, NULL), "on rank 0 (GPU 0): ");
}

static void prepare_huge_matmul(RigRank *rank, const void *unused) {
    (void)unused;
    DevicePointer addresses[] = {BUFFER_ALIGNMENT, BUFFER_ALIGNMENT, BUFFER_ALIGNMENT};
    int64_t sizes[MATMUL_SIZES] = {1, INT64_C(1) << 31, 4, 4, 4, 4};
    Step step = {.kind = STEP_MATMUL, .layer = "up", .site = "model.sg:3:9"};
    RIG_STEP(rank, step, addresses, sizes);
}

TEST(a_matmul_past_32_bits_is_refused_by_name) {
    const char *message =
        error_of(rig_open(test_context, (RigSetup){.matmuls = true}), prepare_huge_matmul, NULL);
    assert_contains(message, "in layer 'up', at model.sg:3:9");
    assert_contains(message, "row count is 2147483648");
}

static Binary binary_for(const char *architecture) {
    return (Binary){architecture, nvrtc_compile(test_context, rig_module(test_context, NULL), architecture)};
}

TEST(a_binary_that_fits_is_not_compiled_again) {
    RigSetup setup = {.source = "this does not compile", .binary = binary_for("sm_90"), .ranks = 2};
    rig_run(rig_open(test_context, setup), sum_over_ranks, NULL);
    ck_assert_str_eq(notices(), "");
}

TEST(a_binary_for_another_gpu_is_compiled_again_once) {
    rig_run(rig_open(test_context, (RigSetup){.binary = binary_for("sm_80"), .ranks = RANKS}), sum_over_ranks,
            NULL);
    assert_contains(notices(), "for sm_80 do not load");
    assert_contains(notices(), "compiling them for sm_90");
    ck_assert_str_eq(strchr(notices(), '\n'), "\n");
}

static void open_in_child(Context *context, void *child) {
    *(Context **)child = context_child(context);
    rig_open(*(Context **)child, (RigSetup){.source = "this does not compile", .ranks = RANKS});
}

TEST(a_failed_open_releases_the_gpus) {
    const Driver *driver = hold_gpus("2");
    Context *child = NULL;
    assert_contains(thrown_by(open_in_child, &child), "NVRTC could not compile");
    context_destroy(child);
    assert_gpus_are_released(driver);
}

static void compare_with_case(Context *context, void *got) {
    compare_files(context, got, PROJECT_FOLDER "/tests/cases/row_linear/expected.safetensors", 3e-5);
}

TEST(the_comparison_of_results_can_fail) {
    compare_with_case(test_context, PROJECT_FOLDER "/tests/cases/row_linear/expected.safetensors");
    assert_contains(thrown_by(compare_with_case, PROJECT_FOLDER "/tests/cases/row_linear/inputs.safetensors"),
                    "lacks");
    assert_contains(
        thrown_by(compare_with_case, PROJECT_FOLDER "/tests/cases/row_parallel_input/expected.safetensors"),
        "should be");
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, no_gpu_is_an_error_with_a_remedy);
    tcase_add_test(tests, doctor_describes_what_it_finds);
    tcase_add_test(tests, room_is_shared_by_the_ranks_of_a_gpu);
    tcase_add_test(tests, nccl_has_its_buffers_before_memory_is_checked);
    tcase_add_loop_test(tests, running_out_of_memory_leaves_the_ranks_usable, 0, COUNT_OF(GPU_COUNTS));
    tcase_add_loop_test(tests, one_rank_throwing_stops_all_and_spoils_nothing, 0, COUNT_OF(GPU_COUNTS));
    tcase_add_loop_test(tests, a_rank_that_never_joins_is_named, 0, COUNT_OF(GPU_COUNTS));
    tcase_add_loop_test(tests, a_collective_that_fails_midway_ends_cleanly, 0, COUNT_OF(GPU_COUNTS));
    tcase_add_loop_test(tests, a_kernel_fault_on_one_gpu_hangs_no_rank, 0, COUNT_OF(GPU_COUNTS));
    tcase_add_loop_test(tests, a_late_join_gives_a_wrong_answer, 0, COUNT_OF(MESH_GPU_COUNTS));
    tcase_add_loop_test(tests, a_download_follows_collectives_that_were_not_joined, 0,
                        COUNT_OF(MESH_GPU_COUNTS));
    tcase_add_loop_test(tests, a_throw_beside_a_collective_spoils_nothing, 0, COUNT_OF(MESH_GPU_COUNTS));
    tcase_add_loop_test(tests, the_next_run_follows_what_a_stopped_rank_did_not_join, 0,
                        COUNT_OF(MESH_GPU_COUNTS));
    tcase_add_loop_test(tests, a_bucket_that_fails_in_one_group_ends_cleanly, 0, COUNT_OF(MESH_GPU_COUNTS));
    tcase_add_test(tests, a_sum_in_16_bits_is_refused);
    tcase_add_test(tests, a_type_that_cublas_lacks_is_refused_and_its_step_is_forgotten);
    tcase_add_test(tests, a_matmul_past_32_bits_is_refused_by_name);
    tcase_add_test(tests, a_binary_that_fits_is_not_compiled_again);
    tcase_add_test(tests, a_binary_for_another_gpu_is_compiled_again_once);
    tcase_add_test(tests, a_failed_open_releases_the_gpus);
    tcase_add_test(tests, the_comparison_of_results_can_fail);
}
