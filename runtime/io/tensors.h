// Named tensors in files or in memory, read a slice at a time.
#ifndef SHARDC_RUNTIME_IO_TENSORS_H
#define SHARDC_RUNTIME_IO_TENSORS_H

#include "ir/dtype.h"
#include "support/map.h"
#include "support/text.h"
#include "support/vector.h"

typedef struct {
    int rank;
    int64_t sizes[MAX_AXES];
} Extents;

int64_t extents_elements(const Extents *extents);
bool extents_equal(const Extents *a, const Extents *b);
// The index on each axis of an element.
Extents extents_position(Extents extents, int64_t index);
// Such as "[4, 128]".
const char *extents_text(Context *context, const Extents *extents);

typedef struct {
    int64_t start, length;
} Range;

// A slice of a tensor: on each axis, these ranges one after another. Ranges may be empty.
typedef struct {
    int rank;
    struct {
        int count;
        const Range *ranges;
    } axes[MAX_AXES];
} Selection;

Selection selection_whole(Context *context, const Extents *extents);
Extents selection_extents(const Selection *selection);

// How many of a slice's elements lie before element `index` of the whole tensor, which is not empty.
int64_t selection_count_before(const Selection *selection, const Extents *whole, int64_t index);

// Consecutive elements, of both the whole tensor and the slice, in row-major order.
typedef struct {
    int64_t whole_start, slice_start, length;
} Run;

// Visits the longest runs that make up elements [first, first + count) of the slice, in order.
void selection_visit(const Selection *selection, const Extents *whole, int64_t first, int64_t count,
                     void (*visit)(void *user, Run run), void *user);

typedef struct Storage Storage;

typedef struct {
    const char *name;
    const char *origin; // its file, or "memory"
    Extents extents;
    const Storage *storage;
} StoredTensor;

// Names and paths are copied. Files stay open, and memory is borrowed, for as long as the set's context
// lives.
typedef struct TensorSet {
    Context *context;
    VEC(const StoredTensor *) tensors;
    Map by_name;
    Text origins;
    const char *folder; // the first path that was added and is a folder, or NULL
    bool has_memory;
    const Names *expected_extras; // from tensor_set_expect, or NULL
} TensorSet;

TensorSet *tensor_set_create(Context *context);

// How far a set is filled.
typedef struct {
    int tensors;
    size_t origin_bytes;
} TensorSetMark;

TensorSetMark tensor_set_mark(const TensorSet *set);
// Takes out the tensors that were added after the mark.
void tensor_set_roll_back(TensorSet *set, TensorSetMark mark);
// A safetensors file, an index of several, or a folder with either. A name that is already in the set is an
// error. After an error, the set may hold some of the tensors.
void tensor_set_add_safetensors(TensorSet *set, const char *path);
void tensor_set_add_npy(TensorSet *set, const char *name, const char *path);
// `data` is row-major, and of type `dtype` itself: two bytes an element for bf16.
void tensor_set_add_memory(TensorSet *set, const char *name, DType dtype, const Extents *extents,
                           const void *data);

// For a checkpoint whose kind is known: a prefix to its names, and extra tensors that match these patterns of
// fnmatch, are not worth a notice. The patterns are borrowed.
void tensor_set_expect(TensorSet *set, Names extras);

int tensor_set_count(const TensorSet *set);
const StoredTensor *tensor_set_at(const TensorSet *set, int index);
const StoredTensor *tensor_set_find(const TensorSet *set, const char *name);
// The paths that were added, for messages.
const char *tensor_set_origin(const TensorSet *set);

// Whether it holds floats. Throws if shardc cannot read its type, or if it has more than MAX_AXES axes, in
// which case its extents list it as flat.
bool tensor_is_float(Context *context, const StoredTensor *tensor);

// Reads elements [first, first + count) of a slice, and no others, as dtype_computed(declared): rounded
// to a declared bf16 or f16, or checked to be whole and in the range of a declared integer type. Threads
// may read one tensor at once, each with its own context.
void tensor_read(Context *context, const StoredTensor *tensor, const Selection *selection, int64_t first,
                 int64_t count, DType declared, void *destination);
// As tensor_read of all elements, into memory of the context.
void *tensor_read_whole(Context *context, const StoredTensor *tensor, DType declared);
// Rounds f32 values to what `declared` can hold.
void round_to_declared(float *values, int64_t count, DType declared);
// Packs such values into 16 bits each, in place, if that is the size of `declared`.
void pack_rounded(void *values, int64_t count, DType declared);

#endif
