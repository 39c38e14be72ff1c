// The frame of a program, and the few forms that its fields take.
#include "program/coder.h"

#include "support/utf8.h"

#include <endian.h>
#include <limits.h>
#include <xxhash.h>

static const char MAGIC[PROGRAM_MAGIC_BYTES] = "\x89shardc\n";

void coder_require(const Coder *coder, bool holds) {
    if (!holds && !coder->output)
        throw_error(coder->context, "the compiled program %s is damaged; compile it again", coder->path);
}

static const void *take(Coder *coder, size_t length) {
    coder_require(coder, length <= (size_t)(coder->end - coder->at));
    coder->at += length;
    return coder->at - length;
}

int64_t code_integer(Coder *coder, int64_t value, int64_t least, int64_t most) {
    uint64_t stored = htole64((uint64_t)value);
    if (coder->output)
        text_append(coder->output, &stored, sizeof stored);
    else
        memcpy(&stored, take(coder, sizeof stored), sizeof stored);
    value = (int64_t)le64toh(stored);
    coder_require(coder, least <= value && value <= most);
    return value;
}

static void code_bytes(Coder *coder, Bytes *bytes) {
    CODE(bytes->length, 0, MAX_PROGRAM_BYTES);
    if (coder->output)
        text_append(coder->output, bytes->data, bytes->length);
    else
        bytes->data = take(coder, bytes->length);
}

static bool bytes_equal(Bytes a, Bytes b) {
    return a.length == b.length && (a.length == 0 || memcmp(a.data, b.data, a.length) == 0);
}

void code_shared_bytes(Coder *coder, Bytes *bytes) {
    int index = 0, count = coder->shared.count;
    while (index < count && !(coder->output && bytes_equal(coder->shared.items[index], *bytes)))
        index++;
    if (coder->version >= 2)
        CODE(index, 0, count);
    if (index < count) {
        *bytes = coder->shared.items[index];
    } else {
        code_bytes(coder, bytes);
        VEC_PUSH(coder->context, &coder->shared, *bytes);
    }
}

static void code_terminated(Coder *coder, const char **text, void (*code)(Coder *, Bytes *)) {
    Bytes bytes = {*text ? *text : "", *text ? strlen(*text) + 1 : 1};
    code(coder, &bytes);
    coder_require(coder, memchr(bytes.data, '\0', bytes.length) != NULL);
    if (!coder->output)
        *text = bytes.data;
}

void code_text(Coder *coder, const char **text) {
    code_terminated(coder, text, code_bytes);
}

void code_name(Coder *coder, const char **name) {
    code_text(coder, name);
    for (const char *at = *name; !coder->output && *at;) {
        uint32_t code = 0;
        int length = utf8_decode(at, &code);
        coder_require(coder, length > 0 && code >= ' ');
        at += length;
    }
}

void code_shared_text(Coder *coder, const char **text) {
    code_terminated(coder, text, code_shared_bytes);
}

void code_number(Coder *coder, double *number) {
    int64_t bits = 0;
    memcpy(&bits, number, sizeof bits);
    CODE_ANY(bits);
    memcpy(number, &bits, sizeof bits);
}

bool program_is_compiled(Bytes start) {
    return start.length >= sizeof MAGIC && memcmp(start.data, MAGIC, sizeof MAGIC) == 0;
}

Bytes program_encode(Context *context, const Executables *executables) {
    Text output = {.context = context};
    Coder coder = {context, PROGRAM_VERSION, .output = &output};
    text_append(&output, MAGIC, sizeof MAGIC);
    code_integer(&coder, PROGRAM_VERSION, 0, 0);
    code_integer(&coder, executables->count, 0, 0);
    VEC_EACH (executable, executables)
        code_executable(&coder, *executable);
    code_integer(&coder, (int64_t)XXH3_64bits(output.bytes, output.length), 0, 0);
    if (output.length > MAX_PROGRAM_BYTES)
        throw_error(context, "the program would have %s; the limit is %s",
                    format_bytes(context, (int64_t)output.length), format_bytes(context, MAX_PROGRAM_BYTES));
    return (Bytes){output.bytes, output.length};
}

static bool are_of_one_model(const Executable *a, const Executable *b) {
    return a->target == b->target && a->recipe.precision == b->recipe.precision &&
           mesh_equal(a->mesh, b->mesh);
}

Executables program_decode(Context *context, const char *path, Bytes bytes) {
    const char *start = bytes.data, *end = start + bytes.length;
    Coder coder = {context, .path = path, start, end};
    take(&coder, sizeof MAGIC);
    coder.version = (int)code_integer(&coder, 0, 1, INT_MAX);
    if (coder.version > PROGRAM_VERSION)
        throw_error(context, "%s has format version %d, but this shardc reads up to %d; upgrade shardc", path,
                    coder.version, PROGRAM_VERSION);
    coder.end -= sizeof(uint64_t);
    coder_require(&coder, coder.at <= coder.end);
    int64_t hash = (int64_t)XXH3_64bits(start, (size_t)(coder.end - start));
    code_integer(&(Coder){context, .path = path, coder.end, end}, 0, hash, hash);
    Executables executables = {0};
    for (int64_t count = coder.version < 2 ? 1 : code_integer(&coder, 0, 1, INT_MAX); count > 0; count--) {
        Executable *executable = NEW(context, Executable);
        code_executable(&coder, executable);
        VEC_PUSH(context, &executables, executable);
        coder_require(&coder, are_of_one_model(executable, executables.items[0]));
    }
    coder_require(&coder, coder.at == coder.end);
    return executables;
}
