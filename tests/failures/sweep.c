#include "tests/failures/sweep.h"

#include "support/containers.h"
#include "support/file.h"
#include "support/text.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>
#include <xxhash.h>

#define CACHE "cache/shardc"

enum { LONGEST_FILE = 1 << 24 };

typedef VEC(Point) Points;

// Of the run in progress. A clean run has no `after` to be held to.
static NamedFiles before, after;
static const char *occasion = "a plain run";
static Point struck;
static Context *work;

static Names all_names(const char *folder) {
    Names names = {0};
    DIR *listing = opendir(folder);
    for (const struct dirent *entry; listing && (entry = readdir(listing));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            VEC_PUSH(work, &names, format_string(work, "%s", entry->d_name));
    if (listing)
        closedir(listing);
    return names;
}

static NamedFiles read_out(Context *owner) {
    NamedFiles files = {0};
    Names names = all_names("out");
    VEC_EACH (name, &names) {
        const char *path = path_in(owner, "out", *name);
        VEC_PUSH(owner, &files, (NamedFile){path, file_read(owner, path, LONGEST_FILE)});
    }
    return files;
}

static void empty_folder(const char *folder) {
    Names names = all_names(folder);
    VEC_EACH (name, &names)
        ck_assert_int_eq(unlink(path_in(work, folder, *name)), 0);
}

static bool is_among(const NamedFile *file, const NamedFiles *files) {
    VEC_EACH (other, files)
        if (strcmp(file->name, other->name) == 0 && file->bytes.length == other->bytes.length &&
            memcmp(file->bytes.data, other->bytes.data, file->bytes.length) == 0)
            return true;
    return false;
}

static bool are_among(const NamedFiles *files, const NamedFiles *others) {
    VEC_EACH (file, files)
        if (!is_among(file, others))
            return false;
    return true;
}

static void check_no_leftovers(void) {
    ck_assert_msg(all_names("temporary").count == 0, "%s leaves a temporary file", occasion);
    Names entries = all_names(CACHE);
    VEC_EACH (name, &entries)
        ck_assert_msg(**name != '.', "%s leaves %s in the cache", occasion, *name);
}

// A checkpoint's files are renamed one at a time, so only there can a failure leave old ones beside new ones.
static void check_files_after_error(void) {
    NamedFiles now = read_out(work);
    VEC_EACH (file, &now)
        ck_assert_msg(is_among(file, &before) || is_among(file, &after), "%s leaves %s", occasion,
                      file->name);
    ck_assert_msg(are_among(&before, &now) || are_among(&after, &now) ||
                      (strcmp(struck.function, "rename") == 0 && now.count >= before.count),
                  "%s leaves neither the old files nor the new ones", occasion);
}

// What the user is told must be the cause, and not a fault of the input.
static bool names_the_cause(const char *message) {
    static const int causes[] = {ENOMEM, EMFILE, EIO, ENOSPC, EAGAIN};
    for (int i = 0; i < COUNT_OF(causes); i++)
        if (strstr(message, strerror(causes[i])))
            return true;
    return strstr(message, "out of memory");
}

bool has_failed(shardc_error *error) {
    inject_stop();
    if (!error)
        return false;
    const char *message = shardc_error_message(error);
    ck_assert_msg(struck.function && inject_has_struck() && shardc_error_status(error) == SHARDC_FAILED &&
                      names_the_cause(message),
                  "%s gives '%.2000s'", occasion, message);
    shardc_error_free(error);
    check_files_after_error();
    check_no_leftovers();
    return true;
}

void must_recover(shardc_error *error) {
    ck_assert_msg(!error, "after %s, the same call gives '%.2000s'", occasion, shardc_error_message(error));
}

bool is_refused(shardc_error *error, const char *reason) {
    inject_stop();
    ck_assert_msg(error, "%s lets pass what must be refused", occasion);
    if (!strstr(shardc_error_message(error), reason))
        return !has_failed(error);
    shardc_error_free(error);
    return true;
}

static void free_handles(const Trial *trial) {
    shardc_generator_free(trial->generator);
    shardc_trainer_free(trial->trainer);
    shardc_session_free(trial->session);
    shardc_tensors_free(trial->outputs);
    shardc_tensors_free(trial->inputs);
    shardc_tensors_free(trial->weights);
    shardc_model_free(trial->model);
    shardc_options_free(trial->options);
}

// Gives a hash of the results, or 0 if the scenario gave up.
static uint64_t run_once(Scenario *scenario) {
    int64_t blocks = inject_live_blocks();
    Context *own = work = context_child(test_context);
    int descriptors = all_names("/proc/self/fd").count;
    Trial trial = {.results.context = work};
    bool is_done = scenario(&trial);
    free_handles(&trial);
    uint64_t hash = is_done ? XXH3_64bits(text_string(&trial.results), trial.results.length) : 0;
    ck_assert_msg(all_names("/proc/self/fd").count == descriptors, "%s leaks a descriptor", occasion);
    ck_assert_msg(inject_live_threads() == 0, "%s leaks a thread", occasion);
    ck_assert_msg(waitpid(-1, NULL, WNOHANG) < 0, "%s leaves a process", occasion);
    check_no_leftovers();
    context_destroy(own);
    work = test_context;
    ck_assert_msg(inject_live_blocks() == blocks, "%s leaks memory", occasion);
    return hash;
}

void sweep_prepare(void) {
    work = test_context;
    ck_assert_int_eq(chdir(scratch_path(".")), 0);
    ck_assert(mkdir("out", 0700) == 0 && mkdir("temporary", 0700) == 0);
    setenv("TMPDIR", scratch_path("temporary"), 1);
    setenv("XDG_CACHE_HOME", scratch_path("cache"), 1);
    inject_plan(FAULT_NONE, struck);
}

void run_plainly(Scenario *scenario) {
    ck_assert(run_once(scenario));
}

static void restore(bool cold) {
    Context *own = work = context_child(test_context);
    empty_folder("out");
    VEC_EACH (file, &before)
        file_write(work, file->name, file->bytes);
    if (cold)
        empty_folder(CACHE);
    context_destroy(own);
    work = test_context;
}

static void try_fault(Scenario *scenario, bool cold, Fault fault, Point at, uint64_t clean) {
    static char text[256];
    snprintf(text, sizeof text, "%s %s in call %d of the API (call %lld on thread %d)",
             fault == FAULT_LASTING ? "a lasting failure of" : "a failure of", at.function, at.stretch,
             (long long)at.call, at.thread);
    occasion = fault == FAULT_INTERRUPTED ? "a run with interrupted and short calls" : text;
    restore(cold);
    struck = at;
    inject_plan(fault, at);
    uint64_t hash = run_once(scenario);
    ck_assert_msg(inject_has_struck(), "%s did not happen", occasion);
    if (!hash)
        return;
    ck_assert_msg(hash == clean, "%s gives other results", occasion);
    Context *own = work = context_child(test_context);
    NamedFiles now = read_out(work);
    ck_assert_msg(are_among(&after, &now), "%s gives other files", occasion);
    context_destroy(own);
    work = test_context;
}

static uint64_t mixed(uint64_t a, uint64_t b) {
    return XXH3_64bits_withSeed(&a, sizeof a, b);
}

static int compare_places(const void *a, const void *b) {
    uint64_t first = ((const Point *)a)->place, second = ((const Point *)b)->place;
    return (first > second) - (first < second);
}

// All calls, in an order that reaches every function in every stretch, and then every place, before it
// repeats one. Nearly all calls are alike, and a plain shuffle would give little else.
static Points ordered_points(void) {
    enum { RANDOM_BITS = 40, REPEATS_SHIFT = 52, MOST_COUNTED = (1 << 12) - 1 };
    int count = 0;
    const Point *recorded = inject_points(&count);
    Points points = {duplicate(test_context, recorded, (size_t)count, sizeof(Point)), count, count};
    Map seen = {.context = test_context};
    for (int pass = 0; pass < 2; pass++) {
        VEC_EACH (point, &points) {
            uint64_t kind[] = {pass ? (uintptr_t)point->function : point->place, (uint64_t)point->stretch};
            void **slot = map_slot(&seen, kind, sizeof kind);
            uintptr_t earlier = MIN((uintptr_t)*slot, MOST_COUNTED);
            *slot = (void *)(earlier + 1);
            uint64_t random = mixed((uint64_t)point->call, (uint64_t)point->thread) >> (64 - RANDOM_BITS);
            point->place = pass ? point->place | earlier << RANDOM_BITS : earlier << REPEATS_SHIFT | random;
        }
        qsort(points.items, (size_t)count, sizeof(Point), compare_places);
    }
    return points;
}

void sweep(Scenario *scenario, int samples, bool cold) {
    int64_t wanted = samples;
    const char *chosen = getenv("SHARDC_TEST_FAILURES");
    ck_assert(!chosen || parse_integer(chosen, &wanted));
    before = read_out(test_context);
    if (!cold)
        run_plainly(scenario);
    restore(cold);
    inject_plan(FAULT_NONE, struck);
    uint64_t clean = run_once(scenario);
    after = read_out(test_context);
    Points points = ordered_points();
    ck_assert(clean && points.count > samples);
    try_fault(scenario, cold, FAULT_INTERRUPTED, (Point){0}, clean);
    for (int i = 0; i < MIN(wanted, points.count); i++) {
        try_fault(scenario, cold, FAULT_ONCE, points.items[i], clean);
        if (i % 4 == 3)
            try_fault(scenario, cold, FAULT_LASTING, points.items[i], clean);
    }
}
