// From a file's bytes to a source text.
#include "frontend/frontend.h"

const Source *source_create(Context *context, const char *path, Bytes bytes) {
    if (bytes.length > MAX_SOURCE_BYTES)
        throw_error(context, "%s has %s; a source may have at most %s", path,
                    format_bytes(context, (int64_t)bytes.length), format_bytes(context, MAX_SOURCE_BYTES));
    if (is_utf16(bytes))
        throw_error(context, "%s is in UTF-16; save it as UTF-8", path);
    if (bytes.length && memchr(bytes.data, 0, bytes.length))
        throw_error(context, "%s is not a UTF-8 text: it has zero bytes, as a binary file or UTF-16 has",
                    path);

    Text text = {.context = context};
    text_append(&text, bytes.data, bytes.length);
    size_t skipped = byte_order_mark_length(bytes);
    Source *source = NEW(context, Source);
    *source =
        (Source){format_string(context, "%s", path), text_string(&text) + skipped, text.length - skipped};
    return source;
}
