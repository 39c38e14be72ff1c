// Element types. Values in a graph are f32 or i64; the others are types that a source declares
// for inputs and parameters, which are rounded or range-checked as they are loaded.
#ifndef SHARDC_IR_DTYPE_H
#define SHARDC_IR_DTYPE_H

#include <stdbool.h>
#include <stdint.h>

typedef enum { DTYPE_F32, DTYPE_BF16, DTYPE_F16, DTYPE_I32, DTYPE_I64, DTYPE_COUNT } DType;

enum {
    MAX_SOURCE_AXES = 8,
    MAX_AXES = MAX_SOURCE_AXES + 2, // lowering adds axes, such as heads and ranks
};

#define MAX_ELEMENTS (INT64_C(1) << 48)

static inline const char *dtype_name(DType dtype) {
    static const char *const names[] = {"f32", "bf16", "f16", "i32", "i64"};
    return names[dtype];
}

static inline int dtype_bytes(DType dtype) {
    static const int bytes[] = {4, 2, 2, 4, 8};
    return bytes[dtype];
}

static inline bool dtype_is_float(DType dtype) {
    return dtype < DTYPE_I32;
}

static inline DType dtype_computed(DType declared) {
    return dtype_is_float(declared) ? DTYPE_F32 : DTYPE_I64;
}

#endif
