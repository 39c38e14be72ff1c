#include "support/text.h"

#include <inttypes.h>
#include <stdio.h>

static char *extend(Text *text, size_t length) {
    if (text->length + length >= text->capacity) {
        size_t capacity = 2 * text->length + length + 32;
        char *bytes = allocate(text->context, capacity, 1);
        text->bytes = text->bytes ? memcpy(bytes, text->bytes, text->length) : bytes;
        text->capacity = capacity;
    }
    text->length += length;
    text->bytes[text->length] = '\0';
    return text->bytes + text->length - length;
}

void text_append(Text *text, const void *bytes, size_t length) {
    if (length)
        memcpy(extend(text, length), bytes, length);
}

void text_add(Text *text, const char *string) {
    text_append(text, string, strlen(string));
}

void text_vprintf(Text *text, const char *format, va_list arguments) {
    char line[256];
    va_list tried;
    va_copy(tried, arguments);
    int length = vsnprintf(line, sizeof line, format, tried);
    va_end(tried);
    if (length < 0)
        throw_error(text->context, "a text is too long");
    if ((size_t)length < sizeof line)
        memcpy(extend(text, (size_t)length), line, (size_t)length);
    else
        vsnprintf(extend(text, (size_t)length), (size_t)length + 1, format, arguments);
}

void text_printf(Text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    text_vprintf(text, format, arguments);
    va_end(arguments);
}

const char *text_string(const Text *text) {
    return text->bytes ? text->bytes : "";
}

char *format_string(Context *context, const char *format, ...) {
    Text text = {.context = context};
    va_list arguments;
    va_start(arguments, format);
    text_vprintf(&text, format, arguments);
    va_end(arguments);
    return text.bytes;
}

const char *short_bytes(Context *context, int64_t bytes) {
    static const char *const units[] = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    if (bytes < 1024)
        return format_string(context, "%" PRId64 " B", bytes);
    double scaled = (double)bytes / 1024;
    int unit = 0;
    for (; scaled >= 1024; unit++)
        scaled /= 1024;
    return format_string(context, "%.1f %s", scaled, units[unit]);
}

const char *format_bytes(Context *context, int64_t bytes) {
    if (bytes < 1024)
        return format_string(context, "%" PRId64 " bytes", bytes);
    return format_string(context, "%" PRId64 " bytes (%s)", bytes, short_bytes(context, bytes));
}

bool starts_with(const char *string, const char *prefix) {
    return strncmp(string, prefix, strlen(prefix)) == 0;
}

bool ends_with(const char *string, const char *suffix) {
    size_t length = strlen(string), suffix_length = strlen(suffix);
    return length >= suffix_length && strcmp(string + length - suffix_length, suffix) == 0;
}

int utf8_decode(const char *text, uint32_t *code) {
    static const uint32_t least[] = {[2] = 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)text;
    *code = bytes[0];
    if (bytes[0] < 0x80)
        return 1;
    if (bytes[0] < 0xC0 || bytes[0] >= 0xF8)
        return 0;
    int length = bytes[0] >= 0xF0 ? 4 : bytes[0] >= 0xE0 ? 3 : 2;
    uint32_t whole = bytes[0] & 0x7FU >> length;
    for (int i = 1; i < length; i++) {
        if ((bytes[i] & 0xC0) != 0x80)
            return 0;
        whole = whole << 6 | (bytes[i] & 0x3FU);
    }
    bool is_surrogate = whole >= 0xD800 && whole < 0xE000;
    if (whole < least[length] || whole > 0x10FFFF || is_surrogate)
        return 0;
    *code = whole;
    return length;
}

bool utf8_is_valid(const char *text) {
    for (uint32_t code = 0; *text;) {
        int length = utf8_decode(text, &code);
        if (length == 0)
            return false;
        text += length;
    }
    return true;
}

static bool has_mark(Bytes bytes, const char *mark) {
    return bytes.length >= strlen(mark) && memcmp(bytes.data, mark, strlen(mark)) == 0;
}

bool is_utf16(Bytes text) {
    return has_mark(text, "\xFF\xFE") || has_mark(text, "\xFE\xFF");
}

size_t byte_order_mark_length(Bytes text) {
    static const char mark[] = "\xEF\xBB\xBF";
    return has_mark(text, mark) ? strlen(mark) : 0;
}
