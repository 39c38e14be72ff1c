// The element types of files, and their conversion to the types that graphs compute in.
#ifndef SHARDC_RUNTIME_IO_ELEMENTS_H
#define SHARDC_RUNTIME_IO_ELEMENTS_H

#include "runtime/io/tensors.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "files are read as they lie in memory");

typedef enum {
    ELEMENT_BOOL,
    ELEMENT_U8,
    ELEMENT_I8,
    ELEMENT_U16,
    ELEMENT_I16,
    ELEMENT_U32,
    ELEMENT_I32,
    ELEMENT_U64,
    ELEMENT_I64,
    ELEMENT_F16,
    ELEMENT_BF16,
    ELEMENT_F32,
    ELEMENT_F64,
    ELEMENT_OTHER, // can be listed and copied, but not read
} ElementType;

typedef struct {
    const char *name;       // in safetensors
    const char *numpy_code; // without the byte order; NULL if NumPy has none
    int bytes;
    bool is_float;
} ElementFacts;

extern const ElementFacts element_facts[ELEMENT_OTHER + 1];

ElementType element_named(const char *name);
ElementType element_with_numpy_code(const char *code);
ElementType element_of_dtype(DType dtype);

void elements_swap_bytes(ElementType type, char *elements, int64_t count);

// Converts to dtype_computed(declared), and returns how many elements came before the first that a
// declared integer type cannot hold. The source may be unaligned, and may be the destination if it
// already has the computed type.
int64_t elements_convert(ElementType type, const char *source, int64_t count, DType declared,
                         void *destination);
// Why elements_convert stopped at this element, such as "1.5, which is not a whole number...".
const char *element_refusal(Context *context, ElementType type, const char *element, DType declared);

#endif
