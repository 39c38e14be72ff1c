#include "tests/gpusim/tests/rig.h"

#include <elf.h>
#include <math.h>

TEST(an_update_in_place_happens_once) {
    CUstream stream = use_device(0);
    CUdeviceptr out = new_ramp(5, 0);
    accumulate(stream, out, new_ramp(0, 1));
    const float *values = download(out, stream);
    for (int i = 0; i < COUNT; i++)
        ck_assert_float_eq(values[i], 5 + i);
    ck_assert_str_eq(reports(), "");
}

TEST(a_block_of_1024_threads_reduces) {
    CUstream stream = use_device(0);
    CUdeviceptr out = new_ramp(0, 0);
    OK(launch("sum_block", 1, COUNT, stream, out, new_ramp(1, 1)));
    const float *values = download(out, stream);
    for (int i = 0; i < COUNT; i++)
        ck_assert_float_eq(values[i], COUNT * (COUNT + 1) / 2.0f);
}

TEST(arguments_are_copied_at_the_launch) {
    CUstream stream = use_device(0);
    CUdeviceptr out = new_ramp(0, 0);
    struct {
        char skipped;
        long long offset;
        float scale;
    } map = {0, 7LL << 32, 0.5f};
    void *arguments[] = {&out, &map, &(float){-2}, &(long long){3}};
    OK(cuLaunchKernel(kernel("affine"), 1, 1, 1, 1, 1, 1, 0, stream, arguments, NULL));
    map.scale = 9;
    const float *values = download(out, stream) + 8, expected[] = {0.5f, 7, -2, 6, 0};
    for (int i = 0; i < COUNT_OF(expected); i++)
        ck_assert_float_eq(values[i], expected[i]);
}

TEST(grids_and_blocks_have_three_axes) {
    CUstream stream = use_device(0);
    CUdeviceptr out = new_ramp(-1, 0);
    void *arguments[] = {&out, &out, &(int){1}};
    OK(cuLaunchKernel(kernel("coordinates"), 2, 3, 4, 7, 3, 2, 0, stream, arguments, NULL));
    const float *values = download(out, stream);
    for (int i = 0; i < COUNT; i++)
        ck_assert_float_eq(values[i], i < 24 * 42 ? i : -1);
}

TEST(shuffles_pick_the_documented_lanes) {
    CUstream stream = use_device(0);
    CUdeviceptr out = new_ramp(0, 0);
    OK(launch("shuffles", 1, 32, stream, out, out));
    const float *values = download(out, stream);
    for (int lane = 0; lane < 32; lane++) {
        const int expected[] = {lane / 8 * 8 + 3, lane < 27 ? lane + 5 : lane,
                                lane ^ 6,         lane < 16 ? 2 : 20,
                                31 - lane,        lane > 28 ? 0 : (33 - lane) % 5 + 1};
        for (int row = 0; row < COUNT_OF(expected); row++)
            ck_assert_float_eq(values[row * 32 + lane], expected[row]);
    }
}

TEST(shared_memory_is_poisoned_for_each_block) {
    CUstream stream = use_device(0);
    CUdeviceptr out = new_ramp(0, 0);
    OK(launch("reads_stale_shared", 2, 64, stream, out, out));
    const float *values = download(out, stream);
    for (int i = 0; i < 128; i++)
        ck_assert(isnan(values[i]));
}

TEST(a_copy_arrives_at_the_wait) {
    CUstream stream = use_device(0);
    CUdeviceptr out = new_ramp(0, 0);
    OK(launch("copies", 1, 2, stream, out, new_ramp(0, 1)));
    const float *values = download(out, stream);
    ck_assert(isnan(values[0]) && isnan(values[1]));
    ck_assert_float_eq(values[2], 3);
    ck_assert_float_eq(values[3], 0);
}

static const struct {
    const char *kernel;
    CUresult status;
    const char *reason;
} FAULTS[] = {
    {"missing_barrier", CUDA_ERROR_LAUNCH_FAILED, "has a race"},
    {"missing_syncwarp", CUDA_ERROR_LAUNCH_FAILED, "has a race"},
    {"race_of_blocks", CUDA_ERROR_LAUNCH_FAILED, "has a race"},
    {"early_return", CUDA_ERROR_LAUNCH_FAILED, "thread 40 has returned"},
    {"two_barriers", CUDA_ERROR_LAUNCH_FAILED, "thread 32 is at __syncthreads on line"},
    {"divergent_shuffle", CUDA_ERROR_LAUNCH_FAILED, "divergent __shfl_sync"},
    {"mask_lacks_caller", CUDA_ERROR_LAUNCH_FAILED, "lacks its caller"},
    {"writes_past_end", CUDA_ERROR_ILLEGAL_ADDRESS, "4 bytes at offset 4096 of an allocation of 4096"},
    {"reads_before_start", CUDA_ERROR_ILLEGAL_ADDRESS, "4 bytes at offset -4 of"},
    {"misaligned_vector", CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned"},
    {"misaligned_shared", CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned"},
    {"misaligned_copy", CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned"},
    {"misaligned_matrix", CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned"},
    {"overflows_int", CUDA_ERROR_LAUNCH_FAILED, "signed overflow"},
    {"divides_by_zero", CUDA_ERROR_LAUNCH_FAILED, "division by zero"},
    {"shifts_too_far", CUDA_ERROR_LAUNCH_FAILED, "a shift is out of range"},
    {"shared_index", CUDA_ERROR_ILLEGAL_ADDRESS, "outside"},
    {"shared_pointer", CUDA_ERROR_ILLEGAL_ADDRESS, "outside shared array 'row'"},
    {"dynamic_shared", CUDA_ERROR_ILLEGAL_ADDRESS, "outside shared array 'room' of 0"},
    {"too_much_shared", CUDA_ERROR_LAUNCH_FAILED, "'second' exceeds 49152 bytes"},
    {"local_pointer", CUDA_ERROR_ILLEGAL_ADDRESS, "outside a local array"},
};

TEST(a_planted_fault_sticks_to_its_device) {
    CUstream stream = use_device(0);
    OK(launch(FAULTS[_i].kernel, 2, 64, stream, new_ramp(0, 0), new_ramp(0, 1)));
    ck_assert_int_eq(cuStreamSynchronize(stream), FAULTS[_i].status);
    const char *report = reports();
    assert_contains(report, FAULTS[_i].kernel);
    assert_contains(report, FAULTS[_i].reason);
    ck_assert_int_eq(cuMemAlloc(&(CUdeviceptr){0}, 1), FAULTS[_i].status);

    stream = use_device(1);
    CUdeviceptr out = new_ramp(0, 0);
    OK(launch("sum_block", 1, 64, stream, out, new_ramp(1, 0)));
    ck_assert_float_eq(download(out, stream)[63], 64);
}

TEST(a_kernel_touches_only_its_own_device) {
    static float on_host[COUNT];
    use_device(1);
    CUdeviceptr elsewhere = new_ramp(0, 0);
    CUstream stream = use_device(0);
    CUdeviceptr freed = new_ramp(0, 0);
    OK(cuMemFree(freed));
    void *pinned = NULL;
    OK(cuMemHostAlloc(&pinned, BYTES, 0));
    const CUdeviceptr arrays[] = {(uintptr_t)on_host, (uintptr_t)pinned, elsewhere, freed, 0};
    const char *const reasons[] = {"is host memory", "is pinned host memory", "is memory of device 1",
                                   "is freed memory", "is a null pointer"};
    accumulate(stream, new_ramp(0, 0), arrays[_i]);
    REFUSED(cuStreamSynchronize(stream), CUDA_ERROR_ILLEGAL_ADDRESS, reasons[_i]);
}

TEST(illegal_launch_sizes_are_refused) {
    CUstream stream = use_device(0);
    REFUSED(launch("sum_block", 0, 32, stream, 0, 0), CUDA_ERROR_INVALID_VALUE, "the grid (0,1,1)");
    REFUSED(launch("sum_block", 1U << 31, 32, stream, 0, 0), CUDA_ERROR_INVALID_VALUE, "the grid");
    REFUSED(launch("sum_block", 1, 1025, stream, 0, 0), CUDA_ERROR_INVALID_VALUE, "the block (1025,1,1)");
    REFUSED(launch("accumulate", 1, 65, stream, 0, 0), CUDA_ERROR_INVALID_VALUE, "launch bounds of 64");
    CUfunction function = kernel("sum_block");
    REFUSED(cuLaunchKernel(function, 1, 65536, 1, 32, 1, 1, 0, stream, NULL, NULL), CUDA_ERROR_INVALID_VALUE,
            "the grid (1,65536,1)");
    REFUSED(cuLaunchKernel(function, 1, 1, 1, 32, 1, 1, 49153, stream, NULL, NULL), CUDA_ERROR_INVALID_VALUE,
            "dynamic shared memory exceeds 49152");
    REFUSED(cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 1 << 20),
            CUDA_ERROR_INVALID_VALUE, "a block has at most");
    CUlaunchAttribute attribute = {CU_LAUNCH_ATTRIBUTE_COOPERATIVE, .value.cooperative = 1};
    CUlaunchConfig config = {999, 1, 1, 32, 1, 1, 0, stream, &attribute, 1};
    REFUSED(cuLaunchKernelEx(&config, function, NULL, NULL), CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE,
            "blocks run at once");
    attribute = (CUlaunchAttribute){CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, .value.clusterDim = {2, 1, 1}};
    REFUSED(cuLaunchKernelEx(&config, function, NULL, NULL), CUDA_ERROR_INVALID_CLUSTER_SIZE,
            "clusters of 2");
    REFUSED(cuLaunchKernel(function, 1, 1, 1, 32, 1, 1, 0, stream, NULL, NULL), CUDA_ERROR_INVALID_VALUE,
            "argument 0 is missing");
}

TEST(the_compiler_refuses_what_nvrtc_would) {
    const char *log = NULL;
    ck_assert_int_eq(compile("\n#include <stdint.h>\n", "--std=c++17", &log), NVRTC_ERROR_COMPILATION);
    assert_contains(log, "kernels.cu:2");
    ck_assert_int_eq(compile("__shared__ float row[4];", "--std=c++17", &log), NVRTC_ERROR_COMPILATION);
    assert_contains(log, "SHARED_ARRAY");
    ck_assert_int_eq(compile("", "--gpu-architecture=sm_70", &log), NVRTC_ERROR_INVALID_OPTION);
    ck_assert_int_eq(compile("", "--use_fast_math", &log), NVRTC_ERROR_INVALID_OPTION);
    assert_contains(log, "does not model the option --use_fast_math");
    reports();
    REFUSED(nvrtcGetPTXSize(NULL, &(size_t){0}), NVRTC_ERROR_INVALID_PROGRAM, "PTX is not modelled");
}

TEST(a_module_must_fit_the_device) {
    CUstream stream = use_device(0);
    const char *cubin = NULL;
    CUmodule module = NULL;
    OK(compile("static_assert(__CUDA_ARCH__ == 800);", "--gpu-architecture=sm_80", &cubin));
    REFUSED(cuModuleLoadData(&module, cubin), CUDA_ERROR_NO_BINARY_FOR_GPU, "is for sm_80");
    REFUSED(cuModuleLoadData(&module, ELFMAG), CUDA_ERROR_NO_BINARY_FOR_GPU, "a real cubin");
    REFUSED(cuModuleLoadData(&module, "text"), CUDA_ERROR_INVALID_IMAGE, "not from the stand-in");

    OK(compile("extern \"C\" __global__ void idle() {}", "--gpu-architecture=sm_90a", &cubin));
    OK(cuModuleLoadData(&module, cubin));
    CUfunction function = NULL;
    REFUSED(cuModuleGetFunction(&function, module, "other"), CUDA_ERROR_NOT_FOUND, "'other'");
    OK(cuModuleGetFunction(&function, module, "idle"));
    OK(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, NULL, NULL));
    OK(cuModuleUnload(module));
    REFUSED(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, NULL, NULL), CUDA_ERROR_INVALID_HANDLE,
            "the module was destroyed");
}

void add_kernel_tests(TCase *tests) {
    tcase_add_test(tests, an_update_in_place_happens_once);
    tcase_add_test(tests, a_block_of_1024_threads_reduces);
    tcase_add_test(tests, arguments_are_copied_at_the_launch);
    tcase_add_test(tests, grids_and_blocks_have_three_axes);
    tcase_add_test(tests, shuffles_pick_the_documented_lanes);
    tcase_add_test(tests, shared_memory_is_poisoned_for_each_block);
    tcase_add_test(tests, a_copy_arrives_at_the_wait);
    tcase_add_loop_test(tests, a_planted_fault_sticks_to_its_device, 0, COUNT_OF(FAULTS));
    tcase_add_loop_test(tests, a_kernel_touches_only_its_own_device, 0, 5);
    tcase_add_test(tests, illegal_launch_sizes_are_refused);
    tcase_add_test(tests, the_compiler_refuses_what_nvrtc_would);
    tcase_add_test(tests, a_module_must_fit_the_device);
}
