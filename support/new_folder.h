// Replaces several files of a folder in one step, by exchanging the folder for a new one that has hard links
// to all its other files. Where that cannot be done, as in a mount point, on NFS or in the working folder,
// the files move in one by one, and one of them is missing until the rest are in place.
#ifndef SHARDC_SUPPORT_NEW_FOLDER_H
#define SHARDC_SUPPORT_NEW_FOLDER_H

#include "support/folder.h"

typedef struct NewFolder NewFolder;

// `path` is a folder, which the caller keeps other writers out of. Unless it is committed, the context ends
// with the folder as it was.
NewFolder *new_folder_open(Context *context, const char *path);
// A hidden folder to write the new files in.
const char *new_folder_staging(const NewFolder *folder);
// The `dropped` files go, as do those with the name of a new one. `last` is the file that makes the rest
// valid.
void new_folder_commit(NewFolder *folder, const Names *dropped, const char *last);

#endif
