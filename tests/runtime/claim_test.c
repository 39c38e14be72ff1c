// Processes that need the same file. Each adds a byte to it if it finds none, so its size counts the makers.
#include "runtime/compile/compile.h"
#include "support/file.h"
#include "support/threads.h"
#include "tests/harness.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { WAITERS = 4 };
static const double NEVER = 1e4;

static bool has_locks = true;
// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names.
int __real_flock(int descriptor, int operation), __wrap_flock(int descriptor, int operation);

int __wrap_flock(int descriptor, int operation) {
    errno = ENOLCK;
    return has_locks ? __real_flock(descriptor, operation) : -1;
}
// NOLINTEND(bugprone-reserved-identifier)

// The child ends with the test.
static pid_t start_child(void) {
    pid_t child = fork();
    if (child == 0)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    return child;
}

static pid_t start_maker(Patience patience, void (*work)(void)) {
    const char *path = scratch_path("made");
    pid_t child = start_child();
    if (child != 0)
        return child;
    Context *claiming = context_child(test_context);
    claim_or_wait(claiming, path, patience);
    if (!path_exists(path)) {
        work();
        write_fully(open_descriptor(path, O_WRONLY | O_CREAT | O_APPEND), "x", 1);
    }
    context_destroy(claiming);
    _exit(0);
}

static void work_briefly(void) {
    sleep_seconds(0.2);
}

static void hang(void) {
    close(open_descriptor(scratch_path("began"), O_WRONLY | O_CREAT));
    sleep_seconds(NEVER);
}

static void hang_on_a_stopped_child(void) {
    if (start_child() == 0)
        raise(SIGSTOP);
    hang();
}

static pid_t start_holder(Patience patience, void (*work)(void)) {
    pid_t holder = start_maker(patience, work);
    while (!path_exists(scratch_path("began")))
        sleep_seconds(0.01);
    return holder;
}

static void assert_made_once(Patience patience, void (*work)(void)) {
    pid_t makers[WAITERS];
    for (int i = 0; i < WAITERS; i++)
        makers[i] = start_maker(patience, work);
    for (int i = 0, status = 0; i < WAITERS; i++)
        ck_assert(waitpid(makers[i], &status, 0) == makers[i] && status == 0);
    ck_assert_str_eq(file_read(test_context, scratch_path("made"), 100).data, "x");
    ck_assert(!path_exists(scratch_path("made" CLAIM_SUFFIX "0")) &&
              !path_exists(scratch_path("made" CLAIM_SUFFIX "1")));
}

static const Patience BRIEF = {1.5, NEVER};

static void work_for_long(void) {
    sleep_seconds(BRIEF.silent + 0.5);
}

TEST(a_live_holder_is_waited_for_without_locks) {
    has_locks = false;
    assert_made_once(BRIEF, work_for_long);
}

TEST(a_killed_holder_is_replaced_at_once) {
    Patience endless = {NEVER, NEVER};
    kill(start_holder(endless, hang), SIGKILL);
    assert_made_once(endless, work_briefly);
}

TEST(a_silent_holder_is_replaced) {
    has_locks = _i;
    kill(start_holder(BRIEF, hang), has_locks ? SIGSTOP : SIGKILL);
    assert_made_once(BRIEF, work_briefly);
}

TEST(a_holder_whose_compiler_is_stopped_is_replaced) {
    start_holder(BRIEF, hang_on_a_stopped_child);
    assert_made_once(BRIEF, work_briefly);
}

TEST(a_holder_that_never_ends_is_replaced) {
    Patience limited = {NEVER, BRIEF.silent};
    start_holder(limited, hang);
    assert_made_once(limited, work_briefly);
}

TEST(nobody_waits_where_no_claim_can_be_made) {
    Patience endless = {NEVER, NEVER};
    for (int i = 0; i < 2; i++)
        claim_or_wait(test_context, scratch_path("absent/made"), endless);
    ck_assert(!path_exists(scratch_path("absent")));
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_live_holder_is_waited_for_without_locks);
    tcase_add_test(tests, a_killed_holder_is_replaced_at_once);
    tcase_add_loop_test(tests, a_silent_holder_is_replaced, 0, 2);
    tcase_add_test(tests, a_holder_whose_compiler_is_stopped_is_replaced);
    tcase_add_test(tests, a_holder_that_never_ends_is_replaced);
    tcase_add_test(tests, nobody_waits_where_no_claim_can_be_made);
}
