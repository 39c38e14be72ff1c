// NumPy's .npy: a magic string, a version, a header that is a Python dict, then the elements.
#include "runtime/io/tensors.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

enum { VERSION_OFFSET = 6, LENGTH_OFFSET = 8, HEADER_LIMIT = 1 << 20 };

typedef struct {
    Context *context;
    const char *path;
    const char *at;
} NpyParser;

static _Noreturn void throw_expected(const NpyParser *parser, const char *expected) {
    throw_error(parser->context, "%s has a damaged .npy header: expected %s at \"%.*s\"", parser->path,
                expected, (int)strnlen(parser->at, 20), parser->at);
}

static bool take(NpyParser *parser, const char *token) {
    parser->at += strspn(parser->at, " \t\r\n");
    bool found = starts_with(parser->at, token);
    if (found)
        parser->at += strlen(token);
    return found;
}

static void expect(NpyParser *parser, const char *token) {
    if (!take(parser, token))
        throw_expected(parser, token);
}

// After an item of a dict or tuple, which may end with a comma.
static bool list_ends(NpyParser *parser, const char *closer) {
    if (take(parser, ","))
        return take(parser, closer);
    expect(parser, closer);
    return true;
}

static const char *parse_string(NpyParser *parser) {
    const char *end = take(parser, "'") || take(parser, "\"") ? strchr(parser->at, parser->at[-1]) : NULL;
    if (!end)
        throw_expected(parser, "a quoted text");
    const char *text = format_string(parser->context, "%.*s", (int)(end - parser->at), parser->at);
    parser->at = end + 1;
    return text;
}

static void parse_type(NpyParser *parser, Storage *storage) {
    if (take(parser, "[") || take(parser, "("))
        throw_error(parser->context, "%s holds a structured array; save each field as its own array",
                    parser->path);
    const char *descr = parse_string(parser), *code = descr + strspn(descr, "<>|=");
    if (code[0] == 'O')
        throw_error(parser->context,
                    "%s holds an object array, which is a pickle; save an array of numbers with equal rows",
                    parser->path);
    storage->type = element_with_numpy_code(code);
    storage->big_endian = descr[0] == '>';
    if (storage->type == ELEMENT_OTHER)
        throw_error(
            parser->context,
            "%s has the NumPy type '%.40s', which shardc cannot read; it reads bool, integers, float16, "
            "float32 and float64",
            parser->path, descr);
}

static void parse_shape(NpyParser *parser, Storage *storage) {
    int64_t *sizes = NEW_ARRAY(parser->context, int64_t, MAX_AXES);
    storage->sizes = sizes;
    expect(parser, "(");
    for (bool ended = take(parser, ")"); !ended; ended = list_ends(parser, ")")) {
        if (storage->rank == MAX_AXES)
            throw_error(parser->context, "%s has more axes than the limit of %d", parser->path, MAX_AXES);
        char *end = NULL;
        errno = 0;
        sizes[storage->rank++] = strtoll(parser->at, &end, 10);
        if (!isdigit((unsigned char)*parser->at) || errno != 0)
            throw_expected(parser, "a size");
        parser->at = end;
        take(parser, "L"); // as Python 2 wrote long integers
    }
}

static void parse_order(NpyParser *parser, Storage *storage) {
    storage->column_major = take(parser, "True");
    if (!storage->column_major && !take(parser, "False"))
        throw_expected(parser, "True or False");
}

static const struct {
    const char *key;
    void (*parse)(NpyParser *, Storage *);
} fields[] = {{"descr", parse_type}, {"fortran_order", parse_order}, {"shape", parse_shape}};

static Storage parse_header(NpyParser *parser) {
    Storage storage = {0};
    bool seen[COUNT_OF(fields)] = {false};
    expect(parser, "{");
    for (bool ended = take(parser, "}"); !ended; ended = list_ends(parser, "}")) {
        const char *key = parse_string(parser);
        int field = 0;
        while (field < COUNT_OF(fields) && strcmp(fields[field].key, key) != 0)
            field++;
        if (field == COUNT_OF(fields) || seen[field])
            throw_error(parser->context,
                        "%s has a damaged .npy header: the key '%.40s' is unknown or repeated", parser->path,
                        key);
        seen[field] = true;
        expect(parser, ":");
        fields[field].parse(parser, &storage);
    }
    for (int field = 0; field < COUNT_OF(fields); field++)
        if (!seen[field])
            throw_error(parser->context, "%s has a damaged .npy header: it lacks '%s'", parser->path,
                        fields[field].key);
    storage.column_major &= storage.rank > 1;
    return storage;
}

static const char *read_header(Context *context, const TensorFile *file, int64_t *data_start) {
    if (memcmp(file->start, NPY_MAGIC, VERSION_OFFSET) != 0) {
        tensor_file_refuse_lookalike(context, file, "a .npy file");
        throw_error(context, "%s is not a .npy file%s", file->path,
                    file->start[sizeof(uint64_t)] == '{' ? "; it looks like safetensors, which --inputs takes"
                                                         : "");
    }
    tensor_file_require(context, file, LENGTH_OFFSET, "its header");
    int version = (unsigned char)file->start[VERSION_OFFSET];
    if (version < 1 || version > 3)
        throw_error(context, "%s has .npy version %d; shardc reads versions 1 to 3", file->path, version);
    uint32_t length = 0;
    int length_bytes = version == 1 ? 2 : 4;
    memcpy(&length, file->start + LENGTH_OFFSET, (size_t)length_bytes);
    if (length > HEADER_LIMIT)
        throw_error(context, "%s has a .npy header longer than the limit of %d bytes", file->path,
                    HEADER_LIMIT);
    *data_start = LENGTH_OFFSET + length_bytes + length;
    tensor_file_require(context, file, (uint64_t)*data_start, "its header");
    char *header = allocate(context, length + 1, 1);
    read_exactly(context, file->descriptor, file->path, LENGTH_OFFSET + length_bytes, length, header);
    return header;
}

void tensor_set_add_npy(TensorSet *set, const char *name, const char *path) {
    Context *context = set->context;
    TensorFile file = tensor_file_open(context, path);
    int64_t data_start = 0;
    Storage storage = parse_header(&(NpyParser){context, path, read_header(context, &file, &data_start)});
    storage.descriptor = file.descriptor;
    storage.offset = data_start;
    storage.bytes = storage_bytes(storage.type, storage.sizes, storage.rank);
    if (storage.bytes < 0)
        throw_error(context, "%s has a shape whose size overflows 64 bits", path);
    tensor_file_require(context, &file, (uint64_t)data_start + (uint64_t)storage.bytes, "its array");
    // NumPy lets several arrays be saved to one open file, and loads the first.
    if (file.length - data_start > storage.bytes)
        notify(context, "ignoring %" PRId64 " bytes after the array in %s",
               file.length - data_start - storage.bytes, path);
    tensor_set_insert(set, name, tensor_set_add_origin(set, path), &storage);
}
