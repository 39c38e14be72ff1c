// Shared libraries that are loaded at run time, into a table of function pointers.
#pragma once

#include "support/context.h"

typedef struct {
    const char *name;
    size_t offset;     // of its pointer in the table
    const char *older; // its name in versions that lack `name`, or NULL
} LibrarySymbol;

typedef struct {
    const char *title;        // such as "oneDNN"
    const char *advice;       // how to get it
    const char *const *files; // tried in order; ends with NULL
    const LibrarySymbol *symbols;
    int symbol_count;
} Library;

// For an X-macro list of function names. Both expand the name first, since headers rename
// functions by macro (cuMemAlloc is cuMemAlloc_v2), and the bare symbol has an older ABI.
#define LIBRARY_POINTER(function) __typeof__(function) *function; // NOLINT(bugprone-macro-parentheses)
#define LIBRARY_SYMBOL(Table, function) {LIBRARY_QUOTED(function), offsetof(Table, function), NULL},
#define LIBRARY_QUOTED(function) #function

// Fills the table and returns the file that was loaded, or throws with the advice. The library
// stays loaded for good, since these keep threads and exit handlers.
const char *library_load(Context *context, const Library *library, void *table);
// The file that the dynamic linker takes for a name, or NULL. Unless `may_load`, it is one that the process
// has loaded already.
const char *library_find(const char *name, bool may_load);
// Tells this build of shardc from others: the linker's build id of the file that holds it, or "" without one.
const char *library_own_build(Context *context);
// A symbol of the loaded library at `path` or of its dependencies, or NULL.
void *library_own_symbol(const char *path, const char *name);
// A symbol as the loaded library at `path` itself sees it, or NULL. The program's comes first: linking with a
// library copies its variables there, and a program may bring another copy of one of its dependencies.
void *library_symbol_in_use(const char *path, const char *name);
