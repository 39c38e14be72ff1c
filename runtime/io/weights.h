// Finds a model's parameters among the tensors of a checkpoint.
#pragma once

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

// prefix.c: how a checkpoint spells a model's names: as they are, or with one common prefix more or less. The
// components that wrappers add count for nothing.

typedef struct {
    Context *context;
    const TensorSet *set;
    Map wanted_by_name;  // aliases too
    Map unwrapped;       // the tensors whose names have a wrapper, by their names without it
    const char *prefix;  // ends with a dot; NULL if there is none
    bool file_has_it;    // if not, the model has it
    bool exact_suffices; // every needed tensor is there under a name of its own
} Naming;

// Throws if a prefix is needed and two fit equally.
Naming naming_choose(Context *context, const TensorSet *set, const WantedTensor *wanted, int count);
// The tensor with that name, wrapped or not; or NULL.
const StoredTensor *naming_stored(const Naming *naming, const char *name);
// The name that the file should have for it.
const char *naming_spell(const Naming *naming, const char *name);
// The tensor with that spelling, else the one with the name itself, else NULL.
const StoredTensor *naming_find(const Naming *naming, const char *name);

// Name 0 is its own, and 1 to aliases.count are its aliases.
static inline const char *wanted_name(const WantedTensor *wanted, int index) {
    return index == 0 ? wanted->name : wanted->aliases.items[index - 1];
}
