#include "tests/gpusim/tests/rig.h"

#include <math.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

TEST(there_are_eight_simulated_devices) {
    int count = 0;
    reports();
    REFUSED(cuDeviceGetCount(&count), CUDA_ERROR_NOT_INITIALIZED, "cuInit");
    use_device(7);
    OK(cuDeviceGetCount(&count));
    ck_assert_int_eq(count, 8);
    char name[64];
    OK(cuDeviceGetName(name, sizeof name, 7));
    assert_contains(name, "Simulated");
    REFUSED(cuDeviceGet(&count, 8), CUDA_ERROR_INVALID_DEVICE, "no device 8");
    REFUSED(cuDeviceGetAttribute(&count, CU_DEVICE_ATTRIBUTE_ECC_ENABLED, 0), CUDA_ERROR_NOT_SUPPORTED,
            "not modelled");
}

TEST(the_environment_shapes_the_devices) {
    reports();
    setenv("GPUSIM_DEVICES", "0", 1);
    ck_assert_int_eq(cuInit(0), CUDA_ERROR_NO_DEVICE);
    setenv("GPUSIM_DEVICES", "two", 1);
    REFUSED(cuInit(0), CUDA_ERROR_INVALID_VALUE, "GPUSIM_DEVICES is 'two'");
    setenv("GPUSIM_DEVICES", "2", 1);
    setenv("GPUSIM_ARCH", "sm_86", 1);
    setenv("GPUSIM_MEMORY", "5000", 1);
    use_device(1);
    int minor = 0;
    OK(cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 1));
    ck_assert_int_eq(minor, 6);
    CUdeviceptr array = new_ramp(0, 0), other = 0;
    size_t available = 0, total = 0;
    OK(cuMemGetInfo(&available, &total));
    ck_assert_uint_eq(available, 5000 - BYTES);
    ck_assert_int_eq(cuMemAlloc(&other, 5000), CUDA_ERROR_OUT_OF_MEMORY);
    OK(cuMemFree(array));
    OK(cuMemAlloc(&other, 5000));
}

static const struct {
    const char *list;
    CUresult status;
    int count, last;
} VISIBLE[] = {
    {"5,2", CUDA_SUCCESS, 2, 2},
    {"0,3,-1,1", CUDA_SUCCESS, 2, 3},
    {"7,8,1", CUDA_SUCCESS, 1, 7},
    {"4,,1", CUDA_SUCCESS, 1, 4},
    {"", CUDA_ERROR_NO_DEVICE, 0, 0},
    {"none,1", CUDA_ERROR_NO_DEVICE, 0, 0},
    {"1,1", CUDA_ERROR_INVALID_DEVICE, 0, 0},
    {"GPU-67707573", CUDA_ERROR_NOT_SUPPORTED, 0, 0},
};

TEST(a_visible_device_keeps_its_physical_identity) {
    reports();
    setenv("CUDA_VISIBLE_DEVICES", VISIBLE[_i].list, 1);
    setenv("GPUSIM_NODE", "258", 1);
    ck_assert_int_eq(cuInit(0), VISIBLE[_i].status);
    if (VISIBLE[_i].status)
        return;
    int count = 0;
    CUuuid uuid, expected = {"gpusim\0\0\0\0\0\0\0\1\2"};
    expected.bytes[15] = (char)VISIBLE[_i].last;
    OK(cuDeviceGetCount(&count));
    ck_assert_int_eq(count, VISIBLE[_i].count);
    OK(cuDeviceGetUuid(&uuid, count - 1));
    ck_assert_mem_eq(&uuid, &expected, sizeof uuid);
}

TEST(fresh_memory_is_poisoned) {
    CUstream stream = use_device(0);
    CUdeviceptr array = 0;
    OK(cuMemAlloc(&array, BYTES));
    ck_assert_uint_eq(array % 512, 256);
    OK(cuMemsetD8Async(array + 4, 0, 8, stream));
    const float *values = download(array, stream);
    for (int i = 0; i < COUNT; i++)
        ck_assert(i == 1 || i == 2 ? values[i] == 0 : isnan(values[i]));
}

TEST(the_host_cannot_touch_device_memory) {
    use_device(0);
    const volatile float *array = (float *)new_ramp(0, 0);
    pid_t child = fork();
    if (!child) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        _exit((int)array[3]);
    }
    int status = 0;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_int_ne(status, 0);
    assert_contains(reports(), "the host touched device memory");
}

TEST(calls_need_the_right_context) {
    CUstream stream = use_device(0);
    CUdeviceptr array = new_ramp(0, 0);
    CUfunction function = kernel("sum_block");
    CUevent event = new_event();
    OK(cuCtxSetCurrent(NULL));
    REFUSED(cuMemAlloc(&array, 4), CUDA_ERROR_INVALID_CONTEXT, "no current context");
    CUstream other = use_device(1);
    REFUSED(cuStreamSynchronize(stream), CUDA_ERROR_INVALID_HANDLE, "the stream belongs to device 0");
    REFUSED(cuEventRecord(event, other), CUDA_ERROR_INVALID_HANDLE, "the event belongs to device 0");
    REFUSED(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, other, NULL, NULL), CUDA_ERROR_INVALID_HANDLE,
            "the function belongs to device 0");
    REFUSED(cuMemsetD8Async(array, 0, 4, other), CUDA_ERROR_INVALID_VALUE, "memory of device 0");
    OK(cuDevicePrimaryCtxRelease(1));
    REFUSED(cuMemAlloc(&array, 4), CUDA_ERROR_CONTEXT_IS_DESTROYED, "was released");
    use_device(1);
    REFUSED(cuStreamSynchronize(other), CUDA_ERROR_INVALID_HANDLE, "the stream was destroyed");
}

TEST(a_peer_copy_crosses_devices) {
    CUcontext from = NULL, to = NULL;
    use_device(0);
    CUdeviceptr source = new_ramp(0, 1);
    OK(cuCtxGetCurrent(&from));
    CUstream stream = use_device(1);
    CUdeviceptr destination = new_ramp(0, 0);
    OK(cuCtxGetCurrent(&to));
    REFUSED(cuMemcpyPeerAsync(destination, from, source, to, BYTES, stream), CUDA_ERROR_INVALID_VALUE,
            "the source is memory of device 0");
    OK(cuMemcpyPeerAsync(destination, to, source, from, BYTES, stream));
    ck_assert_float_eq(download(destination, stream)[COUNT - 1], COUNT - 1);
}

TEST(copies_stay_inside_live_memory) {
    CUstream stream = use_device(0);
    CUdeviceptr array = new_ramp(0, 0), other = new_ramp(0, 0);
    float host[COUNT] = {0};
    void *pinned = NULL;
    OK(cuMemHostAlloc(&pinned, 8, 0));
    const CUresult invalid = CUDA_ERROR_INVALID_VALUE;
    REFUSED(cuMemcpyHtoDAsync(array + 1, host, BYTES, stream), invalid, "the destination is out of range");
    REFUSED(cuMemcpyDtoHAsync(pinned, array, 9, stream), invalid, "the destination is out of range");
    REFUSED(cuMemcpyDtoDAsync(array, (uintptr_t)host, 4, stream), invalid, "the source is host memory");
    REFUSED(cuMemcpyHtoDAsync(array, (void *)other, 4, stream), invalid, "not of the host");
    REFUSED(cuMemcpyDtoDAsync(array, array + 4, 8, stream), invalid, "overlap");
    REFUSED(cuMemsetD8Async(array, 0, BYTES + 1, stream), invalid, "out of range");
    REFUSED(cuMemAlloc(&other, 0), invalid, "0 bytes");
    REFUSED(cuMemFree(array + 256), invalid, "does not start an allocation");
    OK(cuMemFree(array));
    REFUSED(cuMemcpyDtoHAsync(host, array, 4, stream), invalid, "the source is freed memory");
    REFUSED(cuMemFree(array), invalid, "freed memory");
}

void add_driver_tests(TCase *tests) {
    tcase_add_test(tests, there_are_eight_simulated_devices);
    tcase_add_test(tests, the_environment_shapes_the_devices);
    tcase_add_loop_test(tests, a_visible_device_keeps_its_physical_identity, 0, COUNT_OF(VISIBLE));
    tcase_add_test(tests, fresh_memory_is_poisoned);
    tcase_add_test(tests, the_host_cannot_touch_device_memory);
    tcase_add_test(tests, calls_need_the_right_context);
    tcase_add_test(tests, a_peer_copy_crosses_devices);
    tcase_add_test(tests, copies_stay_inside_live_memory);
}
