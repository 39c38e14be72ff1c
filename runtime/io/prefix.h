// How a checkpoint spells a model's names: as they are, or with one common prefix more or less. The
// components that wrappers add count for nothing.
#ifndef SHARDC_RUNTIME_IO_PREFIX_H
#define SHARDC_RUNTIME_IO_PREFIX_H

#include "runtime/io/weights.h"
#include "support/map.h"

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

#endif
