#include "runtime/destination.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

static void remove_if_empty(void *folder) {
    rmdir(folder);
}

static void make_folders(Context *context, const char *folder) {
    for (const char *end = folder; *end;) {
        end = strchrnul(end + 1, '/');
        char *path = format_string(context, "%.*s", (int)(end - folder), folder);
        if (mkdir(path, 0777) == 0)
            defer(context, remove_if_empty, path);
        else if (errno != EEXIST)
            throw_error(context, "cannot make the folder %s: %m", path);
    }
}

void destination_claim(Context *context, const char *folder) {
    make_folders(context, folder);
    int descriptor = open_descriptor(folder, O_RDONLY | O_DIRECTORY);
    if (descriptor < 0)
        throw_error(context, "cannot save in %s: %m", folder);
    defer_close(context, descriptor);
    // Some network file systems cannot lock a folder, which is no reason to refuse them.
    if (flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        throw_error(context, "cannot save in %s: another run is saving there", folder);
    folder_remove_abandoned(context, folder);
    if (access(folder, W_OK | X_OK) != 0)
        throw_error(context, "cannot save in %s: %m", folder);
}

static bool is_home(Context *context, const Destination *destination) {
    return file_is_same(path_in(context, destination->folder, MODEL_SOURCE), destination->source);
}

// An optimizer's state alone is what a first save leaves if it is killed. Beside another model's source or
// config, a lone file of safetensors is read as its weights, whatever its name.
static const char *earlier_weights(Context *context, const Destination *destination) {
    const char *folder = destination->folder, *whole = path_in(context, folder, MODEL_WEIGHTS), *lone = NULL;
    if (path_exists(whole))
        return whole;
    Names names = folder_list(context, folder);
    int candidates = 0;
    bool has_structure = false;
    VEC_EACH (name, &names) {
        const char *path = path_in(context, folder, *name);
        ModelPart part = model_part(context, path);
        if (part == PART_WEIGHTS && !starts_with(*name, "optimizer-"))
            return path;
        has_structure |= part == PART_STRUCTURE;
        if (part == PART_NONE && ends_with(*name, ".safetensors") && candidates++ == 0)
            lone = path;
    }
    return has_structure && candidates == 1 && !is_home(context, destination) &&
                   !file_is_among(lone, &destination->spared)
               ? lone
               : NULL;
}

static bool is_dropped(Context *context, const Destination *destination, const char *name,
                       const char *weights) {
    const char *path = path_in(context, destination->folder, name);
    const NamedFile *companion = named_file(&destination->companions, name);
    if (companion)
        return !file_holds(context, path, companion->bytes);
    ModelPart part = model_part(context, path);
    // A config.json would be read in place of a new source.
    if (!weights)
        return part == PART_STRUCTURE && named_file(&destination->companions, MODEL_SOURCE);
    return part == PART_WEIGHTS || strcmp(path, weights) == 0 ||
           (part != PART_NONE && !is_home(context, destination));
}

Names destination_earlier(Context *context, const Destination *destination) {
    const char *folder = destination->folder, *weights = earlier_weights(context, destination);
    Names names = folder_list(context, folder), earlier = {0};
    VEC_EACH (name, &names) {
        const char *path = path_in(context, folder, *name);
        if ((strcmp(*name, MODEL_WEIGHTS) == 0 || named_file(&destination->companions, *name)) &&
            path_is_folder(path))
            throw_error(context, "cannot save in %s: %s is a folder", folder, path);
        if (!is_dropped(context, destination, *name, weights))
            continue;
        if (file_is_among(path, &destination->spared))
            throw_usage(context,
                        "saving in %s would overwrite %s, which this command reads; name another folder",
                        folder, path);
        VEC_PUSH(context, &earlier, *name);
    }
    if (earlier.count && !destination->overwrites)
        throw_usage(context, "saving in %s would overwrite %s; %s, or give --overwrite", folder,
                    weights ? weights : path_in(context, folder, earlier.items[0]), destination->advice);
    return earlier;
}

// A link, as in a download cache, leads to a file that others may share.
static void require_plain(Context *context, const char *folder, const char *name) {
    const char *path = path_in(context, folder, name);
    struct stat status;
    if (lstat(path, &status) == 0 && !S_ISREG(status.st_mode))
        throw_error(context, "cannot save in %s: %s is a link, or not a plain file", folder, path);
}

void destination_require_plain(Context *context, const Destination *destination) {
    require_plain(context, destination->folder, MODEL_WEIGHTS);
    VEC_EACH (companion, &destination->companions)
        require_plain(context, destination->folder, companion->name);
}

const char *destination_model_for(Context *context, const Destination *destination, const char *name) {
    const char *path = path_in(context, destination->folder, name);
    const char *weights = path_exists(path) ? NULL : earlier_weights(context, destination);
    return weights ? weights : path;
}

NewFiles destination_stage(Context *context, const Destination *destination, const char *folder) {
    NewFiles staged = {0};
    VEC_EACH (file, &destination->companions) {
        const char *path = path_in(context, folder, file->name);
        if (file_holds(context, path, file->bytes))
            continue;
        NewFile *written =
            new_file_open_like(context, path, destination_model_for(context, destination, file->name));
        new_file_write(written, file->bytes.data, file->bytes.length);
        new_file_sync(written);
        VEC_PUSH(context, &staged, written);
    }
    return staged;
}
