#include "support/file.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

enum { MOST_LINKS = 10000, MOST_LINKS_TO_ADD = 100, OPEN_FOLDERS = 16 };

struct NewFolder {
    Context *context;
    const char *path, *target; // as given; with links followed
    const char *staging;       // within the target
    const char *twin;          // beside it: the new folder before the exchange, and the old one after
    Names dropped;
    int links_left;
};

static int remove_entry(const char *path, const struct stat *status UNUSED, int kind UNUSED,
                        struct FTW *place UNUSED) {
    remove(path);
    return 0;
}

static void remove_tree(void *path) {
    nftw(path, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

static _Noreturn void throw_unwritable(const NewFolder *folder) {
    throw_error(folder->context, "cannot write in %s: %m", folder->path);
}

// Both hidden folders have names that follow from the target's, so the next writer removes what a killed one
// left.
NewFolder *new_folder_open(Context *context, const char *path) {
    NewFolder *folder = NEW(context, NewFolder);
    const char *target = path_resolved(context, path);
    *folder = (NewFolder){context, .path = path};
    if (!target)
        throw_unwritable(folder);
    const char *name = strrchr(target, '/');
    char *staging = format_string(context, "%s/.shardc-new.tmp", target),
         *twin = format_string(context, "%.*s/.shardc-%016llx.dir", (int)(name - target), target,
                               (unsigned long long)XXH3_64bits(name, strlen(name)));
    *folder = (NewFolder){context, path, target, staging, .twin = twin};
    remove_tree(staging);
    remove_tree(twin);
    if (mkdir(staging, S_IRWXU) != 0)
        throw_unwritable(folder);
    defer(context, remove_tree, staging);
    defer(context, remove_tree, twin);
    return folder;
}

const char *new_folder_staging(const NewFolder *folder) {
    return folder->staging;
}

static bool take_access(const char *path, const char *model) {
    int descriptor = open_descriptor(path, O_RDONLY | O_DIRECTORY);
    if (descriptor < 0)
        return false;
    bool is_done = copy_access(descriptor, model) && TEMP_FAILURE_RETRY(fsync(descriptor)) == 0;
    close(descriptor);
    return is_done;
}

// Gives `copy` whatever it lacks of `original`, but for the `dropped` names.
static bool link_tree(NewFolder *folder, const char *original, const char *copy, const Names *dropped) {
    Context *context = folder->context;
    struct stat top, status;
    if (stat(original, &top) != 0 || access(original, R_OK | W_OK | X_OK) != 0)
        return false;
    Names names = folder_list_all(context, original);
    VEC_EACH (name, &names) {
        const char *from = path_in(context, original, *name), *to = path_in(context, copy, *name);
        if (names_contain(dropped, *name) || strcmp(from, folder->staging) == 0 || lstat(to, &status) == 0)
            continue;
        if (--folder->links_left < 0 || lstat(from, &status) != 0 || status.st_dev != top.st_dev)
            return false;
        if (S_ISDIR(status.st_mode) ? mkdir(to, S_IRWXU) != 0 || !link_tree(folder, from, to, &(Names){0})
                                    : link(from, to) != 0)
            return false;
    }
    return take_access(copy, original);
}

// The shell that started this process would be left in a folder that is gone.
static bool holds_working_folder(const NewFolder *folder) {
    char working[PATH_MAX];
    return getcwd(working, sizeof working) &&
           starts_with(path_in(folder->context, working, ""), path_in(folder->context, folder->target, ""));
}

static bool exchange(NewFolder *folder) {
    if (holds_working_folder(folder) ||
        !link_tree(folder, folder->target, folder->staging, &folder->dropped) ||
        rename(folder->staging, folder->twin) != 0)
        return false;
    if (renameat2(AT_FDCWD, folder->twin, AT_FDCWD, folder->target, RENAME_EXCHANGE) != 0) {
        if (rename(folder->twin, folder->staging) != 0)
            throw_unwritable(folder);
        return false;
    }
    // Others may have added a file since the links were made. The new folder stays, whatever fails here.
    folder->links_left = MOST_LINKS;
    TRY (folder->context) {
        folder_sync(path_folder(folder->context, folder->target));
        link_tree(folder, folder->twin, folder->target, &folder->dropped);
    }
    remove_tree((void *)folder->twin);
    return true;
}

typedef struct {
    const char *from, *to;
} FileRename;

typedef VEC(FileRename) FileRenames;

static void plan_moves(Context *context, FileRenames *moves, const char *from, const char *to,
                       const Names *names, const char *last, bool wants_last) {
    VEC_EACH (name, names)
        if ((strcmp(*name, last) == 0) == wants_last)
            VEC_PUSH(context, moves,
                     (FileRename){path_in(context, from, *name), path_in(context, to, *name)});
}

// The old files wait in a hidden folder, so a failure puts them back, and a kill at least leaves them there.
static void move_one_by_one(const NewFolder *folder, const Names *added, const char *last) {
    Context *context = folder->context;
    char *aside = format_string(context, "%s/.shardc-old.tmp", folder->target);
    FileRenames moves = {0};
    plan_moves(context, &moves, folder->target, aside, &folder->dropped, last, true);
    plan_moves(context, &moves, folder->target, aside, &folder->dropped, last, false);
    plan_moves(context, &moves, folder->staging, folder->target, added, last, false);
    plan_moves(context, &moves, folder->staging, folder->target, added, last, true);
    if (mkdir(aside, S_IRWXU) != 0 && errno != EEXIST)
        throw_unwritable(folder);
    for (int done = 0; done < moves.count; done++) {
        if (rename(moves.items[done].from, moves.items[done].to) == 0)
            continue;
        int cause = errno;
        while (done-- > 0)
            rename(moves.items[done].to, moves.items[done].from);
        rmdir(aside);
        errno = cause;
        throw_unwritable(folder);
    }
    folder_sync(folder->target);
    remove_tree(aside);
}

void new_folder_commit(NewFolder *folder, const Names *dropped, const char *last) {
    Context *context = folder->context;
    Names added = folder_list(context, folder->staging), present = folder_list_all(context, folder->target),
          old = {0};
    VEC_EACH (name, &present)
        if (names_contain(dropped, *name) || names_contain(&added, *name))
            VEC_PUSH(context, &old, *name);
    folder->dropped = old;
    // With nothing to replace, a folder that has much else in it is not worth disturbing.
    folder->links_left = old.count ? MOST_LINKS : MOST_LINKS_TO_ADD;
    if (!exchange(folder))
        move_one_by_one(folder, &added, last);
}
