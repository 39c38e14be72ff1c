// Opens and reads files of tensors, and names the files that are mistaken for them.
#ifndef SHARDC_RUNTIME_IO_TENSOR_FILE_H
#define SHARDC_RUNTIME_IO_TENSOR_FILE_H

#include "support/context.h"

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

#endif
