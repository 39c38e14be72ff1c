// Named tensors in files or in memory, read a slice at a time.
#pragma once

#include "ir/dtype.h"
#include "support/file.h"
#include "support/json.h"

typedef struct {
    int rank;
    int64_t sizes[MAX_AXES];
} Extents;

int64_t extents_elements(const Extents *extents);
bool extents_equal(const Extents *a, const Extents *b);
// The index on each axis of an element.
Extents extents_position(Extents extents, int64_t index);
// Such as "[4, 128]", for a shape or a position.
const char *numbers_text(Context *context, const int64_t *numbers, int count);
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

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "files are read as they lie in memory");

// The element types of files.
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

// Where a tensor's bytes lie.
typedef struct {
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
} Storage;

// The bytes of a tensor, or -1 if a size is negative or the sizes that are not zero overflow.
int64_t storage_bytes(ElementType type, const int64_t *sizes, int rank);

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
// Takes out the tensors that were added since `before` was copied from the set.
void tensor_set_roll_back(TensorSet *set, const TensorSet *before);
// A safetensors file, an index of several, or a folder with either. A name that is already in the set is an
// error. After an error, the set may hold some of the tensors.
void tensor_set_add_safetensors(TensorSet *set, const char *path);
void tensor_set_add_npy(TensorSet *set, const char *name, const char *path);
// `data` is row-major, and of type `dtype` itself: two bytes an element for bf16.
void tensor_set_add_memory(TensorSet *set, const char *name, DType dtype, const Extents *extents,
                           const void *data);
// Records a path for tensor_set_origin, and returns a copy that lives as long as the set.
const char *tensor_set_add_origin(TensorSet *set, const char *path);
// Copies all but `origin`.
void tensor_set_insert(TensorSet *set, const char *name, const char *origin, const Storage *storage);
// As tensor_set_add_memory, also for a type that no graph has.
void tensor_set_add_elements(TensorSet *set, const char *name, ElementType type, const Extents *extents,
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
// As tensor_read, in the tensor's own type, little-endian.
void tensor_read_unconverted(Context *context, const StoredTensor *tensor, const Selection *selection,
                             int64_t first, int64_t count, void *destination);
// As tensor_read of all elements, into memory of the context.
void *tensor_read_whole(Context *context, const StoredTensor *tensor, DType declared);
// A stretch of the tensor's bytes in their own type, little-endian and row-major. It holds whole elements.
void tensor_read_stored(Context *context, const StoredTensor *tensor, int64_t start, int64_t bytes,
                        void *destination);
// Rounds f32 values to what `declared` can hold.
void round_to_declared(float *values, int64_t count, DType declared);
// Packs such values into 16 bits each, in place, if that is the size of `declared`.
void pack_rounded(void *values, int64_t count, DType declared);

// tensor_file.c: opens and reads files of tensors, and names the files that are mistaken for them.

#define NPY_MAGIC "\x93NUMPY"
#define PICKLE_ADVICE \
    "shardc does not load pickles, which can run code; convert the weights with safetensors.torch.save_file"

typedef struct {
    const char *path;
    int descriptor; // closed with the context
    int64_t length;
    char start[256]; // the first bytes, then zeros
} TensorFile;

// Refuses an empty file, and one that cannot be read at any offset, such as a pipe.
TensorFile tensor_file_open(Context *context, const char *path);
// Throws if it is recognisably something else than `expected`, such as "a safetensors file".
void tensor_file_refuse_lookalike(Context *context, const TensorFile *file, const char *expected);
// Throws if it is shorter than `length`, which `part` needs.
void tensor_file_require(Context *context, const TensorFile *file, uint64_t length, const char *part);

void read_exactly(Context *context, int descriptor, const char *path, int64_t offset, int64_t length,
                  void *destination);

// safetensors.c: one safetensors file: the length of a JSON header in 8 bytes, the header, then every
// tensor's bytes.

#define SAFETENSORS_METADATA "__metadata__"
enum { SAFETENSORS_HEADER_LIMIT = 100000000 }; // the format's own

typedef struct {
    const char *name;
    Storage storage;
} SafetensorsEntry;

typedef VEC(SafetensorsEntry) SafetensorsEntries;

// The checked entries in the order of their data. They live in `scratch`; the file stays open with `owner`.
SafetensorsEntries safetensors_list(Context *owner, Context *scratch, const char *path);

// The file's metadata, or NULL if it has none.
const json_t *safetensors_metadata(Context *context, const char *path);
// The bytes before the data, with format=pt beside `metadata`, which may be NULL. `path` is for errors.
Bytes safetensors_header(Context *context, const char *path, SafetensorsEntries entries, json_t *metadata);
// Writes every tensor of the set in its own type, and `metadata` unless that is NULL. The file appears whole
// or not at all, and is as private as the file `model`.
void tensor_set_save_like(Context *context, const TensorSet *set, json_t *metadata, const char *path,
                          const char *model);
