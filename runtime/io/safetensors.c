#include "runtime/io/tensors.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>

#define SHORTEST_ENTRY sizeof "'':{'dtype':'','shape':[],'data_offsets':[0,0]}"

enum { COPY_BYTES = 1 << 20, HEADER_ALIGNMENT = 8 };

static Bytes read_header(Context *context, const TensorFile *file) {
    uint64_t length = 0;
    memcpy(&length, file->start, sizeof length);
    bool opens_object = file->start[sizeof length] == '{';
    if (length > SAFETENSORS_HEADER_LIMIT || !opens_object)
        tensor_file_refuse_lookalike(context, file, "a safetensors file");
    tensor_file_require(context, file, sizeof length, "the length of a safetensors header");
    if (length == 0 || length > SAFETENSORS_HEADER_LIMIT)
        throw_error(context,
                    "%s is not a safetensors file: its first 8 bytes give a header length of %" PRIu64
                    ", which is not between 1 and %d%s",
                    file->path, length, SAFETENSORS_HEADER_LIMIT,
                    file->start[0] == '{' ? "; if it is an index, its name must end in .json" : "");
    tensor_file_require(context, file, sizeof length + length, "its header");
    char *header = allocate(context, length, 1);
    read_exactly(context, file->descriptor, file->path, sizeof length, (int64_t)length, header);
    return (Bytes){header, length};
}

static JsonMembers walk_header(Context *context, Bytes text, const char *path) {
    return json_members(context, text, format_string(context, "the header of %s", path));
}

const json_t *safetensors_metadata(Context *context, const char *path) {
    TensorFile file = tensor_file_open(context, path);
    for (JsonMembers header = walk_header(context, read_header(context, &file), path);
         json_next_member(&header);)
        if (strcmp(header.key, SAFETENSORS_METADATA) == 0)
            return json_member_value(context, &header);
    return NULL;
}

// NULL unless it is a list of integers, none negative.
static const int64_t *natural_numbers(Context *context, const json_t *list) {
    int64_t *numbers = NEW_ARRAY(context, int64_t, json_array_size(list));
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *item = json_array_get(list, i);
        numbers[i] = json_integer_value(item);
        if (!json_is_integer(item) || numbers[i] < 0)
            return NULL;
    }
    return json_is_array(list) ? numbers : NULL;
}

static _Noreturn void throw_damaged(Context *context, const char *path, const char *name, const char *fault) {
    throw_error(context, "%s is damaged: tensor '%.200s' %s", path, name, fault);
}

// The offset still counts from the start of the data.
static Storage parse_entry(Context *context, const char *path, const JsonMembers *header) {
    const char *name = header->key;
    const json_t *entry = json_member_value(header->member, header);
    const json_t *shape = json_object_get(entry, "shape"), *span = json_object_get(entry, "data_offsets");
    Storage storage = {.type_name = member_string(entry, "dtype"),
                       .rank = (int)json_array_size(shape),
                       .sizes = natural_numbers(context, shape)};
    const int64_t *offsets = natural_numbers(header->member, span);
    if (!storage.type_name)
        throw_damaged(context, path, name, "has no dtype");
    if (!storage.sizes)
        throw_damaged(context, path, name, "needs a shape that is a list of integers, none negative");
    if (!offsets || json_array_size(span) != 2 || offsets[0] > offsets[1])
        throw_damaged(context, path, name, "needs data_offsets [begin, end] with 0 <= begin <= end");
    storage.type = element_named(storage.type_name);
    storage.type_name = format_string(context, "%s", storage.type_name);
    storage.offset = offsets[0];
    storage.bytes = offsets[1] - offsets[0];
    int64_t needed = storage_bytes(storage.type, storage.sizes, storage.rank);
    if (needed < 0)
        throw_damaged(context, path, name, "has a shape whose size overflows 64 bits");
    if (storage.type != ELEMENT_OTHER && needed != storage.bytes)
        throw_damaged(context, path, name,
                      format_string(context,
                                    "is %s%.200s, which takes %" PRId64
                                    " bytes, but its offsets span %" PRId64,
                                    storage.type_name, numbers_text(context, storage.sizes, storage.rank),
                                    needed, storage.bytes));
    return storage;
}

static SafetensorsEntries parse_entries(Context *context, Bytes text, const char *path) {
    // A vector that grows would leave its smaller copies behind.
    int most = (int)(text.length / SHORTEST_ENTRY);
    SafetensorsEntries entries = {NEW_ARRAY(context, SafetensorsEntry, most), 0, most};
    bool has_metadata = false;
    for (JsonMembers header = walk_header(context, text, path); json_next_member(&header);) {
        if (strcmp(header.key, SAFETENSORS_METADATA) != 0) {
            SafetensorsEntry entry = {format_string(context, "%s", header.key),
                                      parse_entry(context, path, &header)};
            VEC_PUSH(context, &entries, entry);
            continue;
        }
        if (has_metadata)
            throw_error(context, "%s is damaged: it has a duplicate " SAFETENSORS_METADATA, path);
        has_metadata = json_member_value(header.member, &header) != NULL;
    }
    return entries;
}

static int compare_by_name(const void *left, const void *right) {
    return strcmp(((const SafetensorsEntry *)left)->name, ((const SafetensorsEntry *)right)->name);
}

static int compare_by_place(const void *left, const void *right) {
    const SafetensorsEntry *a = left, *b = right;
    if (a->storage.offset != b->storage.offset)
        return a->storage.offset < b->storage.offset ? -1 : 1;
    if (a->storage.bytes != b->storage.bytes)
        return a->storage.bytes < b->storage.bytes ? -1 : 1;
    return strcmp(a->name, b->name);
}

// The tensors must cover the data exactly, one after another.
static void check_tiling(Context *context, const TensorFile *file, SafetensorsEntries entries,
                         uint64_t data_start) {
    int64_t end = 0;
    const char *previous = "";
    VEC_EACH (entry, &entries) {
        if (entry->storage.offset < end)
            throw_damaged(context, file->path, entry->name,
                          format_string(context, "overlaps '%.200s'", previous));
        if (entry->storage.offset > end)
            throw_damaged(
                context, file->path, entry->name,
                format_string(context, "follows a gap of %" PRId64 " bytes", entry->storage.offset - end));
        end += entry->storage.bytes;
        previous = entry->name;
    }
    uint64_t length = data_start + (uint64_t)end;
    tensor_file_require(context, file, length, "its tensors");
    if ((uint64_t)file->length > length)
        throw_error(context, "%s is damaged: %" PRIu64 " bytes follow its last tensor", file->path,
                    (uint64_t)file->length - length);
}

SafetensorsEntries safetensors_list(Context *owner, Context *scratch, const char *path) {
    TensorFile file = tensor_file_open(owner, path);
    Bytes text = read_header(scratch, &file);
    SafetensorsEntries entries = parse_entries(scratch, text, path);
    qsort(entries.items, (size_t)entries.count, sizeof *entries.items, compare_by_name);
    for (int i = 1; i < entries.count; i++)
        if (compare_by_name(&entries.items[i - 1], &entries.items[i]) == 0)
            throw_damaged(scratch, path, entries.items[i].name, "has a duplicate");
    qsort(entries.items, (size_t)entries.count, sizeof *entries.items, compare_by_place);
    uint64_t data_start = sizeof(uint64_t) + text.length;
    check_tiling(scratch, &file, entries, data_start);
    VEC_EACH (entry, &entries) {
        entry->storage.descriptor = file.descriptor;
        entry->storage.offset += (int64_t)data_start;
    }
    return entries;
}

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
