#include "runtime/comm/team.h"
#include "tests/harness.h"

#include <math.h>
#include <string.h>

enum { MOST_RANKS = 9, ROUNDS = 300 };
static const int RANK_COUNTS[] = {1, 2, 3, MOST_RANKS};

typedef struct {
    Team *team;
    void (*task)(Member *, void *);
    int chosen;
    int values[2][MOST_RANKS];
    atomic_int correct, survivors;
    Signal gave_up;
} Meeting;

static void hold(Context *context, void *argument) {
    (void)context;
    Meeting *meeting = argument;
    team_run(meeting->team, meeting->task, meeting);
}

static void trade_values(Member *member, void *argument) {
    Meeting *meeting = argument;
    for (int round = 0; round < ROUNDS; round++) {
        int *mine = &meeting->values[round % 2][member->index];
        *mine = round * MOST_RANKS + member->index;
        void *const *all = team_exchange(member, mine, "a trade");
        for (int rank = 0; rank < member->count; rank++)
            meeting->correct += *(const int *)all[rank] == round * MOST_RANKS + rank;
    }
}

static void assert_trades(Team *team, int count) {
    Meeting meeting = {0};
    team_run(team, trade_values, &meeting);
    ck_assert_int_eq(meeting.correct, ROUNDS * count * count);
}

TEST(every_rank_sees_every_value_of_its_round) {
    Team *team = team_create(test_context, RANK_COUNTS[_i], 100);
    assert_trades(team, RANK_COUNTS[_i]);
    assert_trades(team, RANK_COUNTS[_i]);
}

static void fail_midway(Member *member, void *argument) {
    Meeting *meeting = argument;
    team_barrier(member, "the first meeting");
    if (member->index == meeting->chosen)
        throw_usage(member->context, "rank %d is unwell", member->index);
    team_barrier(member, "the second meeting");
    meeting->survivors++;
}

TEST(one_error_stops_all_ranks_and_the_team_works_again) {
    int count = RANK_COUNTS[_i];
    Meeting meeting = {team_create(test_context, count, INFINITY), .task = fail_midway};
    for (int round = 0; round < 100; round++) {
        meeting.chosen = round % count;
        ck_assert_int_eq(context_try(test_context, hold, &meeting), STATUS_USAGE);
        ck_assert_str_eq(context_reason(test_context),
                         format_string(test_context, "rank %d is unwell", meeting.chosen));
    }
    ck_assert_int_eq(meeting.survivors, 0);
    assert_trades(meeting.team, count);
}

static void stay_away(Member *member, void *argument) {
    Meeting *meeting = argument;
    while (member->index == meeting->chosen && !team_has_failed(member->team))
        signal_wait(&meeting->gave_up, 0, false, 0.01);
    team_barrier(member, "the meeting");
}

TEST(a_timeout_names_the_silent_rank) {
    Meeting meeting = {team_create(test_context, 2, 0.05), stay_away, .chosen = _i};
    assert_contains(thrown_by(hold, &meeting),
                    format_string(test_context, "rank %d did not reach the meeting within 0.05 seconds", _i));
}

static void speak(Member *member, void *unused) {
    (void)unused;
    notify(member->context, "<%d>", member->index);
}

TEST(notices_of_all_ranks_arrive_whole) {
    team_run(team_create(test_context, MOST_RANKS, 100), speak, NULL);
    ck_assert_uint_eq(strlen(notices()), MOST_RANKS * strlen("<0>\n"));
    for (int rank = 0; rank < MOST_RANKS; rank++)
        assert_contains(notices(), format_string(test_context, "<%d>\n", rank));
}

static void count_release(void *released) {
    ++*(atomic_int *)released;
}

static void acquire(Member *member, void *released) {
    defer(member->context, count_release, released);
}

TEST(what_ranks_hold_ends_with_the_team) {
    atomic_int released = 0;
    Context *owner = context_child(test_context);
    team_run(team_create(owner, 3, 100), acquire, &released);
    ck_assert_int_eq(released, 0);
    context_destroy(owner);
    ck_assert_int_eq(released, 3);
}

static void work_until_a_failure(Member *member, void *argument) {
    Meeting *meeting = argument;
    signal_raise(&meeting->gave_up);
    while (!team_has_failed(member->team))
        pause_polling(INFINITY);
    team_abandon(member);
}

static void fail_once_a_rank_works(Member *caller, void *argument) {
    Meeting *meeting = argument;
    signal_wait(&meeting->gave_up, 0, false, INFINITY);
    throw_error(caller->context, "the caller is unwell");
}

static void hold_beside_the_caller(Context *context UNUSED, void *argument) {
    Meeting *meeting = argument;
    team_run_beside(meeting->team, work_until_a_failure, fail_once_a_rank_works, meeting);
}

TEST(the_caller_works_beside_the_ranks_and_its_error_stops_them) {
    Meeting meeting = {.team = team_create(test_context, 3, INFINITY)};
    assert_contains(thrown_by(hold_beside_the_caller, &meeting), "the caller is unwell");
    assert_trades(meeting.team, 3);
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, every_rank_sees_every_value_of_its_round, 0, COUNT_OF(RANK_COUNTS));
    tcase_add_loop_test(tests, one_error_stops_all_ranks_and_the_team_works_again, 0, COUNT_OF(RANK_COUNTS));
    tcase_add_loop_test(tests, a_timeout_names_the_silent_rank, 0, 2);
    tcase_add_test(tests, the_caller_works_beside_the_ranks_and_its_error_stops_them);
    tcase_add_test(tests, notices_of_all_ranks_arrive_whole);
    tcase_add_test(tests, what_ranks_hold_ends_with_the_team);
}
