// Reads format 7, as the tables of fields.c describe it.
#include "program/format.h"

enum { MOST_FEATURES = 1 << 16, MOST_DEPTH = 16 }; // the latter of records within records

typedef struct {
    const Field *field; // NULL if this shardc lacks it
    int parent, depth;
    Form form;
    bool is_list;
    size_t offset;  // in its record
    int name;       // an index into the field's names
    char *defaults; // for a record: one without any field
    const char *field_name, *value_name;
} Feature;

typedef struct {
    FileCursor cursor;
    VEC(Feature) features; // the first stands for the whole file
    VEC(Bytes) texts;
    // A few bytes can stand for a long text or a large record, so the limit holds for what they expand to.
    uint64_t expanded;
} Reader;

static inline uint64_t read_unsigned(FileCursor *cursor) {
    uint64_t number = 0;
    for (int shift = 0; shift < 64; shift += 7) {
        uint64_t byte = (unsigned char)*cursor_take(cursor, 1);
        number |= (byte & 0x7F) << shift;
        if (byte < 0x80)
            return number;
    }
    throw_damaged(cursor);
}

static inline int read_below(FileCursor *cursor, int64_t end) {
    uint64_t number = read_unsigned(cursor);
    cursor_require(cursor, number < (uint64_t)end);
    return (int)number;
}

static Bytes read_bytes(FileCursor *cursor) {
    size_t length = (size_t)read_below(cursor, INT_MAX);
    const char *data = cursor_take(cursor, length + 1);
    cursor_require(cursor, data[length] == '\0');
    return (Bytes){data, length};
}

static void expand(Reader *reader, uint64_t bytes) {
    reader->expanded += bytes;
    cursor_require(&reader->cursor, reader->expanded <= MAX_PROGRAM_BYTES);
}

// False if the field is too narrow for the number.
static inline bool store_number(const Field *field, char *place, int64_t number) {
    if (field->size == sizeof(int32_t))
        return (*(int32_t *)place = (int32_t)number) == number;
    if (field->size == sizeof(bool))
        return (*(bool *)place = number) == number;
    memcpy(place, &number, sizeof number);
    return true;
}

// The record is zeroed.
static void set_defaults(const Field *fields, char *record) {
    for (const Field *field = fields; field->name; field++) {
        for (int i = 0; i < field_items(field) && !field->is_list && !field->applies; i++) {
            char *place = field_place(field, record, i);
            if (field->form == FORM_RECORD)
                set_defaults(field->fields, place);
            else if (field->form == FORM_TEXT && !field->is_nullable)
                *(const char **)place = "";
            else if (field->absent)
                store_number(field, place, field->absent);
        }
    }
}

static void find_field(Feature *feature, const Field *fields) {
    for (const Field *field = fields; field && field->name; field++) {
        if (field->is_unstored || strcmp(field->name, feature->field_name) != 0)
            continue;
        for (int i = 0; i < (field->names ? field->names->count : 1); i++) {
            const char *known = field->names ? field->names->name(i) : "";
            if (known && strcmp(known, feature->value_name) == 0) {
                feature->field = field;
                feature->name = i;
                feature->offset = field->offset + (field_items(field) > 1 ? (size_t)i * field->size : 0);
                return;
            }
        }
    }
}

// Such as "executables.steps.kind:matmul".
static void add_feature_name(Text *text, const Reader *reader, const Feature *feature) {
    if (feature->parent) {
        add_feature_name(text, reader, &reader->features.items[feature->parent]);
        text_add(text, ".");
    }
    text_printf(text, "%.60s%s%.60s", feature->field_name, feature->value_name[0] ? ":" : "",
                feature->value_name);
}

static void read_features(Reader *reader) {
    FileCursor *cursor = &reader->cursor;
    Context *context = cursor->context;
    Text lacking = {.context = context};
    for (int count = read_below(cursor, MOST_FEATURES); count > 0; count--) {
        Feature feature = {.parent = read_below(cursor, reader->features.count)};
        const Feature *parent = &reader->features.items[feature.parent];
        int bits = read_below(cursor, FORMS << FEATURE_FORM_SHIFT);
        feature.form = bits >> FEATURE_FORM_SHIFT;
        feature.is_list = bits & FEATURE_IS_LIST;
        feature.depth = parent->depth + 1;
        feature.field_name = read_bytes(cursor).data;
        feature.value_name = read_bytes(cursor).data;
        cursor_require(cursor, feature.depth <= MOST_DEPTH && is_line(feature.field_name) &&
                                   is_line(feature.value_name));
        find_field(&feature, parent->field ? parent->field->fields : NULL);
        const Field *field = feature.field;
        cursor_require(cursor, !field || (field->form == feature.form && field->is_list == feature.is_list));
        if (field && field->form == FORM_RECORD)
            set_defaults(field->fields, feature.defaults = allocate(context, 1, field->size));
        if (!field && parent->field && bits & FEATURE_IS_REQUIRED && lacking.length < MESSAGE_BYTES / 2) {
            text_add(&lacking, lacking.length ? ", " : "");
            add_feature_name(&lacking, reader, &feature);
        }
        VEC_PUSH(context, &reader->features, feature);
    }
    if (lacking.length)
        throw_error(context, "%s needs features that this shardc lacks: %s; upgrade shardc", cursor->path,
                    lacking.bytes);
}

static Bytes read_text(Reader *reader) {
    int number = read_below(&reader->cursor, reader->texts.count + 2);
    cursor_require(&reader->cursor, number > 0);
    if (number > reader->texts.count)
        VEC_PUSH(reader->cursor.context, &reader->texts, read_bytes(&reader->cursor));
    expand(reader, reader->texts.items[number - 1].length);
    return reader->texts.items[number - 1];
}

static void read_record(Reader *reader, const Feature *feature, char *record);

// `place` is NULL for a value that is skipped.
static inline void read_value(Reader *reader, const Feature *feature, char *place) {
    const Field *field = feature->field;
    if (feature->form == FORM_NUMBER) {
        uint64_t folded = read_unsigned(&reader->cursor);
        cursor_require(&reader->cursor,
                       !place || store_number(field, place, (int64_t)(folded >> 1 ^ -(folded & 1))));
    } else if (feature->form == FORM_RECORD) {
        read_record(reader, feature, place ? memcpy(place, feature->defaults, field->size) : NULL);
    } else if (feature->form == FORM_TEXT || feature->form == FORM_BYTES) {
        Bytes text = read_text(reader);
        if (place && feature->form == FORM_TEXT)
            *(const char **)place = text.data;
        else if (place)
            *(Bytes *)place = text;
    } else if (place) {
        store_number(field, place,
                     feature->form == FORM_CHOICE ? feature->name
                                                  : load_number(field, place) | INT64_C(1) << feature->name);
    }
}

static void read_list(Reader *reader, const Feature *feature, char *place) {
    AnyList list = {.count = read_below(&reader->cursor, reader->cursor.end - reader->cursor.at)};
    size_t size = place ? feature->field->size : 1;
    expand(reader, (uint64_t)list.count * size);
    if (place) {
        list.items = allocate(reader->cursor.context, (size_t)(list.capacity = list.count), size);
        memcpy(place, &list, sizeof list);
    }
    for (int i = 0; i < list.count; i++)
        read_value(reader, feature, place ? list.items + (size_t)i * size : NULL);
}

// `record` is NULL for one that is skipped.
static void read_record(Reader *reader, const Feature *own, char *record) {
    const Feature *features = reader->features.items;
    const Field *alternative = NULL;
    for (int number; (number = read_below(&reader->cursor, reader->features.count));) {
        const Feature *feature = &features[number];
        const Field *field = feature->field;
        cursor_require(&reader->cursor, features + feature->parent == own);
        if (field && field->applies) {
            cursor_require(&reader->cursor, !alternative);
            alternative = field;
        }
        char *place = field ? record + feature->offset : NULL;
        if (feature->is_list)
            read_list(reader, feature, place);
        else
            read_value(reader, feature, place);
    }
    cursor_require(&reader->cursor, !alternative || alternative->applies(record));
}

void read_record_file(FileCursor *cursor, const Field *fields, void *record) {
    Reader reader = {.cursor = *cursor};
    const Field whole = {.fields = fields};
    VEC_PUSH(cursor->context, &reader.features, (Feature){.field = &whole});
    read_features(&reader);
    set_defaults(fields, record);
    read_record(&reader, reader.features.items, record);
    *cursor = reader.cursor;
}
