// Text: building it, and names, numbers and markup as text.
#pragma once

#include "support/containers.h"

#include <stdarg.h>

// text.c: strings in a context's memory.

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

// names.c: short lists of names, as users give them in options.

bool names_contain(const Names *names, const char *name);
// The words between any of the separators, but for the empty ones.
Names names_split(Context *context, const char *text, const char *separators);
// "a, b or c"
const char *one_of_names(Context *context, const Names *names);
// "a, b, c and 4 more"
const char *some_names(Context *context, const Names *names, int shown);
// Throws, with a suggestion or the list, if a wanted name is not present. `kind` is such as "output".
void names_require(Context *context, const char *kind, const Names *wanted, const Names *present);

// number.c: numbers to and from text.

// False unless the whole text is one number in range.
bool parse_integer(const char *text, int64_t *value);
bool parse_number(const char *text, double *value);
// Such as "512", "80GB" or "1.5 MiB". Gives less than 1 for a text that is no size.
int64_t parse_bytes(Context *context, const char *text);
// Adds integers such as "1,2,3", "1 2 3" or "[1, 2, 3]". Gives NULL, or the part that is no integer.
const char *parse_id_list(Context *context, const char *text, Ids *ids);
// A short text that reads back as the same number.
const char *format_number(Context *context, double value);
// As format_number, for a finite one, and never spelled as an integer.
const char *format_float(Context *context, double value);

// markup.c: text in HTML, SVG and the labels of DOT.

// Any bytes, as an element's text or a quoted attribute. What XML cannot hold becomes U+FFFD.
const char *markup_escaped(Context *context, const char *string);

typedef struct {
    const char *name, *markup;
} MarkupField;

// Replaces each {{name}} of the template. The fields end with one that has no name.
const char *markup_filled(Context *context, const char *template, const MarkupField *fields);
