#include "runtime/compile/compile.h"

#include "runtime/comm/team.h"
#include "support/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { BEATS_IN_SILENCE = 10, MOST_CLAIMS = 100 };
static const double POLL_SECONDS = 0.05;

// Claims on a file are numbered. One that is given up on stays, and the next takes over, since several
// waiters that each removed it could also remove its successor.
typedef struct {
    const char *path;
    Patience patience;
    char host[HOST_NAME_MAX + 1];
    int number;
    int descriptor; // -1 unless it is held
    BackgroundThread toucher;
} FileClaim;

typedef struct {
    char text[PATH_MAX];
} ClaimPath;

static ClaimPath path_of(const FileClaim *claim, int number) {
    ClaimPath path;
    snprintf(path.text, sizeof path.text, "%s" CLAIM_SUFFIX "%d", claim->path, number);
    return path;
}

// While a child such as the C compiler is stopped, the holder gets nowhere.
static bool a_child_is_stopped(void) {
    siginfo_t child = {0};
    return waitid(P_ALL, 0, &child, WSTOPPED | WNOHANG | WNOWAIT) == 0 && child.si_pid;
}

static void *keep_touching(void *argument) {
    FileClaim *claim = argument;
    while (background_sleep(&claim->toucher, claim->patience.silent / BEATS_IN_SILENCE))
        if (!a_child_is_stopped())
            futimens(claim->descriptor, NULL);
    return NULL;
}

static void let_go(void *resource) {
    FileClaim *claim = resource;
    if (claim->descriptor < 0)
        return;
    background_stop(&claim->toucher);
    for (int number = 0; number <= claim->number; number++)
        unlink(path_of(claim, number).text);
    close(claim->descriptor);
}

// Where there are locks, one shows a death on this host at once. The host's name in the file says that it is
// locked.
static void hold(FileClaim *claim) {
    if (flock(claim->descriptor, LOCK_EX | LOCK_NB) == 0)
        write_fully(claim->descriptor, claim->host, sizeof claim->host);
    background_start(&claim->toucher, keep_touching, claim);
}

typedef enum { HOLDER_THERE, HOLDER_LOST, HOLDER_GONE } HolderState;

// It opens the file each time, since only that makes NFS ask the server.
static HolderState look_at_holder(const FileClaim *claim, struct timespec *touched) {
    int descriptor = open_descriptor(path_of(claim, claim->number).text, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
    if (descriptor < 0)
        return errno == ENOENT || errno == ESTALE ? HOLDER_GONE : HOLDER_LOST;
    char host[sizeof claim->host];
    bool has_died = read(descriptor, host, sizeof host) == sizeof host &&
                    memcmp(host, claim->host, sizeof host) == 0 && flock(descriptor, LOCK_SH | LOCK_NB) == 0;
    struct stat status = {0};
    bool is_gone = fstat(descriptor, &status) != 0 || status.st_nlink == 0;
    close(descriptor);
    *touched = status.st_mtim;
    if (is_gone)
        return HOLDER_GONE;
    return has_died || access(path_of(claim, claim->number + 1).text, F_OK) == 0 ? HOLDER_LOST : HOLDER_THERE;
}

static HolderState watch_holder(const FileClaim *claim) {
    double start = monotonic_seconds(), heard_at = start;
    for (struct timespec last = {0}, touched;; last = touched) {
        double now = monotonic_seconds();
        HolderState holder = look_at_holder(claim, &touched);
        if (holder != HOLDER_THERE)
            return holder;
        if (touched.tv_sec != last.tv_sec || touched.tv_nsec != last.tv_nsec)
            heard_at = now;
        if (now - heard_at > claim->patience.silent || now - start > claim->patience.most)
            return HOLDER_LOST;
        sleep_seconds(POLL_SECONDS);
    }
}

// NFS remembers that a name was missing, until its folder is opened.
static void refresh_folder(Context *context, const char *path) {
    int folder = open_descriptor(path_folder(context, path), O_RDONLY | O_DIRECTORY);
    if (folder >= 0)
        close(folder);
}

void claim_or_wait(Context *context, const char *path, Patience patience) {
    FileClaim *claim = NEW(context, FileClaim);
    *claim = (FileClaim){.path = path, .patience = patience, .descriptor = -1};
    gethostname(claim->host, sizeof claim->host - 1);
    defer(context, let_go, claim);
    for (; claim->number < MOST_CLAIMS; claim->number++) {
        claim->descriptor = open_descriptor(path_of(claim, claim->number).text, O_RDWR | O_CREAT | O_EXCL);
        if (claim->descriptor >= 0)
            hold(claim);
        // If a holder has ended without the file, the others would fail too, and need not do so in turn.
        if (claim->descriptor >= 0 || errno != EEXIST || watch_holder(claim) == HOLDER_GONE)
            break;
    }
    refresh_folder(context, path);
}
