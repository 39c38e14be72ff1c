// Finds the safetensors files of a checkpoint: one file, the shards of an index, or either in a folder.
#include "runtime/io/safetensors.h"
#include "runtime/io/tensor_file.h"
#include "support/folder.h"
#include "support/map.h"
#include "support/names.h"

#include <errno.h>
#include <sys/stat.h>

#define WHOLE_FILE "model.safetensors"

enum { SHOWN_FILES = 8 };

// A tensor that the index places in another shard is left to that shard.
static void add_file(TensorSet *set, const char *path, const json_t *weight_map, const char *shard) {
    Context *owner = tensor_set_context(set), *scratch = context_scope(owner);
    const char *origin = format_string(owner, "%s", path);
    SafetensorsEntries entries = safetensors_list(owner, scratch, path);
    VEC_EACH (entry, &entries) {
        const char *listed = json_string_value(json_object_get(weight_map, entry->name));
        if (!listed || strcmp(listed, shard) == 0)
            tensor_set_insert(set, entry->name, origin, &entry->storage);
    }
    context_destroy(scratch);
}

static json_t *read_weight_map(Context *context, const char *path) {
    TensorFile file = tensor_file_open(context, path);
    tensor_file_refuse_lookalike(context, &file, "a safetensors index");
    if (file.length > SAFETENSORS_HEADER_LIMIT)
        throw_error(context, "%s is longer than the limit of %d bytes for an index", path,
                    SAFETENSORS_HEADER_LIMIT);
    int64_t skipped = byte_order_mark_length((Bytes){file.start, sizeof file.start});
    size_t length = (size_t)(file.length - skipped);
    char *text = allocate(context, length, 1);
    read_exactly(context, file.descriptor, path, skipped, (int64_t)length, text);
    json_t *weight_map =
        json_object_get(parse_json_object(context, (Bytes){text, length}, path), "weight_map");
    if (!json_is_object(weight_map))
        throw_error(context, "%s is not a safetensors index: it has no \"weight_map\" object", path);
    return weight_map;
}

// Judged by the name alone: in a download cache, the index and the shards are links to another folder.
static const char *shard_path(Context *context, const char *index_path, const char *shard) {
    if (shard[0] == '/' || strstr(format_string(context, "/%s/", shard), "/../"))
        throw_error(context, "%s names the shard '%.200s', which is outside its folder", index_path, shard);
    const char *slash = strrchr(index_path, '/');
    const char *path =
        format_string(context, "%.*s%s", slash ? (int)(slash + 1 - index_path) : 0, index_path, shard);
    struct stat status;
    if (stat(path, &status) != 0 && errno == ENOENT)
        throw_error(
            context,
            "%s names the shard '%.200s', which is missing; the download is incomplete or the index is stale",
            index_path, shard);
    return path;
}

static void add_index(TensorSet *set, Context *scratch, const char *path) {
    json_t *weight_map = read_weight_map(scratch, path);
    Map shard_paths = {.context = scratch};
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach(weight_map, name, value) {
        const char *shard = json_string_value(value);
        if (!shard || !shard[0])
            throw_error(scratch, "%s gives no file name for tensor '%.200s'", path, name);
        const char *origin = map_get(&shard_paths, shard);
        if (!origin) {
            origin = shard_path(scratch, path, shard);
            map_put(&shard_paths, shard, (void *)origin);
            add_file(set, origin, weight_map, shard);
        }
        const StoredTensor *tensor = tensor_set_find(set, name);
        if (!tensor || strcmp(tensor->origin, origin) != 0)
            throw_error(scratch, "%s is stale: it places tensor '%.200s' in %s, which does not hold it", path,
                        name, shard);
    }
}

static Names ending_with(Context *context, Names names, const char *suffix) {
    Names matches = {0};
    VEC_EACH (name, &names)
        if (ends_with(*name, suffix))
            VEC_PUSH(context, &matches, *name);
    return matches;
}

static const char *usual_or_only(Names names, const char *usual) {
    if (names_contain(&names, usual))
        return usual;
    return names.count == 1 ? names.items[0] : NULL;
}

static _Noreturn void throw_no_weights(Context *context, const char *folder, Names names) {
    static const char *const pickle_suffixes[] = {".bin", ".pt", ".pth", ".ckpt", ".pkl", ".pdparams"};
    for (int i = 0; i < COUNT_OF(pickle_suffixes); i++) {
        Names pickles = ending_with(context, names, pickle_suffixes[i]);
        if (pickles.count > 0)
            throw_error(context, "%s has only pickled weights (%s); " PICKLE_ADVICE, folder,
                        some_names(context, &pickles, SHOWN_FILES));
    }
    throw_error(context, "%s has no .safetensors file or index; it holds %s", folder,
                names.count ? some_names(context, &names, SHOWN_FILES) : "nothing");
}

// Saving a model whole over its shards removes them, but leaves their index.
static bool has_lost_its_shards(Context *context, const char *folder, const char *index) {
    const char *path = path_in(context, folder, index), *name = NULL;
    json_t *weight_map = read_weight_map(context, path), *shard = NULL;
    json_object_foreach(weight_map, name, shard) {
        if (!json_is_string(shard) || path_exists(path_in(context, folder, json_string_value(shard))))
            return false;
    }
    return true;
}

static const char *choose_in_folder(Context *context, const char *folder) {
    Names names = folder_list(context, folder);
    Names indexes = ending_with(context, names, ".safetensors.index.json");
    Names files = ending_with(context, names, ".safetensors");
    const char *chosen = usual_or_only(indexes, "model.safetensors.index.json");
    if (!chosen || (names_contain(&files, WHOLE_FILE) && has_lost_its_shards(context, folder, chosen)))
        chosen = usual_or_only(files, WHOLE_FILE);
    if (chosen)
        return path_in(context, folder, chosen);
    if (indexes.count > 0)
        throw_error(context, "%s has several indexes (%s); name the one to use", folder,
                    some_names(context, &indexes, SHOWN_FILES));
    if (files.count > 0)
        throw_error(
            context,
            "%s has several .safetensors files (%s) and no model.safetensors.index.json; name the one to use",
            folder, some_names(context, &files, SHOWN_FILES));
    throw_no_weights(context, folder, names);
}

void tensor_set_add_safetensors(TensorSet *set, const char *path) {
    Context *scratch = context_scope(tensor_set_context(set));
    if (path_is_folder(path))
        path = choose_in_folder(scratch, path);
    if (ends_with(path, ".json"))
        add_index(set, scratch, path);
    else
        add_file(set, path, NULL, "");
    tensor_set_add_origin(set, path);
    context_destroy(scratch);
}
