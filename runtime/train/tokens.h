// Files that hold one long stream of token ids.
#ifndef SHARDC_RUNTIME_TRAIN_TOKENS_H
#define SHARDC_RUNTIME_TRAIN_TOKENS_H

#include "runtime/io/tensor_file.h"
#include "runtime/io/tensors.h"

typedef struct {
    const StoredTensor *ids; // of one axis
    const char *unit;        // such as "bytes of text"
} TokenStream;

// Tells the format from the first bytes, then from the name. Anything unknown is a stream of bytes.
TokenStream token_stream_open(Context *context, const TensorFile *file);

// In any case of letters.
bool has_extension(const char *path, const char *extension);

#endif
