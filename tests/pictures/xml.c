#include "tests/pictures/xml.h"

#include "support/file.h"

#include <string.h>

const char *xpath(const char *file, const char *format, ...) {
    Text expression = {.context = test_context};
    va_list arguments;
    va_start(arguments, format);
    text_vprintf(&expression, format, arguments);
    va_end(arguments);
    for (char *space; (space = strchr(expression.bytes, ' '));)
        *space = '~';
    Printed printed = EXPECT(0, format_string(test_context, "--nonet --xpath %s %s", expression.bytes, file),
                             .program = "xmllint");
    ck_assert_str_eq(printed.err, "");
    return format_string(test_context, "%.*s", (int)strlen(printed.out) - ends_with(printed.out, "\n"),
                         printed.out);
}

const char *scratch_text(const char *name) {
    return file_read(test_context, scratch_path(name), 1 << 24).data;
}

int occurrences(const char *text, const char *part) {
    int count = 0;
    for (; (text = strstr(text, part)); text++)
        count++;
    return count;
}
