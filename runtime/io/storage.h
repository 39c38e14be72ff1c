// What the files of runtime/io share: the element types of files, where a tensor's bytes lie, and how formats
// add to a set.
#ifndef SHARDC_RUNTIME_IO_STORAGE_H
#define SHARDC_RUNTIME_IO_STORAGE_H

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

struct Storage {
    ElementType type;
    const char *type_name; // as safetensors spells it
    int rank;              // may exceed MAX_AXES
    const int64_t *sizes;
    int64_t bytes;
    bool in_memory;
    const char *memory;
    int descriptor;
    int64_t offset; // in the file
    bool big_endian, column_major;
};

// Such as "[4, 128]", for a shape or a position.
const char *numbers_text(Context *context, const int64_t *numbers, int count);
// The bytes of a tensor, or -1 if a size is negative or the sizes that are not zero overflow.
int64_t storage_bytes(ElementType type, const int64_t *sizes, int rank);
// "a, b, c and 4 more"
const char *some_names(Context *context, const Names *names, int shown);

// Records a path for tensor_set_origin, and returns a copy that lives as long as the set.
const char *tensor_set_add_origin(TensorSet *set, const char *path);
// Copies all but `origin`.
void tensor_set_insert(TensorSet *set, const char *name, const char *origin, const Storage *storage);
// As tensor_set_add_memory, also for a type that no graph has.
void tensor_set_add_elements(TensorSet *set, const char *name, ElementType type, const Extents *extents,
                             const void *data);

// A stretch of the tensor's bytes in their own type, little-endian and row-major. It holds whole elements.
void tensor_read_stored(Context *context, const StoredTensor *tensor, int64_t start, int64_t bytes,
                        void *destination);

#endif
