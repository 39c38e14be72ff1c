// Where pip, conda and CUDA's toolkit put libraries, beyond the places of the dynamic linker.
//
// All paths are absolute, so nothing depends on the working directory. A folder that all users share, such as
// /tmp, is never taken for an environment.
#ifndef SHARDC_RUNTIME_COMPILE_ENVIRONMENTS_H
#define SHARDC_RUNTIME_COMPILE_ENVIRONMENTS_H

#include "support/vector.h"

typedef struct {
    const char *path;
    bool has_packages; // Python's, as site-packages has; otherwise it has libraries
} SearchFolder;

typedef VEC(SearchFolder) SearchFolders;

// Python's path, the environment that shardc is installed in, and the active ones.
SearchFolders environments_in_use(Context *context);
// The toolkit, and where pip installs without an active environment.
SearchFolders other_environments(Context *context);

// The entries of a variable such as PATH, but for the empty ones.
Names variable_entries(Context *context, const char *variable);
// The paths in `folder` that fit a pattern of glob's, in order.
Names paths_matching(Context *context, const char *folder, const char *pattern);

#endif
