#include "support/markup.h"

#include <string.h>

// Of the UTF-8 character at `bytes`; 0 if it is malformed, or no character of XML.
static int character_length(const unsigned char *bytes) {
    static const uint32_t least[] = {[2] = 0x80, 0x800, 0x10000};
    if (bytes[0] < 0x80)
        return bytes[0] >= ' ' || bytes[0] == '\n' || bytes[0] == '\t';
    if (bytes[0] < 0xC0 || bytes[0] >= 0xF8)
        return 0;
    int length = bytes[0] >= 0xF0 ? 4 : bytes[0] >= 0xE0 ? 3 : 2;
    uint32_t code = bytes[0] & 0x7FU >> length;
    for (int i = 1; i < length; i++) {
        if ((bytes[i] & 0xC0) != 0x80)
            return 0;
        code = code << 6 | (bytes[i] & 0x3FU);
    }
    bool is_surrogate = code >= 0xD800 && code < 0xE000;
    return code < least[length] || code > 0x10FFFF || is_surrogate || (code | 1) == 0xFFFF ? 0 : length;
}

const char *markup_escaped(Context *context, const char *string) {
    Text text = {.context = context};
    while (*string) {
        int length = character_length((const unsigned char *)string);
        if (length == 0)
            text_add(&text, "\xEF\xBF\xBD");
        else if (strchr("<>&\"'\\", *string))
            text_printf(&text, "&#%d;", *string);
        else
            text_append(&text, string, (size_t)length);
        string += length ? length : 1;
    }
    return text_string(&text);
}

const char *markup_filled(Context *context, const char *template, const MarkupField *fields) {
    Text text = {.context = context};
    for (const char *opening; (opening = strstr(template, "{{"));) {
        const MarkupField *field = fields;
        while (field->name && !starts_with(opening, format_string(context, "{{%s}}", field->name)))
            field++;
        if (!field->name)
            throw_error(context, "a fault in shardc: nothing fills %.20s", opening);
        text_append(&text, template, (size_t)(opening - template));
        text_add(&text, field->markup);
        template = strstr(opening, "}}") + 2;
    }
    text_add(&text, template);
    return text_string(&text);
}
