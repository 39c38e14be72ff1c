#include "support/text.h"

// Of the UTF-8 character at `bytes`; 0 if it is malformed, or no character of XML.
static int character_length(const char *bytes) {
    uint32_t code = 0;
    int length = utf8_decode(bytes, &code);
    return (code < ' ' && code != '\n' && code != '\t') || (code | 1) == 0xFFFF ? 0 : length;
}

const char *markup_escaped(Context *context, const char *string) {
    Text text = {.context = context};
    while (*string) {
        int length = character_length(string);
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
