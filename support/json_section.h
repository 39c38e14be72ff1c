// Reads one object of a JSON file, and keeps track of its keys so that none is dropped in silence.
//
// A key that is absent, null or "auto" is not given: its reader returns false and leaves the value alone.
#ifndef SHARDC_SUPPORT_JSON_SECTION_H
#define SHARDC_SUPPORT_JSON_SECTION_H

#include "support/json.h"
#include "support/text.h"
#include "support/vector.h"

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

#endif
