// The ops after a matmul that cuBLASLt can do as it stores the product.
#ifndef SHARDC_CODEGEN_CUDA_EPILOGUE_H
#define SHARDC_CODEGEN_CUDA_EPILOGUE_H

#include "codegen/fuse.h"

enum { MOST_EPILOGUE_OPS = 4 };

typedef struct {
    const Op *ops[MOST_EPILOGUE_OPS]; // the last gives the result
    int op_count;                     // 0 for no epilogue
    DType result_type;
    const Value *bias; // or NULL; a parameter, or its rounding
    Activation activation;
    // Or NULL. The product is added to this state in place, but replaces it where `keeps_total` is 0.
    const Value *total;
    Size keeps_total;
} Epilogue;

Epilogue find_epilogue(const Fuser *fuser, const Op *matmul);

#endif
