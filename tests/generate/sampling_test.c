#include "runtime/generate/generator.h"
#include "tests/harness.h"

#include <math.h>

enum { DRAWS = 20000, IDS = 6 };

// Ids 1 and 4 tie, and so do 0 and 3.
static const double CHANCES[IDS] = {0.1, 0.3, 0.2, 0.1, 0.3, 0};

static const struct {
    Sampling sampling;
    double weights[IDS];
} CASES[] = {
    {{0, 0, 1}, {0, 1}},
    {{1, 0, 1}, {1, 3, 2, 1, 3}},
    {{0.5, 0, 1}, {1, 9, 4, 1, 9}},
    {{1e-300, 0, 1}, {0, 1, 0, 0, 1}},
    {{1, 1, 1}, {0, 1}},
    {{1, 2, 1}, {0, 1, 0, 0, 1}},
    {{1, 4, 1}, {1, 3, 2, 0, 3}},
    {{1, 99, 1}, {1, 3, 2, 1, 3}},
    {{1, 0, 1e-9}, {0, 1}},
    {{1, 0, 0.61}, {0, 3, 2, 0, 3}},
    {{1, 0, 0.85}, {1, 3, 2, 0, 3}},
    // The share is of what the temperature and top-k leave.
    {{1, 3, 0.7}, {0, 1, 0, 0, 1}},
    {{0.5, 0, 0.7}, {0, 1, 0, 0, 1}},
};

static void assert_frequency(int count, int draws, double chance) {
    ck_assert_double_le(fabs(count - draws * chance), 4 * sqrt(draws * chance * (1 - chance)));
}

TEST(ids_come_as_often_as_they_should) {
    float logits[IDS];
    double total = 0;
    for (int id = 0; id < IDS; id++) {
        logits[id] = 50 + (float)log(CHANCES[id]);
        total += CASES[_i].weights[id];
    }
    int counts[IDS] = {0};
    for (uint64_t key = 0; key < DRAWS; key++)
        counts[sample_id(test_context, &CASES[_i].sampling, logits, IDS, key)]++;
    for (int id = 0; id < IDS; id++)
        assert_frequency(counts[id], DRAWS, CASES[_i].weights[id] / total);
}

// Three whole blocks and a short one. Id 70 weighs 100, ids from 190 on weigh 5, and the others 1.
enum { LONG_IDS = 200, HEAVY_ID = 70, FIRST_MIDDLE_ID = 190 };

static const struct {
    Sampling sampling;
    int light_ids; // that are kept: the lowest
} LONG_CASES[] = {{{1, 0, 1}, 189}, {{1, 31, 1}, 20}, {{1, 0, 0.6}, 54}, {{1, 111, 0.701}, 26}};

TEST(blocks_of_ids_come_as_often_as_they_should) {
    enum { LONG_DRAWS = 8000, GROUP_IDS = 20, GROUPS = LONG_IDS / GROUP_IDS };
    float logits[LONG_IDS];
    double weights[LONG_IDS], by_group[GROUPS] = {0}, total = 0;
    for (int id = 0; id < LONG_IDS; id++) {
        weights[id] = id == HEAVY_ID ? 100 : id >= FIRST_MIDDLE_ID ? 5 : 1;
        logits[id] = (float)log(weights[id]);
        if (weights[id] == 1 && id - (id > HEAVY_ID) >= LONG_CASES[_i].light_ids)
            weights[id] = 0;
        by_group[id / GROUP_IDS] += weights[id];
        total += weights[id];
    }
    int counts[LONG_IDS] = {0}, group_counts[GROUPS] = {0};
    for (uint64_t key = 0; key < LONG_DRAWS; key++)
        counts[sample_id(test_context, &LONG_CASES[_i].sampling, logits, LONG_IDS, key)]++;
    for (int id = 0; id < LONG_IDS; id++) {
        ck_assert_msg((counts[id] > 0) == (weights[id] > 0), "id %d came %d times", id, counts[id]);
        group_counts[id / GROUP_IDS] += counts[id];
    }
    for (int group = 0; group < GROUPS; group++)
        assert_frequency(group_counts[group], LONG_DRAWS, by_group[group] / total);
}

// A walk along the cumulative chances would part ways in most of these draws.
TEST(rounding_hardly_ever_changes_the_choice) {
    enum { VOCABULARY = 20000 };
    static float logits[2][VOCABULARY];
    for (int id = 0; id < VOCABULARY; id++)
        logits[1][id] = id < VOCABULARY / 2 ? 2e-4F : 0;
    for (uint64_t key = 0; key < 50; key++)
        ck_assert_int_eq(sample_id(test_context, &(Sampling){1, 0, 1}, logits[0], VOCABULARY, key),
                         sample_id(test_context, &(Sampling){1, 0, 1}, logits[1], VOCABULARY, key));
}

TEST(logits_that_are_not_numbers_give_no_id) {
    static const float rows[][3] = {
        {NAN, 1, 0}, {2, 1, NAN}, {0, INFINITY, 0}, {-INFINITY, -INFINITY, -INFINITY}};
    for (int i = 0; i < COUNT_OF(rows); i++)
        ck_assert_int_eq(sample_id(test_context, &(Sampling){i % 2, 0, 1}, rows[i], 3, 0), NO_ID);
}

TEST(no_place_of_a_long_row_is_passed_over) {
    enum { VOCABULARY = 259 };
    for (int id = 0; id < VOCABULARY; id++) {
        float logits[VOCABULARY] = {0};
        logits[id] = logits[VOCABULARY - 1] = 1;
        ck_assert_int_eq(sample_id(test_context, &(Sampling){0, 0, 1}, logits, VOCABULARY, 0), id);
        ck_assert_int_eq(sample_id(test_context, &(Sampling){1, 1, 1}, logits, VOCABULARY, 0), id);
        logits[id] = NAN;
        ck_assert_int_eq(sample_id(test_context, &(Sampling){0, 0, 1}, logits, VOCABULARY, 0), NO_ID);
    }
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, no_place_of_a_long_row_is_passed_over);
    tcase_add_loop_test(tests, ids_come_as_often_as_they_should, 0, COUNT_OF(CASES));
    tcase_add_loop_test(tests, blocks_of_ids_come_as_often_as_they_should, 0, COUNT_OF(LONG_CASES));
    tcase_add_test(tests, rounding_hardly_ever_changes_the_choice);
    tcase_add_test(tests, logits_that_are_not_numbers_give_no_id);
}
