// Finds the files of data that a user's paths stand for.
#include "runtime/train/data_file.h"

#include "runtime/io/storage.h"
#include "support/folder.h"

#include <fnmatch.h>

// What tools and systems leave in any folder of data. The last three are Megatron's.
static const char *const NEVER_DATA[] = {
    "README",           "README.*",       "LICENSE",     "LICENSE.*", "Thumbs.db",         "desktop.ini",
    "__MACOSX",         "__pycache__",    "prepare*.py", "*.pkl",     "dataset_info.json", "*.idx",
    "*_indexmap_*.npy", "*Dataset-*.npy", NULL};
static const char *const BINARY_DATA[] = {"*.bin", "*.npy", "*.safetensors", NULL};
// These could be text to train on, but not beside the above.
static const char *const RECORDS[] = {
    "*.json", "*.py", "*.sh", "*.md", "*.yaml", "*.yml", "*.log", "*.csv", "*Dataset-description.txt", NULL};

static bool matches(const char *name, const char *const *patterns) {
    while (*patterns && fnmatch(*patterns, name, FNM_CASEFOLD) != 0)
        patterns++;
    return *patterns != NULL;
}

// Megatron's users name a pair of .bin and .idx by what the two names share.
static const char *file_meant(Context *context, const char *path) {
    int stem = (int)(strlen(path) - (has_extension(path, ".idx") ? strlen(".idx") : 0));
    const char *tokens = format_string(context, "%.*s.bin", stem, path);
    if (path[stem] && path_exists(path) && !path_exists(tokens))
        throw_error(context, "%s is an index of tokens, but %s is missing", path, tokens);
    bool is_pair = path_exists(tokens) && path_exists(format_string(context, "%.*s.idx", stem, path));
    return is_pair && (path[stem] || !path_exists(path) || path_is_folder(path)) ? tokens : path;
}

static void add_folder(Context *context, const char *folder, const Names *held_out, Names *paths) {
    Names names = folder_list(context, folder), skipped = {0};
    bool is_binary = false;
    VEC_EACH (name, &names)
        is_binary |= matches(*name, BINARY_DATA) && !matches(*name, NEVER_DATA);
    int before = paths->count;
    VEC_EACH (name, &names) {
        const char *path = path_in(context, folder, *name);
        if (has_extension(*name, ".idx")) {
            file_meant(context, path);
        } else if (matches(*name, NEVER_DATA) || (is_binary && matches(*name, RECORDS))) {
            VEC_PUSH(context, &skipped, *name);
        } else if (file_is_among(path, held_out)) {
            notify(context, "%s is held out, so it is not trained on", path);
        } else if (path_is_folder(path)) {
            throw_error(
                context,
                "%s is a folder within a folder of data; give the files, or the folders that hold them",
                path);
        } else {
            VEC_PUSH(context, paths, path);
        }
    }
    if (paths->count == before)
        throw_error(context, "the folder %s holds no data", folder);
    if (skipped.count)
        notify(context, "in %s, these are not taken for data: %s", folder, some_names(context, &skipped, 4));
}

Names data_paths(Context *context, const Names *given, const Names *held_out) {
    Names paths = {0}, held_out_files = {0};
    VEC_EACH (entry, held_out)
        VEC_PUSH(context, &held_out_files, file_meant(context, *entry));
    VEC_EACH (entry, given) {
        const char *path = file_meant(context, *entry);
        if (path_is_folder(path))
            add_folder(context, path, &held_out_files, &paths);
        else
            VEC_PUSH(context, &paths, path);
    }
    return paths;
}
