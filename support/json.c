#include "support/json.h"

#include "support/file.h"

#include <errno.h>
#include <math.h>

// Jansson takes up to some 120 bytes for each bracket, comma and colon.
enum { MAX_MARKS = 1 << 18 };

static void release_json(void *value) {
    json_decref(value);
}

json_t *own_json(Context *context, json_t *value) {
    if (!value)
        throw_error(context, "out of memory");
    defer(context, release_json, value);
    return value;
}

json_t *add_member(Context *context, json_t *object, const char *key, json_t *value) {
    if (json_object_set_new(object, key, value) != 0)
        throw_error(context, "out of memory");
    return value;
}

json_t *add_item(Context *context, json_t *array, json_t *value) {
    if (json_array_append_new(array, value) != 0)
        throw_error(context, "out of memory");
    return value;
}

const char *member_string(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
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
json_t *number_or_null(double value) {
    return isfinite(value) ? json_real(value) : json_null();
}

const char *json_text(Context *context, const json_t *value, size_t flags) {
    size_t length = json_dumpb(value, NULL, 0, flags);
    char *text = allocate(context, length + 1, 1);
    if (length == 0 || json_dumpb(value, text, length, flags) != length)
        throw_error(context, "out of memory");
    return text;
}

Bytes json_file_text(Context *context, const char *path) {
    Bytes text = file_read(context, path, MAX_JSON_FILE_BYTES);
    if (is_utf16(text))
        throw_error(context, "%s is in UTF-16; save it as UTF-8", path);
    size_t mark = byte_order_mark_length(text);
    return (Bytes){(const char *)text.data + mark, text.length - mark};
}

// Where the value or key at `at` ends, if it is valid. Counts the marks in it.
static const char *end_of_value(const char *at, const char *end, size_t *marks) {
    bool in_string = false;
    for (size_t depth = 0; at < end; at++) {
        if (in_string && *at == '\\' && at + 1 < end)
            at++;
        else if (*at == '"')
            in_string = !in_string;
        if (in_string)
            continue;
        bool opens = *at == '{' || *at == '[', closes = *at == '}' || *at == ']';
        bool separates = *at == ',' || *at == ':';
        if (depth == 0 && (closes || separates))
            break;
        depth = depth + opens - closes;
        *marks += opens || separates;
    }
    return at;
}

static _Noreturn void throw_invalid(const JsonMembers *text, const char *place, const char *fault) {
    int line = 1, column = 0;
    for (const char *at = text->start; at < place; at++) {
        line += *at == '\n';
        column = *at == '\n' ? 0 : column + ((*at & 0xC0) != 0x80);
    }
    throw_error(text->context, "%s is not valid JSON: %s (line %d, column %d)", text->subject, fault, line,
                column);
}

static json_t *parse_part(Context *owner, const JsonMembers *text, const char *start, const char *end) {
    size_t marks = 0;
    end_of_value(start, end, &marks);
    if (marks > MAX_MARKS)
        throw_error(
            owner, "%s is damaged, or another kind of file: it has more than %d keys and values in one place",
            text->subject, MAX_MARKS);
    json_error_t error;
    errno = 0;
    json_t *value =
        json_loadb(start, (size_t)(end - start), JSON_REJECT_DUPLICATES | JSON_DECODE_ANY, &error);
    if (!value && errno == ENOMEM)
        throw_error(owner, "out of memory while reading %s", text->subject);
    if (!value)
        throw_invalid(text, start + error.position, error.text);
    return own_json(owner, value);
}

json_t *parse_json_object(Context *context, Bytes text, const char *subject) {
    JsonMembers whole = json_members(context, text, subject);
    json_t *value = parse_part(context, &whole, whole.start, whole.end);
    if (!json_is_object(value))
        throw_error(context, "%s is not a JSON object", subject);
    return value;
}

JsonMembers json_members(Context *context, Bytes text, const char *subject) {
    const char *start = text.data ? text.data : "";
    return (JsonMembers){context, subject, start, .at = start, .end = start + text.length};
}

JsonMembers json_members_inside(const JsonMembers *outer) {
    return (JsonMembers){outer->context, outer->subject, outer->start, .at = outer->value, .end = outer->at};
}

static const char *after_spaces(const char *at, const char *end) {
    while (at < end && *at && strchr(" \t\r\n", *at))
        at++;
    return at;
}

static bool take(JsonMembers *members, char mark) {
    members->at = after_spaces(members->at, members->end);
    bool is_next = members->at < members->end && *members->at == mark;
    members->at += is_next;
    return is_next;
}

bool json_member_is_object(const JsonMembers *members) {
    JsonMembers inside = json_members_inside(members);
    return take(&inside, '{');
}

// Gives its start.
static const char *skip_value(JsonMembers *members) {
    const char *start = members->at;
    members->at = end_of_value(start, members->end, &(size_t){0});
    return start;
}

bool json_next_member(JsonMembers *members) {
    bool is_first = !members->key;
    if (is_first && !take(members, '{')) {
        parse_part(members->context, members, members->at, members->end);
        throw_error(members->context, "%s is not a JSON object", members->subject);
    }
    if (take(members, '}')) {
        if (after_spaces(members->at, members->end) != members->end)
            throw_invalid(members, members->at, "text follows the object");
        return false;
    }
    if (!is_first && !take(members, ','))
        throw_invalid(members, members->at, "',' or '}' expected");
    Context *own = context_renew(members->context, &members->member);
    const char *key = skip_value(members);
    members->key = json_string_value(parse_part(own, members, key, members->at));
    if (!members->key || !take(members, ':'))
        throw_invalid(members, members->at, "a key and ':' expected");
    members->value = skip_value(members);
    return true;
}

json_t *json_member_value(Context *owner, const JsonMembers *members) {
    return parse_part(owner, members, members->value, members->at);
}
