// A hash map from bytes to pointers, in a context's memory. Start one as `{.context = context}`.
#ifndef SHARDC_SUPPORT_MAP_H
#define SHARDC_SUPPORT_MAP_H

#include "support/context.h"

typedef struct MapEntry MapEntry;

typedef struct {
    Context *context;
    MapEntry *entries;
    size_t count, capacity;
} Map;

// The place of a key's value, which is NULL at first. The key is copied. The place moves when
// another key is added.
void **map_slot(Map *map, const void *key, size_t length);
void *map_find(const Map *map, const void *key, size_t length);

void map_put(Map *map, const char *name, void *value);
// Never throws.
void map_forget(Map *map, const char *name);
void *map_get(const Map *map, const char *name);

#endif
