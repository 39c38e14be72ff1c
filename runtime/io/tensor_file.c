#include "runtime/io/tensors.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

void read_exactly(Context *context, int descriptor, const char *path, int64_t offset, int64_t length,
                  void *destination) {
    for (int64_t done = 0; done < length;) {
        ssize_t count = TEMP_FAILURE_RETRY(
            pread(descriptor, (char *)destination + done, (size_t)(length - done), offset + done));
        if (count < 0)
            throw_error(context, "cannot read %s: %m", path);
        if (count == 0)
            throw_error(context, "%s was truncated while it was being read", path);
        done += count;
    }
}

TensorFile tensor_file_open(Context *context, const char *path) {
    struct stat status;
    // Before opening it, since opening a pipe waits for a writer.
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode))
        throw_error(context,
                    "%s is a pipe or a device; tensors are read in slices, so save them to a file first",
                    path);
    TensorFile file = {.path = path, .descriptor = file_open(context, path)};
    if (fstat(file.descriptor, &status) != 0)
        throw_error(context, "cannot read %s: %m", path);
    file.length = status.st_size;
    if (file.length == 0)
        throw_error(context, "%s is empty (0 bytes); was its download or copy interrupted?", path);
    read_exactly(context, file.descriptor, path, 0, MIN(file.length, (int64_t)sizeof file.start - 1),
                 file.start);
    return file;
}

void tensor_file_require(Context *context, const TensorFile *file, uint64_t length, const char *part) {
    if ((uint64_t)file->length < length)
        throw_error(context,
                    "%s is truncated: it has %" PRId64 " bytes, but needs %" PRIu64
                    " to hold %s; download or copy it again",
                    file->path, file->length, length, part);
}

static bool start_contains(const TensorFile *file, const char *part) {
    return memmem(file->start, sizeof file->start, part, strlen(part)) != NULL;
}

typedef struct {
    const char *kind, *advice;
} Lookalike;

static Lookalike recognise(const TensorFile *file) {
    const char *start = file->start;
    const char *text = start + strspn(start, "\xEF\xBB\xBF \t\r\n");
    bool zip = starts_with(start, "PK\3\4") || starts_with(start, "PK\5\6");
    bool pickle = start[0] == '\x80' && start[1] >= 2 && start[1] <= 5 && start[2] != 0;
    if (starts_with(text, "version https://git-lfs"))
        return (Lookalike){"a Git LFS pointer", "fetch the real file with `git lfs pull` in its repository"};
    if (text[0] == '<' && (strcasestr(text, "html") || strcasestr(text, "<?xml")))
        return (Lookalike){"an HTML page",
                           "the download saved a web page, such as a login or error page, in its place"};
    if (starts_with(start, NPY_MAGIC))
        return (Lookalike){"a NumPy .npy array", "give it a name, as in --input NAME=FILE.npy"};
    if (zip && start_contains(file, ".pkl"))
        return (Lookalike){"a zip archive of pickled PyTorch weights", PICKLE_ADVICE};
    if (zip && start_contains(file, ".npy"))
        return (Lookalike){"a NumPy .npz (zip) archive",
                           "unzip it, and give each array as --input NAME=FILE.npy"};
    if (zip)
        return (Lookalike){"a zip archive", "unzip it first"};
    if (pickle)
        return (Lookalike){"pickled Python data", PICKLE_ADVICE};
    if (starts_with(start, "\x1F\x8B\x08"))
        return (Lookalike){"a gzip archive", "decompress it first"};
    if (starts_with(start, "GGUF"))
        return (Lookalike){"a GGUF model", "use the model's safetensors release"};
    return (Lookalike){0};
}

void tensor_file_refuse_lookalike(Context *context, const TensorFile *file, const char *expected) {
    Lookalike lookalike = recognise(file);
    if (lookalike.kind)
        throw_error(context, "%s is %s, not %s; %s", file->path, lookalike.kind, expected, lookalike.advice);
}
