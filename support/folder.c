#include "support/folder.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

const char *path_in(Context *context, const char *folder, const char *name) {
    return format_string(context, "%s%s%s", folder, ends_with(folder, "/") ? "" : "/", name);
}

bool path_exists(const char *path) {
    struct stat status;
    return lstat(path, &status) == 0 || errno != ENOENT;
}

bool path_is_folder(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

static void close_folder(void *folder) {
    closedir(folder);
}

static int compare_names(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

Names folder_list(Context *context, const char *path) {
    DIR *folder = opendir(path);
    if (!folder)
        throw_error(context, "cannot open %s: %m", path);
    Context *listing = context_child(context);
    defer(listing, close_folder, folder);
    Names names = {0};
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (entry->d_name[0] != '.')
            VEC_PUSH(context, &names, format_string(context, "%s", entry->d_name));
    context_destroy(listing);
    if (names.count > 1)
        qsort(names.items, (size_t)names.count, sizeof *names.items, compare_names);
    return names;
}

NewFiles folder_stage(Context *context, const char *folder, const NamedFiles *files) {
    NewFiles staged = {0};
    VEC_EACH (file, files) {
        NewFile *written = new_file_open(context, path_in(context, folder, file->name));
        new_file_write(written, file->bytes.data, file->bytes.length);
        VEC_PUSH(context, &staged, written);
    }
    return staged;
}
