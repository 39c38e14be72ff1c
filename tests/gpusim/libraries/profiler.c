// The stand-in for a profiler that NVTX loads from NVTX_INJECTION64_PATH. It prints each range that begins,
// after its depth.
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <stdio.h>
#include <stdlib.h>

static _Thread_local int depth;

static int push_range(const char *label) {
    fprintf(stderr, "nvtx %d: %s\n", depth, label);
    return depth++;
}

static int pop_range(void) {
    if (depth == 0) {
        fputs("gpusim: nvtxRangePop: the thread has no open range\n", stderr);
        abort();
    }
    return --depth;
}

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t export_table);

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t export_table) {
    const NvtxExportTableCallbacks *callbacks = export_table(NVTX_ETID_CALLBACKS);
    NvtxFunctionTable table = NULL;
    unsigned size = 0;
    if (!callbacks || !callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &table, &size) ||
        size <= NVTX_CBID_CORE_RangePop)
        return 0;
    *table[NVTX_CBID_CORE_RangePushA] = (NvtxFunctionPointer)push_range;
    *table[NVTX_CBID_CORE_RangePop] = (NvtxFunctionPointer)pop_range;
    return 1;
}
