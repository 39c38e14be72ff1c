#include "support/json.h"

#include "support/utf8.h"

#include <errno.h>

static void release_json(void *value) {
    json_decref(value);
}

json_t *own_json(Context *context, json_t *value) {
    if (!value)
        throw_error(context, "out of memory");
    defer(context, release_json, value);
    return value;
}

json_t *json_lenient_string(Context *context, const char *text) {
    if (utf8_is_valid(text))
        return own_json(context, json_string(text));
    char *ascii = format_string(context, "%s", text);
    for (char *byte = ascii; *byte; byte++)
        if (*byte & 0x80)
            *byte = '?';
    return own_json(context, json_string(ascii));
}

// Not json_dumps, which leaves out part of a key if its buffer cannot grow.
const char *json_text(Context *context, const json_t *value, size_t flags) {
    size_t length = json_dumpb(value, NULL, 0, flags);
    char *text = allocate(context, length + 1, 1);
    if (length == 0 || json_dumpb(value, text, length, flags) != length)
        throw_error(context, "out of memory");
    return text;
}

json_t *parse_json_object(Context *context, Bytes text, const char *subject) {
    json_error_t error;
    errno = 0;
    json_t *value = json_loadb(text.data, text.length, JSON_REJECT_DUPLICATES, &error);
    if (!value && errno == ENOMEM)
        throw_error(context, "out of memory while reading %s", subject);
    if (!value)
        throw_error(context, "%s is not valid JSON: %s (line %d, column %d)", subject, error.text, error.line,
                    error.column);
    own_json(context, value);
    if (!json_is_object(value))
        throw_error(context, "%s is not a JSON object", subject);
    return value;
}
