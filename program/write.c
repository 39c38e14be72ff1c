// Writes format 7, as the tables of fields.c describe it.
#include "program/format.h"

#include <sys/param.h>

typedef struct WrittenFeature WrittenFeature;
struct WrittenFeature {
    int number; // 0 until it is used
    bool is_required;
    WrittenFeature **inner; // of a record: by field, and then by name
};

typedef struct {
    Context *context;
    bool omits_local;
    Text features, values;
    Map text_numbers; // each to a size_t, which counts from 1
    int feature_count;
    uint64_t expanded; // the bytes of all lists and texts, as a reader counts them
} Writer;

static void write_unsigned(Text *text, uint64_t number) {
    // Most numbers take one byte, and a call for each would double the time of writing.
    if (number < 0x80 && text->length + 1 < text->capacity) {
        text->bytes[text->length++] = (char)number;
        return;
    }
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

// Writes the number of a field with one of its names. The first use adds it to the list of features.
static WrittenFeature *write_feature(Writer *writer, const WrittenFeature *parent, WrittenFeature **by_name,
                                     const Field *field, int name) {
    int names = field->names ? field->names->count : 1;
    if (!*by_name)
        *by_name = NEW_ARRAY(writer->context, WrittenFeature, names);
    WrittenFeature *feature = name >= 0 && name < names ? &(*by_name)[name] : NULL;
    if (!feature || !feature->number) {
        const char *spelling = feature && field->names ? field->names->name(name) : "";
        if (!feature || !spelling)
            throw_error(writer->context,
                        "a fault in shardc: a program's field '%s' has no name for the value %d", field->name,
                        name);
        feature->number = ++writer->feature_count;
        feature->is_required = parent->is_required && !field->is_advisory;
        write_unsigned(&writer->features, (uint64_t)parent->number);
        write_unsigned(&writer->features, field->form << FEATURE_FORM_SHIFT |
                                              (feature->is_required ? FEATURE_IS_REQUIRED : 0) |
                                              (field->is_list ? FEATURE_IS_LIST : 0));
        write_bytes(&writer->features, (Bytes){field->name, strlen(field->name)});
        write_bytes(&writer->features, (Bytes){spelling, strlen(spelling)});
    }
    write_unsigned(&writer->values, (uint64_t)feature->number);
    return feature;
}

// One that equals an earlier one is only its number.
static void write_text(Writer *writer, Bytes text) {
    writer->expanded += text.length;
    void **number = map_slot(&writer->text_numbers, text.length ? text.data : "", text.length);
    write_unsigned(&writer->values, *number ? *(size_t *)*number : writer->text_numbers.count);
    if (!*number) {
        *number = duplicate(writer->context, &writer->text_numbers.count, 1, sizeof(size_t));
        write_bytes(&writer->values, text);
    }
}

static Bytes bytes_at(const Field *field, const char *place) {
    if (field->form == FORM_BYTES)
        return *(const Bytes *)place;
    const char *text = *(const char *const *)place;
    return (Bytes){text, text ? strlen(text) : 0};
}

static bool is_written(const Writer *writer, const Field *field, const char *record, int item) {
    const char *place = field_place(field, record, item);
    if (field->is_unstored || (field->is_local && writer->omits_local))
        return false;
    if (field->applies)
        return field->applies(record);
    if (field->is_list)
        return *(const int *)(place + offsetof(AnyList, count)) > 0;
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

static void write_record(Writer *writer, const Field *fields, const char *record, WrittenFeature *own);

static void write_value(Writer *writer, const Field *field, const char *place, WrittenFeature *feature) {
    if (field->form == FORM_RECORD) {
        write_record(writer, field->fields, place, feature);
    } else if (field->form == FORM_NUMBER) {
        int64_t number = load_number(field, place);
        write_unsigned(&writer->values, number < 0 ? ~((uint64_t)number << 1) : (uint64_t)number << 1);
    } else {
        write_text(writer, bytes_at(field, place));
    }
}

static void write_field(Writer *writer, const WrittenFeature *parent, WrittenFeature **by_name,
                        const Field *field, const char *place, int item) {
    if (field->form == FORM_CHOICE) {
        write_feature(writer, parent, by_name, field, (int)load_number(field, place));
    } else if (field->form == FORM_FLAGS) {
        for (uint32_t bits = (uint32_t)load_number(field, place); bits; bits &= bits - 1)
            write_feature(writer, parent, by_name, field, __builtin_ctz(bits));
    } else if (field->is_list) {
        WrittenFeature *feature = write_feature(writer, parent, by_name, field, item);
        AnyList list;
        memcpy(&list, place, sizeof list);
        writer->expanded += (size_t)list.count * field->size;
        write_unsigned(&writer->values, (uint64_t)list.count);
        for (int i = 0; i < list.count; i++)
            write_value(writer, field, list.items + (size_t)i * field->size, feature);
    } else {
        write_value(writer, field, place, write_feature(writer, parent, by_name, field, item));
    }
}

static void write_record(Writer *writer, const Field *fields, const char *record, WrittenFeature *own) {
    for (int count = 0; !own->inner; count++)
        own->inner = fields[count].name ? NULL : NEW_ARRAY(writer->context, WrittenFeature *, count + 1);
    for (const Field *field = fields; field->name; field++)
        for (int i = 0; i < field_items(field); i++)
            if (is_written(writer, field, record, i))
                write_field(writer, own, &own->inner[field - fields], field, field_place(field, record, i),
                            i);
    write_unsigned(&writer->values, 0);
}

void write_record_file(Text *file, const Field *fields, const void *record, bool omits_local) {
    Context *work = context_scope(file->context);
    Writer writer = {work, omits_local, .features.context = work, .values.context = work,
                     .text_numbers.context = work};
    write_record(&writer, fields, record, &(WrittenFeature){.is_required = true});
    write_unsigned(file, (uint64_t)writer.feature_count);
    text_append(file, writer.features.bytes, writer.features.length);
    text_append(file, writer.values.bytes, writer.values.length);
    int64_t bytes = (int64_t)MAX(writer.expanded, file->length + sizeof(uint64_t));
    if (bytes > MAX_PROGRAM_BYTES && !omits_local)
        throw_error(work, "the program would have %s; the limit is %s", format_bytes(work, bytes),
                    format_bytes(work, MAX_PROGRAM_BYTES));
    context_destroy(work);
}
