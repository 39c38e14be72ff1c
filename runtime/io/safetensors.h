// One safetensors file: the length of a JSON header in 8 bytes, the header, then every tensor's bytes.
#ifndef SHARDC_RUNTIME_IO_SAFETENSORS_H
#define SHARDC_RUNTIME_IO_SAFETENSORS_H

#include "runtime/io/tensors.h"
#include "support/file.h"
#include "support/json.h"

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

#endif
