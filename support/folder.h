// Paths and the folders that hold them.
#ifndef SHARDC_SUPPORT_FOLDER_H
#define SHARDC_SUPPORT_FOLDER_H

#include "support/file.h"
#include "support/text.h"
#include "support/vector.h"

typedef struct {
    const char *name;
    Bytes bytes;
} NamedFile;

typedef VEC(NamedFile) NamedFiles;

// NULL if there is none.
NamedFile *named_file(const NamedFiles *files, const char *name);

const char *path_in(Context *context, const char *folder, const char *name);
// The path with another last component.
const char *path_beside(Context *context, const char *path, const char *name);
// The folder that holds it, by its name alone.
const char *path_folder(Context *context, const char *path);
// Absolute, and with its links followed. NULL, with errno, if it leads nowhere.
const char *path_resolved(Context *context, const char *path);
// Also true if it cannot be looked at, so that opening it gives the reason.
bool path_exists(const char *path);
bool path_is_folder(const char *path);
// Whether one of the paths leads to the same plain file.
bool file_is_among(const char *path, const Names *paths);
// In order. Hidden files are left out: macOS puts a "._NAME" beside each file that it copies.
Names folder_list(Context *context, const char *path);
// With the hidden files.
Names folder_list_all(Context *context, const char *path);
// Removes the temporary files of writers that were killed.
void folder_remove_abandoned(Context *context, const char *path);

#endif
