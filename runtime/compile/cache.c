#include "runtime/compile/cache.h"

#include "support/file.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

enum { MAX_ENTRY_BYTES = 1 << 30 };

// On disk: the binary, then its hash.
typedef struct {
    const char *folder, *path;
    Bytes binary;
} Entry;

static const char *cache_folder(Context *context) {
    const char *root = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (root && root[0])
        return format_string(context, "%s/shardc", root);
    return home && home[0] ? format_string(context, "%s/.cache/shardc", home) : NULL;
}

// Entries are code, so a folder that others can write to is neither read nor written.
static void prepare_folder(Context *context, const char *folder) {
    char *path = format_string(context, "%s/", folder);
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(path, 0700) != 0 && errno != EEXIST && access(path, F_OK) != 0)
            throw_error(context, "cannot create %s: %m", path);
        *slash = '/';
    }
    struct stat status;
    if (stat(folder, &status) != 0 || !S_ISDIR(status.st_mode) || status.st_uid != geteuid() ||
        status.st_mode & (S_IWGRP | S_IWOTH))
        throw_error(context, "%s is not a folder that only you can write to", folder);
}

const char *cache_describe(Context *context) {
    const char *folder = cache_folder(context);
    if (!folder)
        throw_error(context, "set XDG_CACHE_HOME or HOME, or kernels are compiled on every run");
    prepare_folder(context, folder);
    file_require_writable(context, format_string(context, "%s/entry", folder));
    return folder;
}

static void read_entry(Context *context, void *argument) {
    Entry *entry = argument;
    prepare_folder(context, entry->folder);
    Bytes stored = file_read(context, entry->path, MAX_ENTRY_BYTES);
    if (stored.length <= sizeof(uint64_t))
        return;
    Bytes binary = {stored.data, stored.length - sizeof(uint64_t)};
    uint64_t hash = XXH3_64bits(binary.data, binary.length);
    if (memcmp((const char *)binary.data + binary.length, &hash, sizeof hash) == 0)
        entry->binary = binary;
}

static void write_entry(Context *context, void *argument) {
    const Entry *entry = argument;
    prepare_folder(context, entry->folder);
    uint64_t hash = XXH3_64bits(entry->binary.data, entry->binary.length);
    NewFile *file = new_file_open(context, entry->path);
    new_file_write(file, entry->binary.data, entry->binary.length);
    new_file_write(file, &hash, sizeof hash);
    new_file_commit(file);
}

static Entry find_entry(Context *context, const char *recipe, const char *source) {
    Entry entry = {.folder = cache_folder(context)};
    XXH128_hash_t key = XXH3_128bits_withSeed(source, strlen(source), XXH3_64bits(recipe, strlen(recipe)));
    if (entry.folder)
        entry.path =
            format_string(context, "%s/%016" PRIx64 "%016" PRIx64, entry.folder, key.high64, key.low64);
    return entry;
}

void cache_put(Context *context, const char *recipe, const char *source, Bytes binary) {
    Context *writing = context_child(context);
    Entry entry = find_entry(writing, recipe, source);
    entry.binary = binary;
    if (entry.folder && context_try(writing, write_entry, &entry) != STATUS_OK)
        notify(context, "kernels are not cached: %s", context_reason(context));
    context_destroy(writing);
}

Bytes cache_get(Context *context, const char *recipe, const char *source, Bytes (*compile)(Context *, void *),
                void *argument) {
    Entry entry = find_entry(context, recipe, source);
    if (entry.folder && context_try(context, read_entry, &entry) == STATUS_OK && entry.binary.data)
        return entry.binary;
    Bytes binary = compile(context, argument);
    cache_put(context, recipe, source, binary);
    return binary;
}
