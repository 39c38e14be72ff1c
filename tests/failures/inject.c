#include "tests/failures/inject.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <pthread.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <xxhash.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

// Larger blocks are mostly arrays and texts, whose sizes tell nothing of who asks.
enum { MOST_POINTS = 1 << 20, LARGEST_TELLING_BYTES = 128 };

static Fault planned;
static Point target, points[MOST_POINTS];
static int stretch;
static atomic_bool is_active, has_struck, is_lasting;
static atomic_int point_count, threads_made, live_threads;
static _Atomic int64_t live_blocks;

static _Thread_local int own_thread;
static _Thread_local int64_t own_calls;
static _Thread_local bool was_interrupted, is_parsing, parser_has_failed;

void inject_start(void) {
    stretch++;
    is_active = true;
}

void inject_stop(void) {
    is_active = false;
    is_lasting = false;
}

bool inject_has_struck(void) {
    return has_struck;
}

const Point *inject_points(int *count) {
    *count = MIN(point_count, MOST_POINTS);
    return points;
}

int64_t inject_live_blocks(void) {
    return live_blocks;
}

int inject_live_threads(void) {
    return live_threads;
}

// The depth of the stack stands for the chain of callers.
static void record(const char *function, int64_t call, size_t bytes) {
    uint64_t depth = pthread_self() - (uintptr_t)__builtin_frame_address(0);
    uint64_t place[] = {(uintptr_t)function, depth, MIN(bytes, LARGEST_TELLING_BYTES)};
    int index = point_count++;
    if (index < MOST_POINTS)
        points[index] = (Point){function, stretch, own_thread, call, XXH3_64bits(place, sizeof place)};
}

static bool fails(const char *function, int cause, size_t bytes) {
    if (!is_active || planned == FAULT_INTERRUPTED)
        return false;
    int64_t call = own_calls++;
    if (planned == FAULT_NONE) {
        record(function, call, bytes);
        return false;
    }
    if (!has_struck && own_thread == target.thread && call == target.call) {
        has_struck = true;
        is_lasting = planned == FAULT_LASTING;
    } else if (!is_lasting || function != target.function) {
        return false;
    }
    errno = cause;
    return true;
}

static bool is_interrupted(void) {
    if (!is_active || planned != FAULT_INTERRUPTED || !(was_interrupted = !was_interrupted))
        return false;
    has_struck = true;
    errno = EINTR;
    return true;
}

static size_t part_of(size_t length) {
    return is_active && planned == FAULT_INTERRUPTED ? MIN(length, 1 + length / 3) : length;
}

static void *counted(void *block) {
    live_blocks += block != NULL;
    return block;
}

// NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses): the linker chooses these names.
#define WRAP(Result, name, ...)                                    \
    Result __real_##name(__VA_ARGS__), __wrap_##name(__VA_ARGS__); \
    Result __wrap_##name(__VA_ARGS__)

typedef void *Block;

WRAP(Block, malloc, size_t bytes) {
    return fails("malloc", ENOMEM, bytes) ? NULL : counted(__real_malloc(bytes));
}

WRAP(Block, calloc, size_t count, size_t size) {
    return fails("calloc", ENOMEM, count * size) ? NULL : counted(__real_calloc(count, size));
}

WRAP(Block, realloc, void *block, size_t bytes) {
    void *moved = fails("realloc", ENOMEM, bytes) ? NULL : __real_realloc(block, bytes);
    return block ? moved : counted(moved);
}

WRAP(Block, strdup, const char *text) {
    return fails("strdup", ENOMEM, 0) ? NULL : counted(__real_strdup(text));
}

WRAP(int, posix_memalign, void **block, size_t alignment, size_t bytes) {
    int failure =
        fails("posix_memalign", ENOMEM, 0) ? ENOMEM : __real_posix_memalign(block, alignment, bytes);
    live_blocks += !failure;
    return failure;
}

WRAP(Block, realpath, const char *path, char *room) {
    if (fails("realpath", ENOMEM, 0))
        return NULL;
    return room ? __real_realpath(path, room) : counted(__real_realpath(path, NULL));
}

WRAP(void, free, void *block) {
    live_blocks -= block != NULL;
    __real_free(block);
}

WRAP(Block, XXH3_createState, void) {
    return fails("XXH3_createState", ENOMEM, 0) ? NULL : __real_XXH3_createState();
}

// Jansson 2.14's lexer drops a character if its buffer cannot grow, and tells nobody. Its next allocation is
// for that token, so memory stays exhausted to the end of the text.
static void *allocate_for_jansson(size_t bytes) {
    if (parser_has_failed || fails("Jansson's malloc", ENOMEM, bytes)) {
        parser_has_failed = is_parsing;
        errno = ENOMEM;
        return NULL;
    }
    return counted(__real_malloc(bytes));
}

WRAP(Block, json_loadb, const char *text, size_t length, size_t flags, json_error_t *error) {
    is_parsing = true;
    json_t *value = __real_json_loadb(text, length, flags, error);
    is_parsing = parser_has_failed = false;
    return value;
}

static void *allocate_for_patterns(size_t bytes, void *unused) {
    (void)unused;
    return fails("PCRE2's malloc", ENOMEM, bytes) ? NULL : counted(__real_malloc(bytes));
}

static void free_for_patterns(void *block, void *unused) {
    (void)unused;
    __wrap_free(block);
}

static pcre2_general_context *pattern_memory;
static pcre2_compile_context *pattern_settings;

WRAP(Block, pcre2_match_context_create_8, pcre2_general_context *memory) {
    return __real_pcre2_match_context_create_8(memory ? memory : pattern_memory);
}

WRAP(Block, pcre2_match_data_create_8, uint32_t pairs, pcre2_general_context *memory) {
    return __real_pcre2_match_data_create_8(pairs, memory ? memory : pattern_memory);
}

WRAP(Block, pcre2_compile_8, PCRE2_SPTR pattern, size_t length, uint32_t options, int *error, size_t *offset,
     pcre2_compile_context *settings) {
    return __real_pcre2_compile_8(pattern, length, options, error, offset,
                                  settings ? settings : pattern_settings);
}

WRAP(int, open, const char *path, int flags, ...) {
    va_list arguments;
    va_start(arguments, flags);
    mode_t mode = flags & O_CREAT ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    return is_interrupted() || fails("open", EMFILE, 0) ? -1 : __real_open(path, flags, mode);
}

WRAP(Block, fopen, const char *path, const char *mode) {
    return fails("fopen", EMFILE, 0) ? NULL : __real_fopen(path, mode);
}

WRAP(Block, opendir, const char *path) {
    return fails("opendir", EMFILE, 0) ? NULL : __real_opendir(path);
}

WRAP(Block, readdir, DIR *folder) {
    return fails("readdir", EIO, 0) ? NULL : __real_readdir(folder);
}

WRAP(ssize_t, read, int descriptor, void *bytes, size_t length) {
    return is_interrupted() || fails("read", EIO, 0) ? -1 : __real_read(descriptor, bytes, part_of(length));
}

WRAP(ssize_t, pread, int descriptor, void *bytes, size_t length, off_t offset) {
    return is_interrupted() || fails("pread", EIO, 0)
               ? -1
               : __real_pread(descriptor, bytes, part_of(length), offset);
}

WRAP(ssize_t, write, int descriptor, const void *bytes, size_t length) {
    return is_interrupted() || fails("write", ENOSPC, 0) ? -1
                                                         : __real_write(descriptor, bytes, part_of(length));
}

// No test outlives a power cut, so none waits for the disk.
WRAP(int, fsync, int descriptor) {
    (void)descriptor;
    return is_interrupted() || fails("fsync", ENOSPC, 0) ? -1 : 0;
}

WRAP(int, rename, const char *from, const char *to) {
    return fails("rename", ENOSPC, 0) ? -1 : __real_rename(from, to);
}

WRAP(int, mkdir, const char *path, mode_t mode) {
    return fails("mkdir", ENOSPC, 0) ? -1 : __real_mkdir(path, mode);
}

WRAP(Block, mkdtemp, char *pattern) {
    return fails("mkdtemp", ENOSPC, 0) ? NULL : __real_mkdtemp(pattern);
}

WRAP(int, memfd_create, const char *name, unsigned flags) {
    return fails("memfd_create", EMFILE, 0) ? -1 : __real_memfd_create(name, flags);
}

WRAP(int, posix_spawn_file_actions_addopen, posix_spawn_file_actions_t *actions, int descriptor,
     const char *path, int flags, mode_t mode) {
    return fails("posix_spawn_file_actions_addopen", ENOMEM, 0)
               ? ENOMEM
               : __real_posix_spawn_file_actions_addopen(actions, descriptor, path, flags, mode);
}

WRAP(int, posix_spawn, pid_t *child, const char *path, const posix_spawn_file_actions_t *actions,
     const posix_spawnattr_t *attributes, char *const *arguments, char *const *environment) {
    return fails("posix_spawn", EAGAIN, 0)
               ? EAGAIN
               : __real_posix_spawn(child, path, actions, attributes, arguments, environment);
}

WRAP(pid_t, waitpid, pid_t child, int *status, int options) {
    return is_interrupted() ? -1 : __real_waitpid(child, status, options);
}

typedef struct {
    void *(*run)(void *);
    void *argument;
    int number;
} Thread;

static void *run_numbered(void *block) {
    Thread thread = *(Thread *)block;
    __real_free(block);
    own_thread = thread.number;
    return thread.run(thread.argument);
}

// Only the first thread's threads are numbered, since the others make theirs in any order.
WRAP(int, pthread_create, pthread_t *handle, const pthread_attr_t *attributes, void *(*run)(void *),
     void *argument) {
    Thread *thread = fails("pthread_create", EAGAIN, 0) ? NULL : __real_malloc(sizeof *thread);
    if (!thread)
        return EAGAIN;
    *thread = (Thread){run, argument, own_thread ? -1 : ++threads_made};
    live_threads++;
    return __real_pthread_create(handle, attributes, run_numbered, thread);
}

WRAP(int, pthread_join, pthread_t handle, void **result) {
    live_threads--;
    return __real_pthread_join(handle, result);
}

void inject_plan(Fault fault, Point at) {
    if (!pattern_memory) {
        json_set_alloc_funcs(allocate_for_jansson, __wrap_free);
        pattern_memory = pcre2_general_context_create(allocate_for_patterns, free_for_patterns, NULL);
        pattern_settings = pcre2_compile_context_create(pattern_memory);
    }
    planned = fault;
    target = at;
    own_calls = stretch = 0;
    point_count = 0;
    threads_made = 0;
    has_struck = false;
}
// NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses)
