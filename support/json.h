// Jansson's values, owned by a context.
#ifndef SHARDC_SUPPORT_JSON_H
#define SHARDC_SUPPORT_JSON_H

#include "support/text.h"

#include <jansson.h>

enum { MAX_JSON_FILE_BYTES = 16 << 20 };

// Hands a new value to the context. NULL, as Jansson gives when memory is exhausted, is an error.
json_t *own_json(Context *context, json_t *value);
// Both take over a new value, and give it back to be filled. They throw if it is NULL.
json_t *add_member(Context *context, json_t *object, const char *key, json_t *value);
json_t *add_item(Context *context, json_t *array, json_t *value);
// NULL unless the object, which may be NULL, has a string under that key.
const char *member_string(const json_t *object, const char *key);
// For a text that need not be UTF-8, such as a path. If it is not, it gets '?' for each byte beyond ASCII.
json_t *json_lenient_string(Context *context, const char *text);
// `flags` are those of json_dumps. The text lasts as long as the context.
const char *json_text(Context *context, const json_t *value, size_t flags);
// Of a file of settings, without its byte-order mark. The bytes are followed by a zero.
Bytes json_file_text(Context *context, const char *path);
// Refuses duplicate keys, anything but an object, and more values than settings have, since they would take
// many times the memory of their text. `subject` starts the messages.
json_t *parse_json_object(Context *context, Bytes text, const char *subject);

// Walks an object with any number of members, in the memory of one. Duplicate keys are left to the caller.
typedef struct {
    Context *context;
    const char *subject, *start; // of the whole text
    const char *at, *end;
    Context *member; // ends at the next member
    const char *key, *value;
} JsonMembers;

JsonMembers json_members(Context *context, Bytes text, const char *subject);
// Sets `key`, or gives false at the end. A value is checked only when it is read or walked.
bool json_next_member(JsonMembers *members);
// With the limits of parse_json_object.
json_t *json_member_value(Context *owner, const JsonMembers *members);
bool json_member_is_object(const JsonMembers *members);
// Those of the member's value.
JsonMembers json_members_inside(const JsonMembers *outer);

#endif
