#include "tests/io/files.h"

#include <stdio.h>

const char *write_bytes(const char *name, Bytes bytes) {
    const char *path = scratch_path(name);
    FILE *file = fopen(path, "wb");
    ck_assert_ptr_nonnull(file);
    ck_assert_uint_eq(fwrite(bytes.data, 1, bytes.length, file), bytes.length);
    ck_assert_int_eq(fclose(file), 0);
    return path;
}

static const char *write_framed(const char *name, const char *magic, size_t magic_bytes, size_t length_bytes,
                                const char *header, Bytes data) {
    Text text = {.context = test_context};
    uint64_t length = strlen(header);
    text_append(&text, magic, magic_bytes);
    text_append(&text, &length, length_bytes);
    text_add(&text, header);
    text_append(&text, data.data ? data.data : allocate(test_context, data.length, 1), data.length);
    return write_bytes(name, (Bytes){text.bytes, text.length});
}

const char *write_safetensors(const char *name, const char *header, Bytes data) {
    return write_framed(name, "", 0, 8, double_quoted(header), data);
}

const char *write_npy(const char *name, int version, const char *header, Bytes data) {
    const char *magic = format_string(test_context, "\x93NUMPY%c", version);
    return write_framed(name, magic, 8, version == 1 ? 2 : 4, header, data);
}

TensorSet *open_safetensors(const char *path) {
    TensorSet *set = tensor_set_create(test_context);
    tensor_set_add_safetensors(set, path);
    return set;
}

static void try_open(Context *context, void *path) {
    tensor_set_add_safetensors(tensor_set_create(context), path);
}

const char *safetensors_error(const char *path) {
    return thrown_by(try_open, (void *)path);
}

const StoredTensor *open_npy(const char *path) {
    TensorSet *set = tensor_set_create(test_context);
    tensor_set_add_npy(set, "t", path);
    return tensor_set_find(set, "t");
}

const StoredTensor *stored_tensor(const char *type, const char *shape, Bytes data) {
    const char *header = format_string(test_context, "{'t':{'dtype':'%s','shape':%s,'data_offsets':[0,%zu]}}",
                                       type, shape, data.length);
    header = format_string(test_context, "%s%s", header, strlen(header) % 2 ? "" : " ");
    return tensor_set_find(open_safetensors(write_safetensors("t.safetensors", header, data)), "t");
}

void *read_all(const StoredTensor *tensor, DType declared) {
    ck_assert_ptr_nonnull(tensor);
    Selection whole = selection_whole(test_context, &tensor->extents);
    int64_t count = extents_elements(&tensor->extents);
    void *values = allocate(test_context, (size_t)count, (size_t)dtype_bytes(dtype_computed(declared)));
    tensor_read(test_context, tensor, &whole, 0, count, declared, values);
    return values;
}

typedef struct {
    const StoredTensor *tensor;
    DType declared;
} Reading;

static void try_read(Context *context, void *argument) {
    (void)context;
    const Reading *reading = argument;
    read_all(reading->tensor, reading->declared);
}

const char *read_error(const StoredTensor *tensor, DType declared) {
    return thrown_by(try_read, &(Reading){tensor, declared});
}
