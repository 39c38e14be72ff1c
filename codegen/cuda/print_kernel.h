// The loops and reductions of a generated kernel in CUDA.
#ifndef SHARDC_CODEGEN_CUDA_PRINT_KERNEL_H
#define SHARDC_CODEGEN_CUDA_PRINT_KERNEL_H

#include "codegen/printer.h"

void print_cuda_kernel(Printer *printer, const Kernel *kernel);

#endif
