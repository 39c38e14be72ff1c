// Stands in for nvrtc.c in a build without the CUDA headers.
#include "runtime/compile/nvrtc.h"

const char *nvrtc_describe(Context *context) {
    throw_error(context, "this build of shardc has no CUDA; run `pip install '.[cuda]'` in its source, or "
                         "install the CUDA toolkit and NCCL with their headers, set CUDA_HOME and NCCL_HOME, "
                         "and build again with -DSHARDC_CUDA=ON");
}

Bytes nvrtc_compile(Context *context, const char *source, const char *architecture) {
    (void)source, (void)architecture;
    return (Bytes){nvrtc_describe(context), 0};
}
