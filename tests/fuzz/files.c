// Turns an input into files.
#include "tests/fuzz/fuzz.h"

#include "support/file.h"

#include <fcntl.h>
#include <sys/param.h>
#include <unistd.h>

#define MARK "\n==> "
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789.-"

enum { MOST_FILES = 8, MOST_NAME_BYTES = 64, MOST_FILLED_BYTES = 1 << 20 };

static void remove_file(void *path) {
    unlink(path);
}

const char *fuzz_write(Context *context, const FuzzInput *input, const char *name, Bytes bytes) {
    const char *path = path_in(context, input->folder, name);
    defer(context, remove_file, (void *)path);
    int descriptor = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    fuzz_require(descriptor >= 0 && write_fully(descriptor, bytes.data, bytes.length) &&
                     close(descriptor) == 0,
                 "a scratch file can be written");
    return path;
}

// -1 if the header does not tell.
static int64_t data_length(Bytes header) {
    json_t *entries = json_loadb(header.data, header.length, 0, NULL), *entry = NULL;
    const char *name = NULL;
    int64_t length = entries ? 0 : -1;
    json_object_foreach(entries, name, entry) {
        int64_t end = json_integer_value(json_array_get(json_object_get(entry, "data_offsets"), 1));
        length = MAX(length, end);
    }
    json_decref(entries);
    return length <= MOST_FILLED_BYTES ? length : -1;
}

// A mutation would rarely keep the header's length, its offsets and the file's length in step.
static Bytes framed(Context *context, Bytes text) {
    const char *start = text.data, *end = start + text.length, *newline = memchr(start, '\n', text.length);
    Bytes header = {start, (size_t)((newline ? newline : end) - start)};
    Bytes filler = newline && newline + 1 < end ? (Bytes){newline + 1, (size_t)(end - newline - 1)} : header;
    Text file = {.context = context};
    text_append(&file, &(uint64_t){header.length}, sizeof(uint64_t));
    text_append(&file, header.data, header.length);
    for (int64_t left = data_length(header); left > 0; left -= (int64_t)filler.length)
        text_append(&file, filler.data, MIN(filler.length, (size_t)left));
    return (Bytes){file.bytes, file.length};
}

Names fuzz_unpack(Context *context, const FuzzInput *input) {
    Text text = {.context = context};
    text_add(&text, "\n");
    text_append(&text, input->body.data, input->body.length);
    const char *start = text_string(&text), *end = start + text.length;
    Names paths = {0};
    for (const char *mark = memmem(start, text.length, MARK, strlen(MARK));
         mark && paths.count < MOST_FILES;) {
        const char *name = mark + strlen(MARK), *name_end = name + strspn(name, NAME_CHARACTERS);
        if (*name_end != '\n' || name == name_end || *name == '.' || name_end - name > MOST_NAME_BYTES)
            break;
        const char *content = name_end + 1;
        mark = memmem(content, (size_t)(end - content), MARK, strlen(MARK));
        Bytes bytes = {content, (size_t)((mark ? mark : end) - content)};
        name = format_string(context, "%.*s", (int)(name_end - name), name);
        bool needs_frame = ends_with(name, ".safetensors") && bytes.length > 0 && *content == '{';
        VEC_PUSH(context, &paths,
                 fuzz_write(context, input, name, needs_frame ? framed(context, bytes) : bytes));
    }
    if (paths.count == 0)
        throw_error(context, "the input lists no file");
    return paths;
}
