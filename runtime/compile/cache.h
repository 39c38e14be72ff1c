// Compiled kernels on disk, under $XDG_CACHE_HOME/shardc (or ~/.cache/shardc), named by content.
#ifndef SHARDC_RUNTIME_COMPILE_CACHE_H
#define SHARDC_RUNTIME_COMPILE_CACHE_H

#include "support/text.h"

// Past this, the entries that have gone unused for longest are removed.
enum { CACHE_BYTES = 256 << 20 };

// Gives the cache's folder. Throws, with the reason, if entries cannot be kept there.
const char *cache_describe(Context *context);

// The binary for a source, from the cache or else from `compile`. `recipe` is everything else that the
// binary depends on: compiler, version and options. A damaged entry is rebuilt, and a cache that
// cannot be written gets a notice. Of the processes that miss an entry together, one compiles it.
Bytes cache_get(Context *context, const char *recipe, const char *source, Bytes (*compile)(Context *, void *),
                void *argument);
// Replaces an entry.
void cache_put(Context *context, const char *recipe, const char *source, Bytes binary);

#endif
