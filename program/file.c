// The frame of a program: its magic number, its version and its checksum.
#include "program/format.h"

#include <xxhash.h>

static const char MAGIC[PROGRAM_MAGIC_BYTES] = "\x89shardc\n";

void throw_damaged(const FileCursor *cursor) {
    throw_error(cursor->context, "the compiled program %s is damaged; compile it again", cursor->path);
}

bool program_is_compiled(Bytes start) {
    return start.length >= sizeof MAGIC && memcmp(start.data, MAGIC, sizeof MAGIC) == 0;
}

// A file holds the strategy by the names of its options, so a further option changes nothing here.
static Executable as_stored(Context *context, const Executable *executable) {
    Executable stored = *executable;
    stored.strategy_options = strategy_list(context, &executable->strategy);
    return stored;
}

static void read_strategy(const FileCursor *cursor, Executable *executable) {
    VEC_EACH (option, &executable->strategy_options) {
        const char *value = option->value ? option->value : "";
        cursor_require(cursor, is_line(option->name) && is_line(value));
        if (!strategy_set(cursor->context, &executable->strategy, option->name, option->value))
            throw_error(cursor->context,
                        "%s needs features that this shardc lacks: --%.60s%s%.200s; upgrade shardc",
                        cursor->path, option->name, value[0] ? " " : "", value);
    }
}

Bytes program_encode(Context *context, const Executables *executables) {
    ProgramRecord program = {0};
    VEC_EACH (executable, executables)
        VEC_PUSH(context, &program.executables, as_stored(context, *executable));
    Text file = {.context = context};
    text_append(&file, MAGIC, sizeof MAGIC);
    text_append(&file, &(uint64_t){htole64(PROGRAM_VERSION)}, sizeof(uint64_t));
    write_record_file(&file, PROGRAM_FIELDS, &program, false);
    text_append(&file, &(uint64_t){htole64(XXH3_64bits(file.bytes, file.length))}, sizeof(uint64_t));
    return (Bytes){file.bytes, file.length};
}

uint64_t program_hash(Context *context, const Executable *executable) {
    Text text = {.context = context_scope(context)};
    Executable stored = as_stored(text.context, executable);
    write_record_file(&text, PROGRAM_FIELDS[0].fields, &stored, true);
    uint64_t hash = XXH3_64bits(text.bytes, text.length);
    context_destroy(text.context);
    return hash;
}

static bool are_of_one_model(const Executable *a, const Executable *b) {
    return a->target == b->target && a->recipe.precision == b->recipe.precision &&
           mesh_equal(a->mesh, b->mesh);
}

Executables program_decode(Context *context, const char *path, Bytes bytes) {
    const char *start = bytes.data;
    FileCursor cursor = {context, path, start, start + bytes.length};
    cursor_take(&cursor, sizeof MAGIC);
    int64_t version = cursor_take_word(&cursor);
    cursor_require(&cursor, version > 0 && version <= INT32_MAX);
    if (version > PROGRAM_VERSION)
        throw_error(context, "%s has format version %d, but this shardc reads up to %d; upgrade shardc", path,
                    (int)version, PROGRAM_VERSION);
    FileCursor checksum = cursor;
    cursor_take(&checksum, (uint64_t)(cursor.end - cursor.at) - sizeof(uint64_t));
    cursor.end = checksum.at;
    cursor_require(&cursor,
                   (uint64_t)cursor_take_word(&checksum) == XXH3_64bits(start, (size_t)(cursor.end - start)));
    ProgramRecord program = {0};
    if (version == PROGRAM_VERSION)
        read_record_file(&cursor, PROGRAM_FIELDS, &program);
    else if (version == 6)
        read_v6(&cursor, &program);
    else
        throw_error(context, "%s has format version %d, which no release of shardc reads; compile it again",
                    path, (int)version);
    cursor_require(&cursor, cursor.at == cursor.end && program.executables.count > 0);
    Executables executables = {0};
    VEC_EACH (executable, &program.executables) {
        read_strategy(&cursor, executable);
        require_consistent(&cursor, executable);
        cursor_require(&cursor, are_of_one_model(executable, program.executables.items));
        if (version == 6)
            infer_input_rules(context, executable);
        VEC_PUSH(context, &executables, executable);
    }
    return executables;
}
