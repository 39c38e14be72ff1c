// From a file's bytes to a source text.
#include "frontend/frontend.h"

static bool starts_with(Bytes bytes, const char *mark) {
    return bytes.length >= strlen(mark) && memcmp(bytes.data, mark, strlen(mark)) == 0;
}

const Source *source_create(Context *context, const char *path, Bytes bytes) {
    static const char mark[] = "\xEF\xBB\xBF";
    if (bytes.length > MAX_SOURCE_BYTES)
        throw_error(context, "%s has %s; a source may have at most %s", path,
                    format_bytes(context, (int64_t)bytes.length), format_bytes(context, MAX_SOURCE_BYTES));
    if (starts_with(bytes, "\xFF\xFE") || starts_with(bytes, "\xFE\xFF"))
        throw_error(context, "%s is in UTF-16; save it as UTF-8", path);
    if (bytes.length && memchr(bytes.data, 0, bytes.length))
        throw_error(context, "%s is not a UTF-8 text: it has zero bytes, as a binary file or UTF-16 has",
                    path);

    Text text = {.context = context};
    text_append(&text, bytes.data, bytes.length);
    size_t skipped = starts_with(bytes, mark) ? strlen(mark) : 0;
    Source *source = NEW(context, Source);
    *source =
        (Source){format_string(context, "%s", path), text_string(&text) + skipped, text.length - skipped};
    return source;
}
