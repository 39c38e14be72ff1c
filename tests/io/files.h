// Builds files byte by byte, without the code under test, and reads whole tensors back.
#pragma once

#include "runtime/io/tensors.h"
#include "tests/harness.h"

#define BYTES_OF(array) ((Bytes){array, sizeof(array)})
#define LITERAL(text) \
    { text, sizeof(text) - 1 }
#define ADD_ROW_TESTS(tests, test, rows) tcase_add_loop_test(tests, test, 0, COUNT_OF(rows))

const char *write_bytes(const char *name, Bytes bytes);
// The header goes through double_quoted, and is not padded. NULL data is zeros.
const char *write_safetensors(const char *name, const char *header, Bytes data);
const char *write_npy(const char *name, int version, const char *header, Bytes data);

TensorSet *open_safetensors(const char *path);
const char *safetensors_error(const char *path);
const StoredTensor *open_npy(const char *path);
// A tensor 't' in an unaligned file of its own. `shape` is such as "[2, 3]".
const StoredTensor *stored_tensor(const char *type, const char *shape, Bytes data);

void *read_all(const StoredTensor *tensor, DType declared);
const char *read_error(const StoredTensor *tensor, DType declared);
