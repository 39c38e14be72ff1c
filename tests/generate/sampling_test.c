#include "runtime/generate/sampling.h"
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
    for (int id = 0; id < IDS; id++) {
        double chance = CASES[_i].weights[id] / total;
        ck_assert_double_le(fabs(counts[id] - DRAWS * chance), 4 * sqrt(DRAWS * chance * (1 - chance)));
    }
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
    tcase_add_test(tests, rounding_hardly_ever_changes_the_choice);
    tcase_add_test(tests, logits_that_are_not_numbers_give_no_id);
}
