// Finds the safetensors files of a checkpoint: one file, the shards of an index, or either in a folder.
#include "runtime/io/model_folder.h"
#include "runtime/io/tensors.h"

#include <errno.h>
#include <sys/stat.h>

enum { SHOWN_FILES = 8 };

typedef struct {
    const char *path;
    SafetensorsEntries entries;
    Map holds; // by name
} Shard;

typedef struct {
    TensorSet *set;
    Context *scratch;
    const char *path;
    VEC(Shard *) shards;
    Map by_file, by_tensor; // of the shards
} ShardIndex;

// A tensor that an index places in another shard is left to that shard.
static void add_entries(TensorSet *set, const Shard *shard, const Map *places) {
    const char *origin = format_string(set->context, "%s", shard->path);
    VEC_EACH (entry, &shard->entries) {
        const Shard *listed = map_get(places, entry->name);
        if (!listed || listed == shard)
            tensor_set_insert(set, entry->name, origin, &entry->storage);
    }
}

static Bytes read_index(Context *context, const char *path) {
    TensorFile file = tensor_file_open(context, path);
    tensor_file_refuse_lookalike(context, &file, "a safetensors index");
    if (file.length > SAFETENSORS_HEADER_LIMIT)
        throw_error(context, "%s is longer than the limit of %d bytes for an index", path,
                    SAFETENSORS_HEADER_LIMIT);
    int64_t skipped = byte_order_mark_length((Bytes){file.start, sizeof file.start});
    size_t length = (size_t)(file.length - skipped);
    char *text = allocate(context, length, 1);
    read_exactly(context, file.descriptor, path, skipped, (int64_t)length, text);
    return (Bytes){text, length};
}

static const char *shard_path(Context *context, const char *index_path, const char *shard) {
    if (leaves_folder(context, shard))
        throw_error(context, "%s names the shard '%.200s', which is outside its folder", index_path, shard);
    const char *path = path_beside(context, index_path, shard);
    struct stat status;
    if (stat(path, &status) != 0 && errno == ENOENT)
        throw_error(
            context,
            "%s names the shard '%.200s', which is missing; the download is incomplete or the index is stale",
            index_path, shard);
    return path;
}

static Shard *open_shard(ShardIndex *index, const char *file) {
    Context *scratch = index->scratch;
    Shard *shard = NEW(scratch, Shard);
    shard->path = shard_path(scratch, index->path, file);
    shard->entries = safetensors_list(index->set->context, scratch, shard->path);
    shard->holds.context = scratch;
    VEC_EACH (entry, &shard->entries)
        map_put(&shard->holds, entry->name, entry);
    map_put(&index->by_file, file, shard);
    VEC_PUSH(scratch, &index->shards, shard);
    return shard;
}

// Only names that a shard holds are kept, so a damaged index takes no more memory than its text.
static void place_tensors(ShardIndex *index, JsonMembers weight_map) {
    Context *scratch = index->scratch;
    while (json_next_member(&weight_map)) {
        const char *name = weight_map.key,
                   *file = json_string_value(json_member_value(weight_map.member, &weight_map));
        if (!file || !file[0])
            throw_error(scratch, "%s gives no file name for tensor '%.200s'", index->path, name);
        if (map_get(&index->by_tensor, name))
            throw_error(scratch, "%s is damaged: tensor '%.200s' has a duplicate", index->path, name);
        Shard *shard = map_get(&index->by_file, file);
        shard = shard ? shard : open_shard(index, file);
        if (!map_get(&shard->holds, name))
            throw_error(scratch, "%s is stale: it places tensor '%.200s' in %s, which does not hold it",
                        index->path, name, file);
        map_put(&index->by_tensor, name, shard);
    }
}

static void add_index(TensorSet *set, Context *scratch, const char *path) {
    ShardIndex index = {set, scratch, path, .by_file.context = scratch, .by_tensor.context = scratch};
    bool has_map = false;
    for (JsonMembers top = json_members(scratch, read_index(scratch, path), path); json_next_member(&top);) {
        bool is_map = strcmp(top.key, "weight_map") == 0 && json_member_is_object(&top);
        if (is_map)
            place_tensors(&index, json_members_inside(&top));
        else
            json_member_value(top.member, &top);
        has_map |= is_map;
    }
    if (!has_map)
        throw_error(scratch, "%s is not a safetensors index: it has no \"weight_map\" object", path);
    VEC_EACH (shard, &index.shards)
        add_entries(set, *shard, &index.by_tensor);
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

// In transformers' order. Saving a model whole over its shards leaves their index behind.
static const char *choose_in_folder(Context *context, const char *folder) {
    folder_refuse_adapter(context, folder);
    Names names = folder_list(context, folder);
    Names indexes = ending_with(context, names, INDEX_ENDING);
    Names files = ending_with(context, names, ".safetensors");
    const char *chosen = folder_named_weights(context, folder);
    if (!chosen && !names_contain(&files, MODEL_WEIGHTS))
        chosen = usual_or_only(indexes, "model" INDEX_ENDING);
    if (!chosen)
        chosen = usual_or_only(files, MODEL_WEIGHTS);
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
    Context *owner = set->context, *scratch = context_scope(owner);
    const char *file = path_is_folder(path) ? choose_in_folder(scratch, path) : path;
    if (ends_with(file, ".json"))
        add_index(set, scratch, file);
    else
        add_entries(set, &(Shard){file, .entries = safetensors_list(owner, scratch, file)}, &(Map){0});
    tensor_set_add_origin(set, file);
    // Resolved, since the caller may change its working folder before the set is used.
    if (file != path && !set->folder) {
        const char *resolved = path_resolved(scratch, path);
        set->folder = format_string(owner, "%s", resolved ? resolved : path);
    }
    context_destroy(scratch);
}
