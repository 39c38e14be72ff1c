// Initialisation, devices and their primary contexts.
#include "tests/gpusim/driver/sim.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_PUSHED = 16 };

Settings sim_settings;
_Thread_local CUcontext sim_current;

static bool initialised;
static int visible[MAX_DEVICES], visible_count;
static struct CUctx_st contexts[MAX_DEVICES];
static _Thread_local CUcontext pushed[MAX_PUSHED];
static _Thread_local int pushed_count;

static CUresult read_setting(const char *name, const char *prefix, int64_t least, int64_t most,
                             int64_t *value) {
    const char *text = getenv(name);
    if (!text)
        return CUDA_SUCCESS;
    char *end = NULL;
    const char *digits = strncmp(text, prefix, strlen(prefix)) ? "" : text + strlen(prefix);
    *value = strtoll(digits, &end, 10);
    REQUIRE(end != digits && !*end && *value >= least && *value <= most, CUDA_ERROR_INVALID_VALUE,
            "%s is '%s', but must be from %s%ld to %s%ld", name, text, prefix, least, prefix, most);
    return CUDA_SUCCESS;
}

static CUresult read_fault(void) {
    static const char *const spellings[] = {
        [FAULT_NONE] = "",
        [FAULT_ABORT_BLOCKS] = "abort-blocks",
        [FAULT_KERNEL_HANGS] = "kernel-hangs:",
        [FAULT_WRONG_SUM] = "wrong-sum",
        [FAULT_REMOTE_ERROR] = "remote-error:",
    };
    const char *text = getenv("GPUSIM_FAULT");
    for (int fault = 0; text && fault < COUNT_OF(spellings); fault++) {
        const char *spelling = spellings[fault];
        bool counts = strchr(spelling, ':');
        if (strncmp(text, spelling, strlen(spelling) + !counts) != 0)
            continue;
        sim_settings.fault = fault;
        return counts ? read_setting("GPUSIM_FAULT", spelling, 1, INT32_MAX, &sim_settings.fault_at)
                      : CUDA_SUCCESS;
    }
    REQUIRE(!text, CUDA_ERROR_INVALID_VALUE,
            "GPUSIM_FAULT is '%s', but must be abort-blocks, kernel-hangs:N, wrong-sum or remote-error:N",
            text);
    return CUDA_SUCCESS;
}

// The list ends at its first entry that names no device.
static CUresult read_visible_devices(const char *list) {
    visible_count = 0;
    for (char *end = NULL; !end || *end == ','; list = end + 1) {
        REQUIRE(strncmp(list, "GPU-", 4) != 0 && strncmp(list, "MIG-", 4) != 0, CUDA_ERROR_NOT_SUPPORTED,
                "UUIDs in CUDA_VISIBLE_DEVICES are not modelled");
        long ordinal = strtol(list, &end, 10);
        if (end == list || (*end && *end != ',') || ordinal < 0 || ordinal >= sim_settings.devices)
            break;
        for (int i = 0; i < visible_count; i++)
            REQUIRE(visible[i] != ordinal, CUDA_ERROR_INVALID_DEVICE,
                    "CUDA_VISIBLE_DEVICES names device %ld twice", ordinal);
        visible[visible_count++] = (int)ordinal;
    }
    return CUDA_SUCCESS;
}

static CUresult find_devices(void) {
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    if (list)
        TRY(read_visible_devices(list));
    else
        for (visible_count = 0; visible_count < sim_settings.devices; visible_count++)
            visible[visible_count] = visible_count;
    return visible_count ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

int sim_physical_device(CUdevice device) {
    return visible[device];
}

CUresult cuInit(unsigned flags) {
    LOCKED_CALL;
    REQUIRE(!flags, CUDA_ERROR_INVALID_VALUE, "the flags must be 0");
    if (initialised)
        return CUDA_SUCCESS;
    sim_settings = (Settings){.devices = 8, .memory = 8L << 30, .architecture = 90, .timeout = 100};
    TRY(read_setting("GPUSIM_DEVICES", "", 0, MAX_DEVICES, &sim_settings.devices));
    TRY(read_setting("GPUSIM_MEMORY", "", 0, 1L << 40, &sim_settings.memory));
    TRY(read_setting("GPUSIM_ARCH", "sm_", 50, 129, &sim_settings.architecture));
    TRY(read_setting("GPUSIM_TIMEOUT", "", 0, 1 << 20, &sim_settings.timeout));
    TRY(read_setting("GPUSIM_NODE", "", 0, UINT16_MAX, &sim_settings.node));
    TRY(read_fault());
    TRY(find_devices());
    TRY(sim_reserve_address_space());
    for (int i = 0; i < MAX_DEVICES; i++)
        contexts[i].device = i;
    initialised = true;
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) {
    *version = CUDA_VERSION;
    return CUDA_SUCCESS;
}

static CUresult check_device(CUdevice device) {
    REQUIRE(initialised, CUDA_ERROR_NOT_INITIALIZED, "cuInit has not succeeded");
    REQUIRE(device >= 0 && device < visible_count, CUDA_ERROR_INVALID_DEVICE, "there is no device %d",
            device);
    return CUDA_SUCCESS;
}

#define DEVICE_CALL(device) \
    LOCKED_CALL;            \
    TRY(check_device(device))

CUresult cuDeviceGetCount(int *count) {
    DEVICE_CALL(0);
    *count = visible_count;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    DEVICE_CALL(ordinal);
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
    DEVICE_CALL(device);
    snprintf(name, length, "Simulated GPU (gpusim)");
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *id, int length, CUdevice device) {
    DEVICE_CALL(device);
    snprintf(id, length, "0000:%02X:00.0", visible[device] + 1);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) {
    DEVICE_CALL(device);
    *uuid = (CUuuid){"gpusim"};
    uuid->bytes[13] = (char)(sim_settings.node >> 8);
    uuid->bytes[14] = (char)sim_settings.node;
    uuid->bytes[15] = (char)visible[device];
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) {
    DEVICE_CALL(device);
    *bytes = sim_settings.memory;
    return CUDA_SUCCESS;
}

int sim_shared_memory_limit(void) {
    return 1024 * (sim_settings.architecture == 90 ? 227 : sim_settings.architecture == 80 ? 163 : 99);
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    DEVICE_CALL(device);
    const int64_t known[][2] = {
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, sim_settings.architecture / 10},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, sim_settings.architecture % 10},
        // Few, so that small tests already loop over their grid.
        {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 2},
        {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 2048},
        {CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR, 32},
        {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1024},
        {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X, 1024},
        {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y, 1024},
        {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z, 64},
        {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, INT32_MAX},
        {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y, 65535},
        {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z, 65535},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, 48 << 10},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, sim_shared_memory_limit()},
        {CU_DEVICE_ATTRIBUTE_WARP_SIZE, 32},
        {CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING, 1},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_MODE, CU_COMPUTEMODE_DEFAULT},
        {CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID, 0},
        {CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, visible[device] + 1},
        {CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID, 0},
    };
    int i = 0;
    while (i < COUNT_OF(known) && known[i][0] != attribute)
        i++;
    REQUIRE(i < COUNT_OF(known), CUDA_ERROR_NOT_SUPPORTED, "attribute %d is not modelled", attribute);
    *value = (int)known[i][1];
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    DEVICE_CALL(device);
    contexts[device].retained++;
    *context = &contexts[device];
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    DEVICE_CALL(device);
    CUcontext context = &contexts[device];
    REQUIRE(context->retained, CUDA_ERROR_INVALID_CONTEXT, "the context of device %d is not retained",
            device);
    if (context->retained == 1)
        sim_synchronize_context(context);
    if (--context->retained)
        return CUDA_SUCCESS;
    for (Handle *handle = sim_newest_handle; handle; handle = handle->older)
        handle->destroyed |= handle->context == context;
    sim_free_memory_of(context);
    *context = (struct CUctx_st){.device = device};
    return CUDA_SUCCESS;
}

CUresult sim_require_context(void) {
    TRY(check_device(0));
    REQUIRE(sim_current, CUDA_ERROR_INVALID_CONTEXT, "this thread has no current context");
    REQUIRE(sim_current->retained, CUDA_ERROR_CONTEXT_IS_DESTROYED, "the current context was released");
    return sim_current->fault;
}

static CUresult make_current(CUcontext context) {
    REQUIRE(!context || ((uintptr_t)context - (uintptr_t)contexts < sizeof contexts && context->retained),
            CUDA_ERROR_INVALID_CONTEXT, "%p is not a retained context", (void *)context);
    sim_current = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
    DEVICE_CALL(0);
    return make_current(context || !pushed_count ? context : pushed[--pushed_count]);
}

CUresult cuCtxPushCurrent(CUcontext context) {
    DEVICE_CALL(0);
    REQUIRE(context, CUDA_ERROR_INVALID_CONTEXT, "the context is null");
    REQUIRE(pushed_count < MAX_PUSHED, CUDA_ERROR_NOT_SUPPORTED, "so deep a stack is not modelled");
    pushed[pushed_count] = sim_current;
    TRY(make_current(context));
    pushed_count++;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    DEVICE_CALL(0);
    REQUIRE(sim_current, CUDA_ERROR_INVALID_CONTEXT, "there is no context to pop");
    if (context)
        *context = sim_current;
    sim_current = pushed_count ? pushed[--pushed_count] : NULL;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    DEVICE_CALL(0);
    *context = sim_current;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) {
    CONTEXT_CALL;
    *device = sim_current->device;
    return CUDA_SUCCESS;
}
