// Finds a model's parameters among the tensors of a checkpoint.
#ifndef SHARDC_RUNTIME_IO_WEIGHTS_H
#define SHARDC_RUNTIME_IO_WEIGHTS_H

#include "runtime/io/tensors.h"

typedef struct {
    const char *name;
    Names aliases; // other names of a tied weight
    DType declared;
    Extents extents;
    bool needed;   // if not, it may be absent or wrong, and its tensor is not called extra
    bool optional; // though needed, it may be absent
} WantedTensor;

// For each wanted tensor, the stored one, or NULL if it is not needed, or optional and absent. Throws if one
// is missing, has the wrong shape or type, or comes with an adapter or scales. Tensors that nothing wants get
// a notice.
const StoredTensor **weights_match(Context *context, const TensorSet *set, const WantedTensor *wanted,
                                   int count);
// Whether the set holds both tensors, with different values. `first` decides the prefix.
bool weights_differ(Context *context, const TensorSet *set, const char *first, const char *second);
// Without the components that PyTorch's wrappers add, such as "_orig_mod". It is `name` itself if it has
// none.
const char *unwrapped_name(Context *context, const char *name);

#endif
