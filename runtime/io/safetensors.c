#include "runtime/io/safetensors.h"

#include "runtime/io/tensor_file.h"

#include <inttypes.h>
#include <stdlib.h>

#define SHORTEST_ENTRY sizeof "'':{'dtype':'','shape':[],'data_offsets':[0,0]}"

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
