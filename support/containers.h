// Vectors and hash maps, in the memory of a context.
#pragma once

#include "support/context.h"

#include <string.h>

// Growable arrays in a context's memory. A zeroed vector is empty.

// NOLINTBEGIN(bugprone-macro-parentheses): types and declarators cannot be parenthesised.
#define VEC(Type)            \
    struct {                 \
        Type *items;         \
        int count, capacity; \
    }

// The item comes last so that it may be a compound literal with commas.
#define VEC_PUSH(context, vector, ...)                                                          \
    do {                                                                                        \
        __typeof__(*(vector)->items) pushed_item = (__VA_ARGS__);                               \
        if ((vector)->count == (vector)->capacity)                                              \
            (vector)->items =                                                                   \
                vector_grow(context, (vector)->items, &(vector)->capacity, sizeof pushed_item); \
        (vector)->items[(vector)->count++] = pushed_item;                                       \
    } while (0)

// Declares `item`, a pointer to each element in turn. The vector must not grow meanwhile.
#define VEC_EACH(item, vector)                                 \
    for (__typeof__(*(vector)->items) *item = (vector)->items; \
         item && item < (vector)->items + (vector)->count; item++)
// NOLINTEND(bugprone-macro-parentheses)

static inline void *vector_grow(Context *context, const void *items, int *capacity, size_t size) {
    if (*capacity > INT32_MAX / 2)
        throw_error(context, "out of memory: a list has more than %d items", *capacity);
    int larger = *capacity ? 2 * *capacity : 4;
    void *grown = allocate(context, (size_t)larger, size);
    if (items)
        memcpy(grown, items, (size_t)*capacity * size);
    *capacity = larger;
    return grown;
}

typedef VEC(const char *) Names;
typedef VEC(int) Ints;
typedef VEC(int64_t) Ids;

// map.c: a hash map from bytes to pointers, in a context's memory. Start one as `{.context = context}`.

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
