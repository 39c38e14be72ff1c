#include "support/file.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <linux/limits.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

struct NewFile {
    Context *context;
    const char *path;      // as the user gave it
    const char *target;    // with links followed
    const char *folder;    // of the target
    const char *temporary; // NULL when there is nothing to remove
    int descriptor;
    bool is_synced;
};

static void close_descriptor(void *descriptor) {
    close((int)(intptr_t)descriptor);
}

void defer_close(Context *context, int descriptor) {
    defer(context, close_descriptor, (void *)(intptr_t)descriptor);
}

int open_descriptor(const char *path, int flags) {
    return TEMP_FAILURE_RETRY(open(path, flags | O_CLOEXEC, 0666));
}

int file_open(Context *context, const char *path) {
    int descriptor = open_descriptor(path, O_RDONLY);
    if (descriptor < 0)
        throw_error(context, "cannot open %s: %m", path);
    defer_close(context, descriptor);
    struct stat status;
    if (fstat(descriptor, &status) == 0 && S_ISDIR(status.st_mode))
        throw_error(context, "%s is a folder, not a file", path);
    return descriptor;
}

Bytes file_read_rest(Context *context, int descriptor, const char *path, size_t limit) {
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
    return (Bytes){text_string(&text), text.length};
}

Bytes file_read(Context *context, const char *path, size_t limit) {
    Context *reading = context_scope(context);
    Bytes bytes = file_read_rest(context, file_open(reading, path), path, limit);
    context_destroy(reading);
    return bytes;
}

bool file_holds(Context *context, const char *path, Bytes bytes) {
    struct stat status;
    if (!bytes.data || stat(path, &status) != 0 || !S_ISREG(status.st_mode) ||
        (size_t)status.st_size != bytes.length)
        return false;
    Context *reading = context_scope(context);
    Bytes held = file_read(reading, path, bytes.length);
    bool is_equal = held.length == bytes.length && memcmp(held.data, bytes.data, bytes.length) == 0;
    context_destroy(reading);
    return is_equal;
}

// The mode of what both lead to, or 0 if that is not one thing.
static mode_t shared_mode(const char *path, const char *other) {
    struct stat a, b;
    bool is_same =
        other && stat(path, &a) == 0 && stat(other, &b) == 0 && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
    return is_same ? a.st_mode : 0;
}

bool file_is_same(const char *path, const char *other) {
    return S_ISREG(shared_mode(path, other));
}

bool folder_is_same(const char *path, const char *other) {
    return S_ISDIR(shared_mode(path, other));
}

// A new file may have inherited a list from its folder that the model does not have.
static bool copy_list(int descriptor, const char *model, const char *name) {
    char list[XATTR_SIZE_MAX];
    ssize_t length = getxattr(model, name, list, sizeof list);
    if (length >= 0)
        return fsetxattr(descriptor, name, list, (size_t)length, 0) == 0;
    if (errno == ENOTSUP)
        return true;
    return errno == ENODATA && (fremovexattr(descriptor, name) == 0 || errno == ENODATA);
}

bool copy_access(int descriptor, const char *model) {
    struct stat old;
    if (stat(model, &old) != 0)
        return false;
    bool is_folder = S_ISDIR(old.st_mode), has_owner = fchown(descriptor, old.st_uid, (gid_t)-1) == 0,
         has_groups = fchown(descriptor, (uid_t)-1, old.st_gid) == 0 &&
                      copy_list(descriptor, model, "system.posix_acl_access") &&
                      (!is_folder || copy_list(descriptor, model, "system.posix_acl_default"));
    mode_t mode = old.st_mode & (is_folder ? ALLPERMS : ACCESSPERMS);
    // Another group gets no more than everyone had.
    if (!has_groups)
        mode &= (mode_t)~S_IRWXG | (mode & S_IRWXO) << 3;
    return fchmod(descriptor, mode) == 0 && has_owner && has_groups;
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

// False if it was taken for abandoned before it was locked.
static bool create_temporary(NewFile *file, mode_t mode) {
    uint64_t unique = 0;
    if (getrandom(&unique, sizeof unique, 0) < 0)
        throw_unwritable(file);
    const char *temporary =
        format_string(file->context, "%s/.shardc-%016" PRIx64 ".tmp", file->folder, unique);
    file->descriptor = TEMP_FAILURE_RETRY(open(temporary, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode));
    if (file->descriptor < 0)
        throw_unwritable(file);
    file->temporary = temporary;
    // The lock ends with the process, which tells file_remove_abandoned that nobody is writing.
    TEMP_FAILURE_RETRY(flock(file->descriptor, LOCK_EX));
    return access(temporary, F_OK) == 0 || errno != ENOENT;
}

static void open_temporary(NewFile *file, mode_t mode) {
    Context *context = file->context;
    const char *resolved = path_resolved(context, file->path);
    if (!resolved && errno != ENOENT)
        throw_unwritable(file);
    file->target = resolved ? resolved : file->path;
    file->folder = path_folder(context, file->target);
    while (!create_temporary(file, mode)) {
        close(file->descriptor);
        file->descriptor = -1;
    }
}

void file_remove_abandoned(const char *path) {
    if (fnmatch(".shardc-????????????????.tmp", basename(path), 0) != 0)
        return;
    int descriptor = open_descriptor(path, O_RDWR | O_NOFOLLOW);
    if (descriptor < 0)
        return;
    if (flock(descriptor, LOCK_EX | LOCK_NB) == 0)
        unlink(path);
    close(descriptor);
}

static NewFile *start_file(Context *context, const char *path) {
    NewFile *file = NEW(context, NewFile);
    *file = (NewFile){.context = context, .path = format_string(context, "%s", path), .descriptor = -1};
    defer(context, discard, file);
    return file;
}

int file_open_scratch(Context *context, const char *folder) {
    NewFile *file = start_file(context, folder);
    file->folder = folder;
    create_temporary(file, S_IRUSR | S_IWUSR);
    unlink(file->temporary);
    file->temporary = NULL;
    return file->descriptor;
}

NewFile *new_file_open(Context *context, const char *path) {
    return new_file_open_like(context, path, path);
}

NewFile *new_file_open_like(Context *context, const char *path, const char *model) {
    NewFile *file = start_file(context, path);
    bool has_model = access(model, F_OK) == 0;
    struct stat old;
    bool exists = stat(path, &old) == 0;
    // Such as a name that is too long, which would otherwise show only at the rename.
    if (!exists && errno != ENOENT)
        throw_unwritable(file);
    if (exists ? !S_ISREG(old.st_mode) : !path[0] || ends_with(path, "/"))
        file->descriptor = open_descriptor(path, O_WRONLY);
    else
        open_temporary(file, has_model ? S_IRUSR | S_IWUSR : DEFFILEMODE);
    if (file->descriptor < 0)
        throw_unwritable(file);
    if (has_model && file->temporary)
        copy_access(file->descriptor, model);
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
    file->is_synced = false;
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

void new_file_sync(NewFile *file) {
    if (file->temporary && !file->is_synced && TEMP_FAILURE_RETRY(fsync(file->descriptor)) != 0)
        throw_unwritable(file);
    file->is_synced = true;
}

void folder_sync(const char *path) {
    int folder = open_descriptor(path, O_RDONLY | O_DIRECTORY);
    if (folder >= 0) {
        TEMP_FAILURE_RETRY(fsync(folder));
        close(folder);
    }
}

void new_file_commit(NewFile *file) {
    if (!file->temporary)
        return;
    new_file_sync(file);
    if (rename(file->temporary, file->target) != 0)
        throw_unwritable(file);
    file->temporary = NULL;
    folder_sync(file->folder);
}

void file_require_writable(Context *context, const char *path) {
    struct stat old;
    if (stat(path, &old) == 0 && !S_ISREG(old.st_mode) && !S_ISDIR(old.st_mode))
        return;
    Context *trying = context_scope(context);
    new_file_write(new_file_open(trying, path), "", 1);
    context_destroy(trying);
}

void file_write(Context *context, const char *path, Bytes bytes) {
    Context *writing = context_scope(context);
    NewFile *file = new_file_open(writing, path);
    new_file_write(file, bytes.data, bytes.length);
    new_file_commit(file);
    context_destroy(writing);
}
