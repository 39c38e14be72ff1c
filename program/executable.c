#include "program/executable.h"

#include "ops/ops.h"

const char *step_type(const Executable *executable, const Step *step) {
    static const OpType *const types[STEP_KINDS] = {
        [STEP_MATMUL] = &op_matmul,
        [STEP_ALLREDUCE_SUM] = &op_c_allreduce_sum,
        [STEP_ALLREDUCE_MAX] = &op_c_allreduce_max,
        [STEP_ALLGATHER] = &op_c_allgather,
        [STEP_REDUCESCATTER] = &op_c_reducescatter,
    };
    return step->kind == STEP_KERNEL ? executable->kernels.items[step->kernel].name : types[step->kind]->name;
}
