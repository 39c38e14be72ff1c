#include "support/file.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

struct NewFile {
    Context *context;
    const char *path;      // as the user gave it
    const char *target;    // with links followed
    const char *folder;    // of the target
    const char *temporary; // NULL when there is nothing to remove
    int descriptor;
};

static void close_descriptor(void *descriptor) {
    close((int)(intptr_t)descriptor);
}

void defer_close(Context *context, int descriptor) {
    defer(context, close_descriptor, (void *)(intptr_t)descriptor);
}

int file_open(Context *context, const char *path) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        throw_error(context, "cannot open %s: %m", path);
    defer_close(context, descriptor);
    struct stat status;
    if (fstat(descriptor, &status) == 0 && S_ISDIR(status.st_mode))
        throw_error(context, "%s is a folder, not a file", path);
    return descriptor;
}

Bytes file_read(Context *context, const char *path, size_t limit) {
    Context *reading = context_child(context);
    int descriptor = file_open(reading, path);
    Text text = {.context = context};
    char chunk[1 << 16];
    for (ssize_t count; (count = TEMP_FAILURE_RETRY(read(descriptor, chunk, sizeof chunk))) != 0;) {
        if (count < 0)
            throw_error(context, "cannot read %s: %m", path);
        if (text.length + (size_t)count > limit)
            throw_error(context, "%s is longer than the limit of %s", path,
                        format_bytes(context, (int64_t)limit));
        text_append(&text, chunk, (size_t)count);
    }
    context_destroy(reading);
    return (Bytes){text_string(&text), text.length};
}

bool file_is_same(const char *path, const char *other) {
    struct stat a, b;
    return other && stat(path, &a) == 0 && stat(other, &b) == 0 && S_ISREG(a.st_mode) &&
           a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

static _Noreturn void throw_unwritable(const NewFile *file) {
    throw_error(file->context, "cannot write %s: %m", file->path);
}

static void discard(void *resource) {
    NewFile *file = resource;
    if (file->descriptor >= 0)
        close(file->descriptor);
    if (file->temporary)
        unlink(file->temporary);
}

static void open_temporary(NewFile *file) {
    Context *context = file->context;
    char *resolved = realpath(file->path, NULL);
    defer(context, free, resolved);
    file->target = resolved ? resolved : file->path;
    file->folder = dirname(format_string(context, "%s", file->target));
    uint64_t unique = 0;
    if (getrandom(&unique, sizeof unique, 0) < 0)
        throw_unwritable(file);
    const char *temporary = format_string(context, "%s/.shardc-%016" PRIx64 ".tmp", file->folder, unique);
    file->descriptor = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (file->descriptor < 0)
        return;
    file->temporary = temporary;
    // The lock ends with the process, which tells file_remove_abandoned that nobody is writing.
    flock(file->descriptor, LOCK_EX | LOCK_NB);
}

void file_remove_abandoned(const char *path) {
    const char *slash = strrchr(path, '/');
    if (fnmatch(".shardc-????????????????.tmp", slash ? slash + 1 : path, 0) != 0)
        return;
    int descriptor = open(path, O_RDWR | O_NOFOLLOW | O_CLOEXEC);
    if (descriptor < 0)
        return;
    if (flock(descriptor, LOCK_EX | LOCK_NB) == 0)
        unlink(path);
    close(descriptor);
}

NewFile *new_file_open(Context *context, const char *path) {
    NewFile *file = NEW(context, NewFile);
    *file = (NewFile){.context = context, .path = format_string(context, "%s", path), .descriptor = -1};
    defer(context, discard, file);
    struct stat old;
    bool exists = stat(path, &old) == 0;
    // Such as a name that is too long, which would otherwise show only at the rename.
    if (!exists && errno != ENOENT)
        throw_unwritable(file);
    if (exists ? !S_ISREG(old.st_mode) : !path[0] || ends_with(path, "/"))
        file->descriptor = open(path, O_WRONLY | O_CLOEXEC);
    else
        open_temporary(file);
    if (file->descriptor < 0 ||
        (exists && file->temporary && fchmod(file->descriptor, old.st_mode & 0777) != 0))
        throw_unwritable(file);
    return file;
}

bool write_fully(int descriptor, const void *bytes, size_t length) {
    for (size_t done = 0; done < length;) {
        ssize_t count = TEMP_FAILURE_RETRY(write(descriptor, (const char *)bytes + done, length - done));
        if (count < 0)
            return false;
        done += (size_t)count;
    }
    return true;
}

void new_file_write(NewFile *file, const void *bytes, size_t length) {
    if (!write_fully(file->descriptor, bytes, length))
        throw_unwritable(file);
}

void new_file_rewind(NewFile *file) {
    if (lseek(file->descriptor, 0, SEEK_SET) != 0)
        throw_unwritable(file);
}

void new_file_rename(NewFile *file, const char *path) {
    file->path = file->target = format_string(file->context, "%s", path);
}

void new_file_commit(NewFile *file) {
    if (!file->temporary)
        return;
    if (fsync(file->descriptor) != 0 || rename(file->temporary, file->target) != 0)
        throw_unwritable(file);
    file->temporary = NULL;
    // The file is whole either way; this only makes its name survive a power cut.
    int folder = open(file->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder >= 0) {
        fsync(folder);
        close(folder);
    }
}

void file_require_writable(Context *context, const char *path) {
    struct stat old;
    if (stat(path, &old) == 0 && !S_ISREG(old.st_mode) && !S_ISDIR(old.st_mode))
        return;
    Context *trying = context_child(context);
    new_file_write(new_file_open(trying, path), "", 1);
    context_destroy(trying);
}

void file_write(Context *context, const char *path, Bytes bytes) {
    Context *writing = context_child(context);
    NewFile *file = new_file_open(writing, path);
    new_file_write(file, bytes.data, bytes.length);
    new_file_commit(file);
    context_destroy(writing);
}
