// Reads any stretch of a text as if its lines ended in LF alone.
#include "runtime/train/data.h"

#include <sys/param.h>

enum { BLOCK_BYTES = 16 << 10 };

// Gives the block's length without its returns. `bytes` has room for one more, which shows whether a CR at
// the end is one.
static int64_t read_block(Context *context, const StoredTensor *text, int64_t block, char *bytes) {
    const Storage *storage = text->storage;
    int64_t start = block * BLOCK_BYTES, left = storage->bytes - start, length = MIN(left, BLOCK_BYTES);
    bytes[length] = 0;
    read_exactly(context, storage->descriptor, text->origin, storage->offset + start,
                 MIN(left, BLOCK_BYTES + 1), bytes);
    char *kept = bytes;
    for (const char *at = bytes, *end = bytes + length; at < end;) {
        const char *found = memchr(at, '\r', (size_t)(end - at)), *next = found ? found + 1 : end;
        size_t run = (size_t)(next - at) - (found && *next == '\n');
        kept = (char *)memmove(kept, at, run) + run;
        at = next;
    }
    return kept - bytes;
}

Ids count_returns(Context *context, const StoredTensor *text) {
    Ids returns = {0};
    char *bytes = allocate(context, BLOCK_BYTES + 1, 1);
    int64_t length = text->storage->bytes, kept = 0;
    for (int64_t start = 0; start < length; start += BLOCK_BYTES) {
        kept += read_block(context, text, returns.count, bytes);
        VEC_PUSH(context, &returns, MIN(start + BLOCK_BYTES, length) - kept);
    }
    return kept < length ? returns : (Ids){0};
}

static int64_t tokens_before(const Ids *returns, int block) {
    return (int64_t)block * BLOCK_BYTES - (block ? returns->items[block - 1] : 0);
}

static void read_range(Context *context, const StoredTensor *text, const Ids *returns, Range range,
                       char *bytes, char *destination) {
    int block = 0;
    for (int end = returns->count; end - block > 1;) {
        int middle = (block + end) / 2;
        *(tokens_before(returns, middle) <= range.start ? &block : &end) = middle;
    }
    for (int64_t done = 0; done < range.length; block++) {
        int64_t skipped = range.start + done - tokens_before(returns, block),
                length = read_block(context, text, block, bytes);
        if (length != MIN(text->storage->bytes, (int64_t)(block + 1) * BLOCK_BYTES) - returns->items[block] -
                          tokens_before(returns, block))
            throw_error(context, "%s has been changed since training began", text->origin);
        int64_t taken = MIN(length - skipped, range.length - done);
        memcpy(destination + done, bytes + skipped, (size_t)taken);
        done += taken;
    }
}

StoredTensor text_without_returns(Context *context, const StoredTensor *text, const Ids *returns,
                                  Selection *selection) {
    Extents extents = selection_extents(selection);
    char *tokens = allocate(context, (size_t)extents.sizes[0], 1), *at = tokens,
         *bytes = allocate(context, BLOCK_BYTES + 1, 1);
    for (int i = 0; i < selection->axes[0].count; i++) {
        Range range = selection->axes[0].ranges[i];
        read_range(context, text, returns, range, bytes, at);
        at += range.length;
    }
    *selection = selection_whole(context, &extents);
    TensorSet *set = tensor_set_create(context);
    tensor_set_add_elements(set, text->name, ELEMENT_U8, &extents, tokens);
    return *tensor_set_at(set, 0);
}
