// What the readers and the writer of program files share. docs/formats.md describes the bytes.
#pragma once

#include "program/executable.h"

#include <endian.h>

// What a field has in a file. Files hold these numbers, and a reader could not skip a further form.
typedef enum {
    FORM_NUMBER = 0, // an integer, a bool or the bits of a double
    FORM_TEXT = 1,
    FORM_BYTES = 2,
    FORM_RECORD = 3,
    FORM_CHOICE = 4, // an enum: the feature names the value, and nothing follows
    FORM_FLAGS = 5,  // a bit for each value of an enum: a feature for each bit that is set
    FORMS = 6,
} Form;

enum { FEATURE_IS_LIST = 1, FEATURE_IS_REQUIRED = 2, FEATURE_FORM_SHIFT = 2 };

typedef struct {
    const char *(*name)(int value);
    int count;
} EnumNames;

// A member of a struct. A table of them ends with a row whose name is NULL.
typedef struct Field Field;
struct Field {
    const char *name;
    size_t offset, size; // the size is of one item, if there are several
    const Field *fields; // of a record
    // Of a choice's values or of flags. With any other form, the member is an array with these indices.
    const EnumNames *names;
    int64_t absent; // the number or choice that a file need not hold
    Form form;
    bool is_list;     // the member is a VEC
    bool is_nullable; // a text that is absent is NULL instead of ""
    bool is_advisory; // results do not depend on it, so a reader that lacks it may skip it
    bool is_local;    // it may differ between machines that run the same program
    bool is_unstored;
    // For the alternatives of a union: whether the record has this one. It is then always written.
    bool (*applies)(const void *record);
};

typedef struct {
    VEC(Executable) executables;
} ProgramRecord;

extern const Field PROGRAM_FIELDS[];

// How many items a field has at its offset, each of which is a feature of its own.
static inline int field_items(const Field *field) {
    return field->names && field->form != FORM_CHOICE && field->form != FORM_FLAGS ? field->names->count : 1;
}

static inline char *field_place(const Field *field, const char *record, int item) {
    return (char *)record + field->offset + (size_t)item * field->size;
}

typedef VEC(char) AnyList;

// A number, a choice or flags are a bool, or have 32 or 64 bits.
static inline int64_t load_number(const Field *field, const char *place) {
    int64_t number = 0;
    if (field->size == sizeof number)
        memcpy(&number, place, sizeof number);
    else
        number = field->size == sizeof(bool) ? *(const bool *)place : *(const int32_t *)place;
    return number;
}

// The bytes of a file that are still to be read.
typedef struct {
    Context *context;
    const char *path, *at, *end;
} FileCursor;

_Noreturn void throw_damaged(const FileCursor *cursor);

static inline void cursor_require(const FileCursor *cursor, bool holds) {
    if (!holds)
        throw_damaged(cursor);
}

static inline const char *cursor_take(FileCursor *cursor, uint64_t length) {
    cursor_require(cursor, length <= (uint64_t)(cursor->end - cursor->at));
    cursor->at += length;
    return cursor->at - length;
}

// Eight bytes, little-endian.
static inline int64_t cursor_take_word(FileCursor *cursor) {
    uint64_t word = 0;
    memcpy(&word, cursor_take(cursor, sizeof word), sizeof word);
    return (int64_t)le64toh(word);
}

// Appends the list of features, and the record. Throws if that would be too large to read.
void write_record_file(Text *file, const Field *fields, const void *record, bool omits_local);
// Both readers fill a zeroed record. Its enums are then valid and its texts terminated, but no more is known.
void read_record_file(FileCursor *cursor, const Field *fields, void *record);
void read_v6(FileCursor *cursor, ProgramRecord *program);
// Throws unless every index and number is in its range, and the parts agree with each other.
void require_consistent(const FileCursor *cursor, const Executable *executable);
// For a consistent executable of format 6.
void infer_input_rules(Context *context, Executable *executable);
// Whether a report can show the text: it is UTF-8 without control characters.
bool is_line(const char *text);
