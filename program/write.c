// Writes format 7, as the tables of fields.c describe it.
#include "program/format.h"

#include "support/map.h"

#include <sys/param.h>

typedef struct {
    Context *context;
    bool omits_local;
    Text features, values;
    uint64_t expanded;                 // the bytes of all lists and texts, as a reader counts them
    Map feature_numbers, text_numbers; // each to an int, which counts from 1
} Writer;

// A field within the records of the feature `parent`, and an index into its names if it has any.
typedef struct {
    const Field *field;
    int parent, name;
} FeatureKey;

static void write_unsigned(Text *text, uint64_t number) {
    unsigned char bytes[10];
    size_t length = 0;
    for (; number >= 0x80; number >>= 7)
        bytes[length++] = (unsigned char)(number | 0x80);
    bytes[length++] = (unsigned char)number;
    text_append(text, bytes, length);
}

static void write_bytes(Text *text, Bytes bytes) {
    write_unsigned(text, bytes.length);
    text_append(text, bytes.data, bytes.length);
    text_append(text, "", 1);
}

// Writes the number that a key has in the map, and returns it. A key that is new gets the next one.
static int write_number_of(Writer *writer, Map *map, Bytes key, bool *is_new) {
    void **number = map_slot(map, key.length ? key.data : "", key.length);
    *is_new = !*number;
    if (*is_new)
        *number = duplicate(writer->context, &(int){(int)map->count}, 1, sizeof(int));
    write_unsigned(&writer->values, (uint64_t) * (int *)*number);
    return *(int *)*number;
}

// Writes the feature's number, and returns it. Its first use adds it to the list of features.
static int write_feature(Writer *writer, FeatureKey key, bool is_required) {
    const Field *field = key.field;
    bool is_new = false;
    int number = write_number_of(writer, &writer->feature_numbers, (Bytes){&key, sizeof key}, &is_new);
    if (!is_new)
        return number;
    const char *name = !field->names                                     ? ""
                       : key.name >= 0 && key.name < field->names->count ? field->names->name(key.name)
                                                                         : NULL;
    if (!name)
        throw_error(writer->context, "internal error: a program's field '%s' has no name for the value %d",
                    field->name, key.name);
    write_unsigned(&writer->features, (uint64_t)key.parent);
    write_unsigned(&writer->features, field->form << FEATURE_FORM_SHIFT |
                                          (is_required ? FEATURE_IS_REQUIRED : 0) |
                                          (field->is_list ? FEATURE_IS_LIST : 0));
    write_bytes(&writer->features, (Bytes){field->name, strlen(field->name)});
    write_bytes(&writer->features, (Bytes){name, strlen(name)});
    return number;
}

static AnyList load_list(const char *place) {
    AnyList list;
    memcpy(&list, place, sizeof list);
    return list;
}

static Bytes bytes_at(const Field *field, const char *place) {
    if (field->form == FORM_BYTES)
        return *(const Bytes *)place;
    const char *text = *(const char *const *)place;
    return (Bytes){text, text ? strlen(text) : 0};
}

static bool is_written(const Writer *writer, const Field *field, const char *record, int item) {
    const char *place = record + field->offset + (size_t)item * field->size;
    if (field->is_unstored || (field->is_local && writer->omits_local))
        return false;
    if (field->applies)
        return field->applies(record);
    if (field->is_list)
        return load_list(place).count > 0;
    if (field->form == FORM_TEXT || field->form == FORM_BYTES)
        return field->is_nullable ? bytes_at(field, place).data != NULL : bytes_at(field, place).length > 0;
    if (field->form != FORM_RECORD)
        return load_number(field, place) != field->absent;
    for (const Field *inner = field->fields; inner->name; inner++)
        for (int i = 0; i < field_items(inner); i++)
            if (is_written(writer, inner, place, i))
                return true;
    return false;
}

static void write_record(Writer *writer, const Field *fields, const char *record, int feature,
                         bool is_required);

static void write_value(Writer *writer, const Field *field, const char *place, int feature,
                        bool is_required) {
    bool is_new = false;
    writer->expanded += field->is_list ? field->size : 0;
    if (field->form == FORM_RECORD) {
        write_record(writer, field->fields, place, feature, is_required);
    } else if (field->form == FORM_NUMBER) {
        int64_t number = load_number(field, place);
        write_unsigned(&writer->values, number < 0 ? ~((uint64_t)number << 1) : (uint64_t)number << 1);
    } else {
        Bytes bytes = bytes_at(field, place);
        writer->expanded += bytes.length;
        write_number_of(writer, &writer->text_numbers, bytes, &is_new);
        if (is_new)
            write_bytes(&writer->values, bytes);
    }
}

static void write_field(Writer *writer, FeatureKey key, const char *place, bool is_required) {
    const Field *field = key.field;
    if (field->form == FORM_CHOICE) {
        key.name = (int)load_number(field, place);
        write_feature(writer, key, is_required);
    } else if (field->form == FORM_FLAGS) {
        for (uint32_t bits = (uint32_t)load_number(field, place); bits; bits >>= 1, key.name++)
            if (bits & 1)
                write_feature(writer, key, is_required);
    } else if (field->is_list) {
        int feature = write_feature(writer, key, is_required);
        AnyList list = load_list(place);
        write_unsigned(&writer->values, (uint64_t)list.count);
        for (int i = 0; i < list.count; i++)
            write_value(writer, field, list.items + (size_t)i * field->size, feature, is_required);
    } else {
        write_value(writer, field, place, write_feature(writer, key, is_required), is_required);
    }
}

static void write_record(Writer *writer, const Field *fields, const char *record, int feature,
                         bool is_required) {
    for (const Field *field = fields; field->name; field++)
        for (int i = 0; i < field_items(field); i++)
            if (is_written(writer, field, record, i))
                write_field(writer, (FeatureKey){field, feature, i},
                            record + field->offset + (size_t)i * field->size,
                            is_required && !field->is_advisory);
    write_unsigned(&writer->values, 0);
}

void write_record_file(Text *file, const Field *fields, const void *record, bool omits_local) {
    Context *work = context_scope(file->context);
    Writer writer = {work, omits_local,       {.context = work}, {.context = work},
                     0,    {.context = work}, {.context = work}};
    write_record(&writer, fields, record, 0, true);
    write_unsigned(file, writer.feature_numbers.count);
    text_append(file, writer.features.bytes, writer.features.length);
    text_append(file, writer.values.bytes, writer.values.length);
    int64_t bytes = (int64_t)MAX(writer.expanded, file->length + sizeof(uint64_t));
    if (bytes > MAX_PROGRAM_BYTES && !omits_local)
        throw_error(work, "the program would have %s; the limit is %s", format_bytes(work, bytes),
                    format_bytes(work, MAX_PROGRAM_BYTES));
    context_destroy(work);
}
