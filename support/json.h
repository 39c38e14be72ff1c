// Jansson's values, owned by a context.
#pragma once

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
// JSON has no NaN and no infinity.
json_t *number_or_null(double value);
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

// json_section.c: reads one object of a JSON file, and keeps track of its keys so that none is dropped in
// silence.
//
// A key that is absent, null or "auto" is not given: its reader returns false and leaves the value alone.

typedef struct {
    const char *path;
    Names ignored; // the JSON paths of keys that cannot change a result
    Names warnings;
} SectionFile;

typedef struct {
    Context *context;
    SectionFile *file;
    const char *prefix; // such as "optimizer.params."
    json_t *object;     // NULL if it is not given
    Names known;        // the keys asked for so far
} JsonSection;

// DeepSpeed reads Hjson, so real files have comments and trailing commas.
JsonSection section_of_file(Context *context, SectionFile *file, Bytes text);
JsonSection section_enter(JsonSection *parent, const char *key);
// As section_enter, without keeping track of the key, for an object whose keys are the user's own and may be
// many.
JsonSection section_inside(const JsonSection *parent, const char *key);
// Throws if the object has a key that nothing asked for.
void section_finish(const JsonSection *section);
bool is_comment_key(const char *key);

json_t *section_value(JsonSection *section, const char *key);
bool section_is_auto(const JsonSection *section, const char *key);
bool section_switch(JsonSection *section, const char *key, bool *value);
bool section_integer(JsonSection *section, const char *key, int64_t least, int64_t most, int64_t *value);
bool section_number(JsonSection *section, const char *key, double least, double most, double *value);
// `choices` ends with NULL. The case of letters does not matter.
bool section_choice(JsonSection *section, const char *key, const char *const *choices, int *index);

// These take keys separated by spaces. The first adds those that are present to the ignored ones.
void section_ignore(JsonSection *section, const char *keys);
// Throws unless each is switched off: false, 0, empty, or an object whose every "enabled" is false.
void section_refuse(JsonSection *section, const char *keys, const char *reason);
// "FILE: PATH is VALUE, but ...". If the key is absent, it also names one that may have been meant for it.
_Noreturn void section_throw(const JsonSection *section, const char *key, const char *format, ...)
    PRINTF_LIKE(3);
// A warning that starts with the section's prefix, so the text starts with a key.
void section_warn(const JsonSection *section, const char *format, ...) PRINTF_LIKE(2);
