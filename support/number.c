#include "support/text.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

bool parse_integer(const char *text, int64_t *value) {
    char *end = NULL;
    errno = 0;
    *value = strtoll(text, &end, 10);
    return end != text && *end == '\0' && errno == 0;
}

bool parse_number(const char *text, double *value) {
    char *end = NULL;
    *value = strtod(text, &end);
    return end != text && *end == '\0' && isfinite(*value);
}

// 0 for a word that is no unit.
static double unit_bytes(const char *unit) {
    static const char *const units[] = {"KB", "KiB", "MB", "MiB", "GB", "GiB", "TB", "TiB"};
    double scales[] = {1, 1};
    for (int i = 0; i < COUNT_OF(units); i++) {
        scales[i % 2] *= i % 2 ? 1024 : 1000;
        if (strcasecmp(unit, units[i]) == 0)
            return scales[i % 2];
    }
    return strcasecmp(unit, "B") == 0 || !unit[0];
}

int64_t parse_bytes(Context *context, const char *text) {
    int64_t whole = 0;
    if (parse_integer(text, &whole))
        return whole;
    int length = (int)strcspn(text, " BbKkMmGgTt");
    double number = 0, scale = unit_bytes(text + length + (text[length] == ' '));
    bool is_number = parse_number(format_string(context, "%.*s", length, text), &number);
    return is_number && number * scale >= 1 && number * scale < 0x1p63 ? llround(number * scale) : 0;
}

const char *parse_id_list(Context *context, const char *text, Ids *ids) {
    static const char spaces[] = " \t\r\n";
    char *rest = format_string(context, "%s", text + strspn(text, spaces)), *closing = strrchr(rest, ']');
    if (rest[0] == '[' && closing && !closing[1 + strspn(closing + 1, spaces)])
        *rest = *closing = ' ';
    for (char *field; (field = strsep(&rest, ","));) {
        Names words = names_split(context, field, spaces);
        VEC_EACH (word, &words) {
            int64_t id = 0;
            if (!parse_integer(*word, &id))
                return *word;
            VEC_PUSH(context, ids, id);
        }
        if (rest && words.count == 0)
            return text;
    }
    return NULL;
}

const char *format_number(Context *context, double value) {
    char digits[32];
    snprintf(digits, sizeof digits, "%.15g", value);
    if (strtod(digits, NULL) != value)
        snprintf(digits, sizeof digits, "%.17g", value);
    return format_string(context, "%s", digits);
}

const char *format_float(Context *context, double value) {
    const char *digits = format_number(context, value);
    return strpbrk(digits, ".e") ? digits : format_string(context, "%s.0", digits);
}
