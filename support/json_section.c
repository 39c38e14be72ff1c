#include "support/json.h"

#include "support/diagnostic.h"

#include <inttypes.h>
#include <math.h>

enum { SHOWN_VALUE_BYTES = 80, SHOWN_PATH_BYTES = 200, LISTED_KEYS = 16 };

static size_t comment_length(const char *text) {
    if (text[0] == '#' || starts_with(text, "//"))
        return strcspn(text, "\r\n");
    const char *end = starts_with(text, "/*") ? strstr(text + 2, "*/") : NULL;
    return end ? (size_t)(end + 2 - text) : 0;
}

static char *end_of_string(char *at) {
    for (at++; *at && *at != '"'; at++)
        at += at[0] == '\\' && at[1];
    return at + (*at == '"');
}

// With spaces, so that errors keep their lines and columns.
static void blank_comments_and_trailing_commas(char *text) {
    char *comma = NULL;
    for (char *at = text; *at;) {
        size_t length = comment_length(at);
        if (length == 0 && starts_with(at, "/*"))
            return;
        for (size_t i = 0; i < length; i++)
            if (at[i] != '\n')
                at[i] = ' ';
        if (comma && strchr("}]", *at))
            *comma = ' ';
        if (!strchr(" \t\r\n", *at))
            comma = *at == ',' ? at : NULL;
        at = *at == '"' ? end_of_string(at) : at + 1;
    }
}

JsonSection section_of_file(Context *context, SectionFile *file, Bytes text) {
    char *copy = memcpy(allocate(context, text.length + 1, 1), text.data, text.length);
    if (is_utf16(text))
        throw_error(context, "%s is UTF-16 text; save it as UTF-8", file->path);
    size_t skipped = byte_order_mark_length(text);
    blank_comments_and_trailing_commas(copy);
    json_t *object = parse_json_object(context, (Bytes){copy + skipped, text.length - skipped}, file->path);
    return (JsonSection){context, file, "", object, {0}};
}

static const char *value_text(Context *context, const json_t *value) {
    if (!value)
        return "not given";
    const char *text =
        json_text(context, value, JSON_ENCODE_ANY | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15));
    return format_string(context, "%.*s%s", SHOWN_VALUE_BYTES, text,
                         strlen(text) > SHOWN_VALUE_BYTES ? "..." : "");
}

// A required key is missed before section_finish can refuse its misspelling.
static void add_misspelling(Text *reason, const JsonSection *section, const char *absent) {
    Suggestion suggestion = {.wanted = absent};
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(section->object, key, value) {
        if (!names_contain(&section->known, key))
            suggestion_offer(&suggestion, key);
    }
    if (suggestion.best)
        text_printf(reason, "; is '%.200s' meant to be '%s'?", suggestion.best, absent);
}

_Noreturn void section_throw(const JsonSection *section, const char *key, const char *format, ...) {
    Text reason = {.context = section->context};
    va_list arguments;
    va_start(arguments, format);
    text_vprintf(&reason, format, arguments);
    va_end(arguments);
    if (!json_object_get(section->object, key))
        add_misspelling(&reason, section, key);
    throw_error(section->context, "%s: %s%.200s is %s, but %s", section->file->path, section->prefix, key,
                value_text(section->context, json_object_get(section->object, key)), text_string(&reason));
}

void section_warn(const JsonSection *section, const char *format, ...) {
    Text warning = {.context = section->context};
    text_add(&warning, section->prefix);
    va_list arguments;
    va_start(arguments, format);
    text_vprintf(&warning, format, arguments);
    va_end(arguments);
    VEC_PUSH(section->context, &section->file->warnings, text_string(&warning));
}

bool section_is_auto(const JsonSection *section, const char *key) {
    const char *text = member_string(section->object, key);
    return text && strcmp(text, "auto") == 0;
}

static json_t *given_value(const JsonSection *section, const char *key) {
    json_t *value = json_object_get(section->object, key);
    return json_is_null(value) || section_is_auto(section, key) ? NULL : value;
}

json_t *section_value(JsonSection *section, const char *key) {
    if (!names_contain(&section->known, key))
        VEC_PUSH(section->context, &section->known, key);
    return given_value(section, key);
}

JsonSection section_inside(const JsonSection *parent, const char *key) {
    json_t *object = given_value(parent, key);
    if (object && !json_is_object(object))
        section_throw(parent, key, "it takes an object");
    // Cut short, since all that lies inside gets a copy.
    const char *prefix = format_string(parent->context, "%s%.*s.", parent->prefix, SHOWN_PATH_BYTES, key);
    if (strlen(prefix) > SHOWN_PATH_BYTES)
        prefix = format_string(parent->context, "%.*s...", SHOWN_PATH_BYTES, prefix);
    return (JsonSection){parent->context, parent->file, prefix, object, {0}};
}

JsonSection section_enter(JsonSection *parent, const char *key) {
    section_value(parent, key);
    return section_inside(parent, key);
}

bool section_switch(JsonSection *section, const char *key, bool *value) {
    const json_t *given = section_value(section, key);
    if (!given)
        return false;
    if (!json_is_boolean(given))
        section_throw(section, key, "it takes true or false, without quotes");
    *value = json_is_true(given);
    return true;
}

static bool is_within(const json_t *given, double least, double most) {
    return json_is_number(given) && json_number_value(given) >= least && json_number_value(given) <= most;
}

bool section_integer(JsonSection *section, const char *key, int64_t least, int64_t most, int64_t *value) {
    const json_t *given = section_value(section, key);
    if (!given)
        return false;
    double number = json_number_value(given);
    if (!is_within(given, (double)least, (double)most) || number != floor(number))
        section_throw(section, key, "it takes a whole number from %" PRId64 " to %" PRId64 "%s", least, most,
                      json_is_string(given) ? ", without quotes" : "");
    *value = (int64_t)number;
    return true;
}

bool section_number(JsonSection *section, const char *key, double least, double most, double *value) {
    const json_t *given = section_value(section, key);
    if (!given)
        return false;
    if (!is_within(given, least, most))
        section_throw(section, key, "it takes a number from %s to %s%s",
                      format_number(section->context, least), format_number(section->context, most),
                      json_is_string(given) ? ", without quotes" : "");
    *value = json_number_value(given);
    return true;
}

bool section_choice(JsonSection *section, const char *key, const char *const *choices, int *index) {
    const json_t *given = section_value(section, key);
    if (!given)
        return false;
    Suggestion suggestion = {.wanted = json_is_string(given) ? json_string_value(given) : ""};
    for (*index = 0; choices[*index]; ++*index) {
        if (strcasecmp(suggestion.wanted, choices[*index]) == 0)
            return true;
        suggestion_offer(&suggestion, choices[*index]);
    }
    Names all = {.items = (const char **)choices, .count = *index};
    section_throw(section, key, "shardc supports %s%s", one_of_names(section->context, &all),
                  suggestion_text(section->context, &suggestion));
}

static void note_ignored(const JsonSection *section, const char *key) {
    VEC_PUSH(section->context, &section->file->ignored,
             format_string(section->context, "%s%.200s", section->prefix, key));
}

void section_ignore(JsonSection *section, const char *keys) {
    char *rest = format_string(section->context, "%s", keys);
    for (const char *key; (key = strsep(&rest, " "));)
        if (section_value(section, key) || section_is_auto(section, key))
            note_ignored(section, key);
}

static bool is_off(const json_t *value) {
    return !value || json_is_false(value) || is_within(value, 0, 0) ||
           (json_is_object(value) && json_object_size(value) == 0);
}

static void refuse_switches(const JsonSection *parent, const char *key, const char *reason, int *switches) {
    JsonSection section = section_inside(parent, key);
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach(section.object, name, value) {
        bool is_switch = strcmp(name, "enabled") == 0;
        *switches += is_switch;
        if (is_switch && !is_off(section_value(&section, name)))
            section_throw(&section, name, "%s", reason);
        if (json_is_object(value))
            refuse_switches(&section, name, reason, switches);
    }
}

void section_refuse(JsonSection *section, const char *keys, const char *reason) {
    char *rest = format_string(section->context, "%s", keys);
    for (const char *key; (key = strsep(&rest, " "));) {
        const json_t *value = section_value(section, key);
        int switches = 0;
        if (json_is_object(value))
            refuse_switches(section, key, reason, &switches);
        if (switches == 0 && !is_off(value))
            section_throw(section, key, "%s", reason);
        section_ignore(section, key);
    }
}

static const char *alternatives(const JsonSection *section, const char *key) {
    Suggestion suggestion = {.wanted = key};
    Text list = {.context = section->context};
    VEC_EACH (known, &section->known) {
        suggestion_offer(&suggestion, *known);
        text_printf(&list, "%s%s", list.length ? ", " : "; the keys here are ", *known);
    }
    bool lists = !suggestion.best && section->known.count <= LISTED_KEYS;
    return lists ? text_string(&list) : suggestion_text(section->context, &suggestion);
}

bool is_comment_key(const char *key) {
    return key[0] && strchr("_#/$", key[0]);
}

void section_finish(const JsonSection *section) {
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(section->object, key, value) {
        if (is_comment_key(key))
            note_ignored(section, key);
        else if (!names_contain(&section->known, key))
            section_throw(section, key, "shardc knows no such key%s", alternatives(section, key));
    }
}
