// From source text to a logical graph.
#pragma once

#include "ir/graph.h"

enum { MAX_SOURCE_BYTES = 8 << 20 };

// -D NAME=VALUE
typedef struct {
    const char *name, *value;
} Define;

typedef VEC(Define) Defines;

// Keeps the bytes, without a byte-order mark. Throws if they are too long or not a text.
const Source *source_create(Context *context, const char *path, Bytes bytes);

// The `shard` lines of `plan`, if it is not NULL, replace the model's. The sources must outlive the graph.
Graph *frontend_elaborate(Context *context, const Source *source, const Source *plan, const Defines *defines);

// A source that computes what the graph does, with the sizes that its values have.
const char *print_source(Context *context, const Graph *graph);
