#include "support/containers.h"

#include <xxhash.h>

struct MapEntry {
    const void *key;
    size_t length;
    uint64_t hash;
    void *value;
};

static MapEntry *probe(const Map *map, const void *key, size_t length, uint64_t hash) {
    for (size_t i = hash;; i++) {
        MapEntry *entry = &map->entries[i & (map->capacity - 1)];
        if (!entry->key ||
            (entry->hash == hash && entry->length == length && memcmp(entry->key, key, length) == 0))
            return entry;
    }
}

static void grow(Map *map) {
    Map larger = *map;
    larger.capacity = map->capacity ? 2 * map->capacity : 8;
    larger.entries = NEW_ARRAY(map->context, MapEntry, larger.capacity);
    for (size_t i = 0; i < map->capacity; i++) {
        const MapEntry *entry = &map->entries[i];
        if (entry->key)
            *probe(&larger, entry->key, entry->length, entry->hash) = *entry;
    }
    *map = larger;
}

void **map_slot(Map *map, const void *key, size_t length) {
    if (2 * map->count >= map->capacity)
        grow(map);
    uint64_t hash = XXH3_64bits(key, length);
    MapEntry *entry = probe(map, key, length, hash);
    if (!entry->key) {
        *entry = (MapEntry){duplicate(map->context, key, length, 1), length, hash, NULL};
        map->count++;
    }
    return &entry->value;
}

void *map_find(const Map *map, const void *key, size_t length) {
    return map->count ? probe(map, key, length, XXH3_64bits(key, length))->value : NULL;
}

void map_put(Map *map, const char *name, void *value) {
    *map_slot(map, name, strlen(name)) = value;
}

void map_forget(Map *map, const char *name) {
    size_t length = strlen(name);
    if (map->count)
        probe(map, name, length, XXH3_64bits(name, length))->value = NULL;
}

void *map_get(const Map *map, const char *name) {
    return map_find(map, name, strlen(name));
}
