#include "support/file.h"

#include <dirent.h>
#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>

NamedFile *named_file(const NamedFiles *files, const char *name) {
    VEC_EACH (file, files)
        if (strcmp(file->name, name) == 0)
            return file;
    return NULL;
}

const char *path_in(Context *context, const char *folder, const char *name) {
    return format_string(context, "%s%s%s", folder, ends_with(folder, "/") ? "" : "/", name);
}

const char *path_beside(Context *context, const char *path, const char *name) {
    const char *slash = strrchr(path, '/');
    return format_string(context, "%.*s%s", slash ? (int)(slash + 1 - path) : 0, path, name);
}

const char *path_folder(Context *context, const char *path) {
    return dirname(format_string(context, "%s", path));
}

const char *path_resolved(Context *context, const char *path) {
    char resolved[PATH_MAX];
    return realpath(path, resolved) ? format_string(context, "%s", resolved) : NULL;
}

bool path_exists(const char *path) {
    struct stat status;
    return lstat(path, &status) == 0 || errno != ENOENT;
}

bool path_is_folder(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool file_is_among(const char *path, const Names *paths) {
    VEC_EACH (other, paths)
        if (file_is_same(path, *other))
            return true;
    return false;
}

static void close_folder(void *folder) {
    closedir(folder);
}

static int compare_names(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static const char *next_name(Context *context, DIR *folder, const char *path) {
    errno = 0;
    const struct dirent *entry = readdir(folder);
    if (!entry && errno != 0)
        throw_error(context, "cannot read %s: %m", path);
    return entry ? entry->d_name : NULL;
}

static Names list_names(Context *context, const char *path, bool with_hidden) {
    Context *listing = context_scope(context);
    DIR *folder = opendir(path);
    if (!folder)
        throw_error(context, "cannot open %s: %m", path);
    defer(listing, close_folder, folder);
    Names names = {0};
    for (const char *name; (name = next_name(context, folder, path));)
        if (name[0] != '.' || (with_hidden && strcmp(name, ".") != 0 && strcmp(name, "..") != 0))
            VEC_PUSH(context, &names, format_string(context, "%s", name));
    context_destroy(listing);
    if (names.count > 1)
        qsort(names.items, (size_t)names.count, sizeof *names.items, compare_names);
    return names;
}

Names folder_list(Context *context, const char *path) {
    return list_names(context, path, false);
}

Names folder_list_all(Context *context, const char *path) {
    return list_names(context, path, true);
}

void folder_remove_abandoned(Context *context, const char *path) {
    Names names = folder_list_all(context, path);
    VEC_EACH (name, &names)
        file_remove_abandoned(path_in(context, path, *name));
}
