// Writes a set of tensors as a safetensors file.
#include "runtime/io/safetensors.h"
#include "support/utf8.h"

#include <sys/param.h>

enum { COPY_BYTES = 1 << 20, HEADER_ALIGNMENT = 8 };

typedef VEC(const StoredTensor *) Tensors;

// The format allows no padding between tensors. This order aligns each of them without any.
static Tensors widest_first(Context *context, const TensorSet *set) {
    Tensors tensors = {0};
    for (int bytes = 8; bytes > 0; bytes /= 2)
        for (int i = 0; i < tensor_set_count(set); i++)
            if (element_facts[tensor_set_at(set, i)->storage->type].bytes == bytes)
                VEC_PUSH(context, &tensors, tensor_set_at(set, i));
    return tensors;
}

static json_t *describe(Context *context, const Storage *storage, int64_t offset) {
    json_t *shape = own_json(context, json_array());
    for (int axis = 0; axis < storage->rank; axis++)
        add_item(context, shape, json_integer(storage->sizes[axis]));
    return json_pack("{s:s, s:O, s:[I,I]}", "dtype", storage->type_name, "shape", shape, "data_offsets",
                     (json_int_t)offset, (json_int_t)offset + storage->bytes);
}

Bytes safetensors_header(Context *context, const char *path, SafetensorsEntries entries, json_t *metadata) {
    json_t *header = own_json(context, json_pack("{s:{s:s}}", SAFETENSORS_METADATA, "format", "pt"));
    if (metadata && json_object_update(json_object_get(header, SAFETENSORS_METADATA), metadata) != 0)
        throw_error(context, "out of memory");
    int64_t offset = 0;
    VEC_EACH (entry, &entries) {
        const char *name = entry->name;
        if (strcmp(name, SAFETENSORS_METADATA) == 0)
            throw_error(context, "cannot write %s: safetensors reserves the name '%s'", path, name);
        if (!utf8_is_valid(name))
            throw_error(context, "cannot write %s: the tensor name '%.200s' is not valid UTF-8", path, name);
        add_member(context, header, name, describe(context, &entry->storage, offset));
        offset += entry->storage.bytes;
    }
    const char *text = json_text(context, header, JSON_COMPACT);
    size_t length = strlen(text), padded = roundup(length, HEADER_ALIGNMENT);
    if (padded > SAFETENSORS_HEADER_LIMIT)
        throw_error(context, "cannot write %s: its header would pass the format's limit of %d bytes", path,
                    SAFETENSORS_HEADER_LIMIT);
    uint64_t stated = padded;
    char *start = allocate(context, sizeof stated + padded, 1);
    memset(mempcpy(mempcpy(start, &stated, sizeof stated), text, length), ' ', padded - length);
    return (Bytes){start, sizeof stated + padded};
}

static void write_data(Context *context, NewFile *file, const StoredTensor *tensor, char *buffer) {
    const Storage *storage = tensor->storage;
    if (storage->in_memory) {
        new_file_write(file, storage->memory, (size_t)storage->bytes);
        return;
    }
    for (int64_t done = 0; done < storage->bytes; done += COPY_BYTES) {
        int64_t bytes = MIN(COPY_BYTES, storage->bytes - done);
        tensor_read_stored(context, tensor, done, bytes, buffer);
        new_file_write(file, buffer, (size_t)bytes);
    }
}

void tensor_set_save_like(Context *context, const TensorSet *set, json_t *metadata, const char *path,
                          const char *model) {
    Context *saving = context_scope(context);
    Tensors tensors = widest_first(saving, set);
    SafetensorsEntries entries = {0};
    VEC_EACH (tensor, &tensors)
        VEC_PUSH(saving, &entries, (SafetensorsEntry){(*tensor)->name, *(*tensor)->storage});
    Bytes header = safetensors_header(saving, path, entries, metadata);
    NewFile *file = new_file_open_like(saving, path, model);
    new_file_write(file, header.data, header.length);
    char *buffer = allocate(saving, COPY_BYTES, 1);
    VEC_EACH (tensor, &tensors)
        write_data(saving, file, *tensor, buffer);
    new_file_commit(file);
    context_destroy(saving);
}
