// The arithmetic and the memory traffic of a step, on any machine. Traces report them, and forecasts turn
// them into times.
#ifndef SHARDC_RUNTIME_WORK_H
#define SHARDC_RUNTIME_WORK_H

#include "runtime/formulas.h"

typedef struct {
    double product_flops; // of a matmul or of attention
    double vector_flops;  // two for each other vector operation, which takes the place of a multiply-add
    double bytes;         // read or written; for a collective, as collective_bytes counts them
    double updated_bytes; // those of them that are both read and written
} StepWork;

// `sizes` are the values of the step's own.
StepWork step_work(const Evaluation *evaluation, const Step *step, const int64_t *sizes);

#endif
