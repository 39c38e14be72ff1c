// A mask follows from the op's layer and its number there, so it stays the same when other layers change, or
// other outputs are fetched.
#include "passes/passes.h"

#include <xxhash.h>

int64_t dropout_salt(const char *path, int ordinal) {
    return (int64_t)(XXH3_64bits_withSeed(path, strlen(path), (uint64_t)ordinal) >> 1);
}

void salt_dropout(Graph *graph) {
    Map counts = {.context = graph->context};
    VEC_EACH (entry, &graph->ops) {
        Op *op = *entry;
        if (op->attributes.dropout.probability == 0)
            continue;
        void **count = map_slot(&counts, op->layer, strlen(op->layer));
        if (!*count)
            *count = NEW(graph->context, int);
        op->attributes.dropout.salt = dropout_salt(op->layer, (*(int *)*count)++);
    }
}
