// Modules, functions and launches.
#include "tests/gpusim/driver/launch.h"
#include "tests/gpusim/driver/stream.h"
#include "tests/gpusim/kernel/cubin.h"

#include <dlfcn.h>
#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

enum {
    MAX_PARAMETER_BYTES = 32764,
    ARGUMENT_ALIGNMENT = 16,
    PORTABLE_CLUSTER_BLOCKS = 8,
    MOST_RESIDENT_BLOCKS = 16
};

struct CUmod_st {
    Handle handle;
    int file; // stays open, since the loader knows the library by its number
    void *library;
};

struct CUfunc_st {
    Handle handle;
    CUmodule module;
    const GpusimEntry *entry;
    Span image;
    int asked_shared_bytes; // by cuFuncSetAttribute, or 0
    char name[];
};

typedef struct {
    Work work;
    CUfunction function;
    GpusimIndex grid, block;
    int argument_count;
    unsigned shared_bytes;
    bool is_dependent;
    _Alignas(ARGUMENT_ALIGNMENT) char arguments[];
} LaunchWork;

static CUresult read_header(const void *image, CubinHeader *header) {
    REQUIRE(image, CUDA_ERROR_INVALID_VALUE, "the image is null");
    REQUIRE(strncmp(image, ELFMAG, SELFMAG), CUDA_ERROR_NO_BINARY_FOR_GPU,
            "a real cubin cannot be simulated");
    REQUIRE(!strncmp(image, CUBIN_MAGIC, sizeof CUBIN_MAGIC), CUDA_ERROR_INVALID_IMAGE,
            "the image is not from the stand-in NVRTC");
    memcpy(header, image, sizeof *header);
    REQUIRE(header->revision == GPUSIM_REVISION, CUDA_ERROR_NO_BINARY_FOR_GPU,
            "the image is from another revision of the simulator");
    REQUIRE(header->architecture / 10 == sim_settings.architecture / 10 &&
                header->architecture <= sim_settings.architecture,
            CUDA_ERROR_NO_BINARY_FOR_GPU, "the image is for sm_%d, and the device is sm_%ld",
            header->architecture, sim_settings.architecture);
    return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    CONTEXT_CALL;
    PASS_ON(sim_check_unsafe_call());
    CubinHeader header;
    PASS_ON(read_header(image, &header));
    int file = memfd_create("gpusim-module", MFD_CLOEXEC);
    bool written = write(file, (const char *)image + sizeof header, header.code_bytes) == header.code_bytes;
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    void *library = written ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : NULL;
    if (!library)
        close(file);
    REQUIRE(library, CUDA_ERROR_INVALID_IMAGE, "%s", written ? dlerror() : "cannot copy the image");
    *module = sim_new_handle("module", sizeof **module, sim_current);
    (*module)->file = file;
    (*module)->library = library;
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
    CONTEXT_CALL;
    PASS_ON(sim_check_unsafe_call());
    PASS_ON(sim_synchronize_context(sim_current));
    PASS_ON(sim_destroy_own_handle(module, "module"));
    dlclose(module->library);
    close(module->file);
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *result, CUmodule module, const char *name) {
    CONTEXT_CALL;
    PASS_ON(sim_check_own_handle(module, "module"));
    char symbol[1024];
    snprintf(symbol, sizeof symbol, "gpusim_entry_%s", name);
    const GpusimEntry *entry = dlsym(module->library, symbol);
    REQUIRE(entry, CUDA_ERROR_NOT_FOUND, "no line of the module starts the kernel '%s'", name);
    CUfunction function = sim_new_handle("function", sizeof *function + strlen(name) + 1, sim_current);
    memcpy(function->name, name, strlen(name) + 1);
    function->module = module;
    function->entry = entry;
    function->image = *(const Span *)dlsym(module->library, "gpusim_image");
    *result = function;
    return CUDA_SUCCESS;
}

// The least that GPUs of the generation allow a block.
static unsigned most_shared_bytes(void) {
    long architecture = sim_settings.architecture;
    return architecture / 10 == 9 ? MOST_SHARED_BYTES
           : architecture >= 80   ? 99 << 10
           : architecture >= 70   ? 64 << 10
                                  : MAX_STATIC_SHARED_BYTES;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    CONTEXT_CALL;
    PASS_ON(sim_check_own_handle(function, "function"));
    if (attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT) {
        REQUIRE(value >= -1 && value <= 100, CUDA_ERROR_INVALID_VALUE, "a carveout is a percentage");
        return CUDA_SUCCESS;
    }
    REQUIRE(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, CUDA_ERROR_NOT_SUPPORTED,
            "attribute %d is not modelled", attribute);
    REQUIRE((unsigned)value <= most_shared_bytes(), CUDA_ERROR_INVALID_VALUE,
            "kernel %s: a block has at most %u bytes of shared memory", function->name, most_shared_bytes());
    function->asked_shared_bytes = value;
    return CUDA_SUCCESS;
}

// Registers and static shared memory are not counted.
static int resident_blocks(int threads, size_t shared_bytes) {
    return MIN(MIN(MOST_RESIDENT_BLOCKS, MAX_BLOCK_THREADS / MAX(threads, 1)),
               (int)(most_shared_bytes() / MAX(shared_bytes, 1)));
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction function, int threads,
                                                     size_t shared_bytes) {
    CONTEXT_CALL;
    PASS_ON(sim_check_own_handle(function, "function"));
    *blocks = resident_blocks(threads, shared_bytes);
    return CUDA_SUCCESS;
}

static size_t argument_room(size_t bytes) {
    return (bytes + ARGUMENT_ALIGNMENT - 1) / ARGUMENT_ALIGNMENT * ARGUMENT_ALIGNMENT;
}

static CUresult run_launch(Work *work) {
    LaunchWork *queued = (LaunchWork *)work;
    CUfunction function = queued->function;
    PASS_ON(sim_check_handle(function->module, "module"));
    void **arguments = sim_resize(NULL, (queued->argument_count + 1) * sizeof *arguments);
    char *next = queued->arguments;
    for (int i = 0; i < queued->argument_count; i++) {
        arguments[i] = next;
        next += argument_room(function->entry->parameter_bytes[i]);
    }
    CUresult status = sim_run_launch(&(Launch){
        function->name, function->entry, function->image, work->context, queued->grid, queued->block,
        arguments, queued->shared_bytes,
        function->asked_shared_bytes ? most_shared_bytes() : MAX_STATIC_SHARED_BYTES, queued->is_dependent});
    free(arguments);
    return status;
}

static CUresult never_end(Work *work) {
    (void)work;
    return CUDA_ERROR_NOT_READY;
}

static CUresult hang_if_asked(Work *work, Marker end) {
    static int64_t launches;
    (void)end;
    if (sim_settings.fault == FAULT_KERNEL_HANGS && ++launches == sim_settings.fault_at)
        work->run = never_end;
    return CUDA_SUCCESS;
}

static CUresult check_sizes(CUfunction function, GpusimIndex grid, GpusimIndex block, unsigned shared_bytes) {
    REQUIRE(grid.x && grid.x <= INT32_MAX && grid.y && grid.y <= 65535 && grid.z && grid.z <= 65535,
            CUDA_ERROR_INVALID_VALUE, "kernel %s: the grid (%u,%u,%u) is illegal", function->name, grid.x,
            grid.y, grid.z);
    double threads = (double)block.x * block.y * block.z;
    REQUIRE(threads >= 1 && threads <= MAX_BLOCK_THREADS && block.z <= 64, CUDA_ERROR_INVALID_VALUE,
            "kernel %s: the block (%u,%u,%u) is illegal", function->name, block.x, block.y, block.z);
    REQUIRE(threads <= function->entry->max_threads, CUDA_ERROR_INVALID_VALUE,
            "kernel %s: %.0f threads exceed its launch bounds of %d", function->name, threads,
            function->entry->max_threads);
    unsigned allowed = function->asked_shared_bytes ? function->asked_shared_bytes : MAX_STATIC_SHARED_BYTES;
    REQUIRE(shared_bytes <= allowed, CUDA_ERROR_INVALID_VALUE,
            "kernel %s: its dynamic shared memory exceeds %u bytes; see cuFuncSetAttribute", function->name,
            allowed);
    return CUDA_SUCCESS;
}

static CUresult queue_launch(const CUlaunchConfig *config, CUfunction function, void **arguments,
                             void **extra, bool is_dependent) {
    CUstream stream = config->hStream;
    PASS_ON(sim_check_own_handle(function, "function"));
    PASS_ON(sim_check_handle(function->module, "module"));
    REQUIRE(!extra, CUDA_ERROR_NOT_SUPPORTED, "arguments in `extra` are not modelled");
    LaunchWork header = {
        {.bytes = sizeof header, .run = run_launch, .on_issue = hang_if_asked, .notes_writes = true},
        function,
        {config->gridDimX, config->gridDimY, config->gridDimZ},
        {config->blockDimX, config->blockDimY, config->blockDimZ},
        0,
        config->sharedMemBytes,
        is_dependent};
    PASS_ON(check_sizes(function, header.grid, header.block, header.shared_bytes));
    const unsigned *sizes = function->entry->parameter_bytes;
    size_t total = 0;
    for (int i = 0; sizes[i]; i = ++header.argument_count) {
        REQUIRE(arguments && arguments[i], CUDA_ERROR_INVALID_VALUE, "kernel %s: argument %d is missing",
                function->name, i);
        total += sizes[i];
        header.work.bytes += argument_room(sizes[i]);
    }
    REQUIRE(total <= MAX_PARAMETER_BYTES, CUDA_ERROR_INVALID_VALUE,
            "kernel %s: its parameters take %zu bytes", function->name, total);
    sim_counts.kernels_amid_collectives += sim_open_rounds > 0;
    const char *skipped = sim_settings.fault == FAULT_MERGED_SKIPPED     ? "merged_"
                          : sim_settings.fault == FAULT_WEIGHING_SKIPPED ? "sc_draw_weigh"
                                                                         : NULL;
    if (skipped && strncmp(function->name, skipped, strlen(skipped)) == 0)
        return CUDA_SUCCESS;
    LaunchWork *launch = sim_resize(NULL, header.work.bytes);
    *launch = header;
    char *next = launch->arguments;
    for (int i = 0; i < header.argument_count; next += argument_room(sizes[i++]))
        memcpy(next, arguments[i], sizes[i]);
    CUresult status = sim_enqueue(stream, &launch->work);
    free(launch);
    return status;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void **arguments, void **extra) {
    STREAM_CALL(stream);
    CUlaunchConfig config = {grid_x,  grid_y,       grid_z, block_x, block_y,
                             block_z, shared_bytes, stream, NULL,    0};
    return queue_launch(&config, function, arguments, extra, false);
}

static CUresult check_dependent(CUstream stream) {
    int version = 0;
    PASS_ON(cuDriverGetVersion(&version));
    REQUIRE(sim_settings.architecture >= 90, CUDA_ERROR_NOT_SUPPORTED, "a dependent launch needs sm_90");
    REQUIRE(!stream->capture || version >= 12030, CUDA_ERROR_NOT_SUPPORTED,
            "a graph holds a dependent launch only from CUDA 12.3");
    sim_has_dependents = true;
    sim_counts.dependent_launches++;
    return CUDA_SUCCESS;
}

static CUresult check_attributes(const CUlaunchConfig *config, bool *is_dependent) {
    for (const CUlaunchAttribute *each = config->attrs; each < config->attrs + config->numAttrs; each++) {
        if (each->id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION) {
            *is_dependent = each->value.programmaticStreamSerializationAllowed;
            PASS_ON(*is_dependent ? check_dependent(config->hStream) : CUDA_SUCCESS);
            continue;
        }
        if (each->id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE) {
            int threads = (int)(config->blockDimX * config->blockDimY * config->blockDimZ),
                most = MULTIPROCESSORS * resident_blocks(threads, config->sharedMemBytes);
            REQUIRE(!each->value.cooperative ||
                        (double)config->gridDimX * config->gridDimY * config->gridDimZ <= most,
                    CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE, "only %d blocks run at once", most);
            continue;
        }
        REQUIRE(each->id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION && each->value.clusterDim.y == 1 &&
                    each->value.clusterDim.z == 1,
                CUDA_ERROR_NOT_SUPPORTED,
                "only cooperative and dependent launches, and clusters along x, are modelled");
        unsigned blocks = each->value.clusterDim.x;
        REQUIRE(sim_settings.architecture >= 90, CUDA_ERROR_NOT_SUPPORTED, "clusters need sm_90");
        REQUIRE(blocks && blocks <= PORTABLE_CLUSTER_BLOCKS && config->gridDimX % blocks == 0,
                CUDA_ERROR_INVALID_CLUSTER_SIZE, "a grid of %u cannot have clusters of %u", config->gridDimX,
                blocks);
    }
    return CUDA_SUCCESS;
}

// Blocks run one after another all the same, so none may wait for another.
CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **arguments, void **extra) {
    STREAM_CALL(config->hStream);
    bool is_dependent = false;
    PASS_ON(check_attributes(config, &is_dependent));
    return queue_launch(config, function, arguments, extra, is_dependent);
}
