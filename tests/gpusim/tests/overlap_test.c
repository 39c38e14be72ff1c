// Programmatic dependent launch.
#include "tests/gpusim/tests/rig.h"

#include <stdlib.h>

enum { A, B, C, D, ARRAYS };

typedef struct {
    const char *kernel; // "copy" is one by the driver, and "accumulate" is launched plainly
    int out, in;
} Link;

static void launch_link(Link link, CUstream stream, const CUdeviceptr *arrays) {
    CUdeviceptr out = arrays[link.out], in = arrays[link.in];
    if (strcmp(link.kernel, "copy") == 0) {
        OK(cuMemcpyDtoDAsync(out, in, BYTES, stream));
        return;
    }
    OK(strcmp(link.kernel, "accumulate") == 0 ? launch(link.kernel, 2, 64, stream, out, in)
                                              : launch_dependent(link.kernel, stream, out, in));
}

static const struct {
    Link links[3];
    const char *reason; // NULL if it is sound
} CHAINS[] = {
    {{{"waits_first", B, A}, {"waits_first", C, B}, {"waits_first", A, C}}, NULL},
    {{{"waits_first", B, A}, {"reads_early", C, B}}, "before its wait, while earlier work may still write"},
    {{{"accumulate", B, A}, {"reads_early", C, B}}, "it reads"},
    {{{"waits_first", B, A}, {"accumulate", C, B}}, NULL},
    {{{"waits_first", B, A}, {"reads_early", C, A}}, NULL},
    {{{"waits_first", B, A}, {"reads_others_early", C, B}}, NULL},
    {{{"waits_first", B, A}, {"waits_first", C, B}, {"reads_early", D, B}}, "it reads"},
    {{{"waits_first", B, A}, {"starts_next_late", C, B}, {"reads_early", D, B}}, NULL},
    {{{"waits_first", B, A}, {"accumulate", C, B}, {"reads_early", D, B}}, NULL},
    {{{"waits_first", B, A}, {"copy", C, B}, {"reads_early", D, B}}, NULL},
    {{{"waits_first", B, A}, {"one_thread_reads_early", C, B}}, "thread (37,0,0): it reads"},
    {{{"waits_first", B, A}, {"writes_early", A, C}}, "it writes"},
    {{{"waits_first", B, A}, {"updates_early", A, C}}, "it writes"},
    {{{"waits_first", B, A}, {"never_waits", C, D}}, "no thread waits"},
};

TEST(a_kernel_may_touch_only_settled_memory_before_its_wait) {
    CUstream stream = use_device(0);
    CUdeviceptr arrays[ARRAYS];
    for (int i = 0; i < ARRAYS; i++)
        arrays[i] = new_ramp(1000.0f * i, 1);
    bool is_captured = _i % 2;
    const Link *links = CHAINS[_i / 2].links;
    kernel("accumulate"); // a capture forbids loading
    if (is_captured)
        OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    for (int i = 0; i < COUNT_OF(CHAINS->links) && links[i].kernel; i++)
        launch_link(links[i], stream, arrays);
    if (is_captured) {
        CUgraph graph = NULL;
        CUgraphExec instance = NULL;
        OK(cuStreamEndCapture(stream, &graph) || cuGraphInstantiate(&instance, graph, 0) ||
           cuGraphLaunch(instance, stream));
    }
    if (CHAINS[_i / 2].reason)
        REFUSED(cuStreamSynchronize(stream), CUDA_ERROR_LAUNCH_FAILED, CHAINS[_i / 2].reason);
    else
        OK(cuStreamSynchronize(stream));
}

TEST(nothing_may_be_read_early_after_work_whose_writes_are_unknown) {
    CUstream stream = use_device(0);
    CUdeviceptr out = new_ramp(0, 1), in = new_ramp(0, 1);
    OK(cuMemsetD8Async(out, 0, BYTES, stream) || launch_dependent("reads_early", stream, out, in));
    REFUSED(cuStreamSynchronize(stream), CUDA_ERROR_LAUNCH_FAILED, "it reads");
}

TEST(an_old_driver_cannot_capture_a_dependent_launch) {
    setenv("GPUSIM_DRIVER", "12020", true);
    CUstream stream = use_device(0);
    CUdeviceptr out = new_ramp(0, 1);
    kernel("waits_first");
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    REFUSED(launch_dependent("waits_first", stream, out, out), CUDA_ERROR_NOT_SUPPORTED, "12.3");
}

TEST(the_last_block_to_arrive_sees_the_others) {
    CUstream stream = use_device(0);
    CUdeviceptr out = new_ramp(0, 0);
    OK(launch("last_block_sums", 5, 1, stream, out, new_ramp(1, 1)));
    const float *values = download(out, stream);
    ck_assert_float_eq(values[0], 0);
    ck_assert_float_eq(values[1], 15);
}

void add_overlap_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_kernel_may_touch_only_settled_memory_before_its_wait, 0,
                        2 * COUNT_OF(CHAINS));
    tcase_add_test(tests, nothing_may_be_read_early_after_work_whose_writes_are_unknown);
    tcase_add_test(tests, an_old_driver_cannot_capture_a_dependent_launch);
    tcase_add_test(tests, the_last_block_to_arrive_sees_the_others);
}
