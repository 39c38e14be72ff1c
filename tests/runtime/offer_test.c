#include "runtime/comm/team.h"
#include "runtime/cpu/product.h"
#include "tests/harness.h"

enum { ITEMS = 5, ROUNDS = 200, TIMEOUT_SECONDS = 60 };

static Offer offers[2];
static float ranks[2] = {0, 1}; // as their scratch
static atomic_int runs[ITEMS], taken;
static atomic_bool is_over;

// The owner stays at its first item until the other has begun one, so that every round is shared.
static void note_run(const void *argument, int item, float *scratch) {
    if (*scratch == 1) {
        taken++;
        sleep_seconds(1e-4);
    }
    while (taken == *(const int *)argument)
        sleep_seconds(1e-5);
    runs[item]++;
}

static void offer_or_help(Member *member, void *wrong) {
    while (member->index == 1 && !is_over)
        offer_arrive(&offers[1], &offers[0], &ranks[1]);
    for (int round = 1; member->index == 0 && round <= ROUNDS; round++) {
        offer_run(&offers[0], ITEMS, note_run, &(int){taken}, &ranks[0]);
        for (int item = 0; item < ITEMS; item++)
            *(int *)wrong += runs[item] != round;
    }
    is_over = true;
}

TEST(every_item_has_run_once_when_its_owner_goes_on) {
    int wrong = 0;
    team_run(team_create(test_context, 2, TIMEOUT_SECONDS), offer_or_help, &wrong);
    ck_assert_int_eq(wrong, 0);
    ck_assert_int_ge(taken, ROUNDS);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, every_item_has_run_once_when_its_owner_goes_on);
}
