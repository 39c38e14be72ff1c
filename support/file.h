// Files, paths and folders.
#pragma once

#include "support/text.h"

// file.c: whole files in, and files out that appear complete or not at all.

// As open, but a signal does not end it, and no other program inherits it.
int open_descriptor(const char *path, int flags);
void defer_close(Context *context, int descriptor);
// The descriptor is closed with the context. Refuses a folder.
int file_open(Context *context, const char *path);
// Refuses a file longer than `limit`. The bytes are followed by a zero.
Bytes file_read(Context *context, const char *path, size_t limit);
// As file_read, for a file that is open.
Bytes file_read_rest(Context *context, int descriptor, const char *path, size_t limit);
// Whether it is a plain file with just these bytes.
bool file_holds(Context *context, const char *path, Bytes bytes);
// Whether both paths lead to one plain file. `other` may be NULL.
bool file_is_same(const char *path, const char *other);
bool folder_is_same(const char *path, const char *other);
// Gives an open file or folder the owner, group, mode and access lists of `model`. False if it could not get
// them all; it is then no less private than `model`, provided that it was made for its owner alone.
bool copy_access(int descriptor, const char *model);
// False, with errno, if it cannot.
bool write_fully(int descriptor, const void *bytes, size_t length);

// Bytes go to a temporary file beside `path`, which is removed with the context unless committed.
// A link is followed. A device or pipe, such as /dev/stdout, is written directly.
typedef struct NewFile NewFile;
NewFile *new_file_open(Context *context, const char *path);
// A replacement is as private as the file that it replaces. This one is as `model` is, if that exists.
NewFile *new_file_open_like(Context *context, const char *path, const char *model);
void new_file_write(NewFile *file, const void *bytes, size_t length);
// These two are for a plain file. The next write is at its start.
void new_file_rewind(NewFile *file);
// It will have this path instead, which is in the same folder.
void new_file_rename(NewFile *file, const char *path);
// A full disk may show only here. So of files that belong together, all are synced before any is committed.
void new_file_sync(NewFile *file);
// Syncs, then renames.
void new_file_commit(NewFile *file);

// A private file without a name, to read and write, which ends with the context or the process.
int file_open_scratch(Context *context, const char *folder);
// Makes the names in a folder survive a power cut, where it can.
void folder_sync(const char *path);

// Removes `path` if it is the temporary file of a writer that was killed.
void file_remove_abandoned(const char *path);

// Throws now what writing `path` would throw at its start. Leaves a device or pipe alone.
void file_require_writable(Context *context, const char *path);
void file_write(Context *context, const char *path, Bytes bytes);

// What embed_files in cmake/Embed.cmake makes a table of.
typedef struct {
    const char *name, *text; // a table ends with NULL
} EmbeddedFile;

// folder.c: paths and the folders that hold them.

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

// new_folder.c: replaces several files of a folder in one step, by exchanging the folder for a new one that
// has hard links to all its other files. Where that cannot be done, as in a mount point, on NFS or in the
// working folder, the files move in one by one, and one of them is missing until the rest are in place.

typedef struct NewFolder NewFolder;

// `path` is a folder, which the caller keeps other writers out of. Unless it is committed, the context ends
// with the folder as it was.
NewFolder *new_folder_open(Context *context, const char *path);
// A hidden folder to write the new files in.
const char *new_folder_staging(const NewFolder *folder);
// The `dropped` files go, as do those with the name of a new one. `last` is the file that makes the rest
// valid.
void new_folder_commit(NewFolder *folder, const Names *dropped, const char *last);
