// Strings in a context's memory.
#ifndef SHARDC_SUPPORT_TEXT_H
#define SHARDC_SUPPORT_TEXT_H

#include "support/context.h"

#include <stdarg.h>

// Start one as `Text text = {.context = context}`. It may hold any bytes.
typedef struct {
    Context *context;
    char *bytes;
    size_t length, capacity;
} Text;

typedef struct {
    const void *data;
    size_t length;
} Bytes;

void text_append(Text *text, const void *bytes, size_t length);
void text_add(Text *text, const char *string);
void text_printf(Text *text, const char *format, ...) PRINTF_LIKE(2);
void text_vprintf(Text *text, const char *format, va_list arguments);
// Terminated, and never NULL.
const char *text_string(const Text *text);

char *format_string(Context *context, const char *format, ...) PRINTF_LIKE(2);
// Such as "12.3 GiB", and "13175521280 bytes (12.3 GiB)".
const char *short_bytes(Context *context, int64_t bytes);
const char *format_bytes(Context *context, int64_t bytes);
bool starts_with(const char *string, const char *prefix);
bool ends_with(const char *string, const char *suffix);

// Gives the length of the character that starts a terminated text. If that is not UTF-8, it gives 0, and the
// first byte as the code.
int utf8_decode(const char *text, uint32_t *code);
bool utf8_is_valid(const char *text);
// Both go by the byte-order mark at the start of a text. The length is that of UTF-8's, or 0.
bool is_utf16(Bytes text);
size_t byte_order_mark_length(Bytes text);

#endif
