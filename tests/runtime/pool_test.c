#include "runtime/cpu/cpu.h"
#include "tests/harness.h"

#include <sched.h>
#include <stdatomic.h>
#include <sys/param.h>

enum { MOST_ITEMS = 40 };
static const double COSTLY = 1e9;

typedef struct {
    int visits[MOST_ITEMS + 1];
    atomic_int shares;
} Tally;

static void visit(void *argument, int64_t first, int64_t end) {
    Tally *tally = argument;
    tally->shares++;
    for (int64_t item = first; item < end; item++)
        tally->visits[item]++;
}

TEST(each_item_runs_once) {
    int threads = 1 + _i / 2 * 2;
    Pool *pool = pool_create(test_context, threads, _i % 2);
    for (int round = 0; round < 200; round++) {
        int count = round * 7 % (MOST_ITEMS + 1), wrong = 0;
        Tally tally = {0};
        pool_run(pool, count, COSTLY, visit, &tally);
        for (int item = 0; item <= MOST_ITEMS; item++)
            wrong += tally.visits[item] != (item < count);
        ck_assert_int_eq(wrong, 0);
        ck_assert_int_eq(tally.shares, MIN(threads, count));
    }
}

typedef struct {
    atomic_int visits[MOST_ITEMS], done;
} Race;

// Whoever has the first item waits until others have done all the rest, its own share included.
static void visit_after_others(const void *argument, int item, float *scratch UNUSED) {
    Race *race = (Race *)argument;
    while (item == 0 && race->done < MOST_ITEMS - 1)
        sched_yield();
    race->visits[item]++;
    race->done++;
}

TEST(a_slow_thread_is_relieved_of_its_items) {
    Race race = {0};
    pool_balance(pool_create(test_context, 2 + _i, false), MOST_ITEMS, COSTLY, visit_after_others, &race);
    for (int item = 0; item < MOST_ITEMS; item++)
        ck_assert_int_eq(race.visits[item], 1);
}

TEST(cheap_work_is_not_shared) {
    Tally tally = {0};
    pool_run(pool_create(test_context, 4, false), MOST_ITEMS, 1, visit, &tally);
    ck_assert_int_eq(tally.shares, 1);
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, each_item_runs_once, 0, 6);
    tcase_add_loop_test(tests, a_slow_thread_is_relieved_of_its_items, 0, 3);
    tcase_add_test(tests, cheap_work_is_not_shared);
}
