// The reference has the right distributions. tests/cuda/sampling.c holds both devices to its very ids.
#include "tests/generate/reference.h"
#include "tests/harness.h"

#include <math.h>

enum { DRAWS = 20000, IDS = 6 };

// Ids 1 and 4 tie, and so do 0 and 3.
static const double CHANCES[IDS] = {0.1, 0.3, 0.2, 0.1, 0.3, 0};

static const struct {
    Sampling sampling;
    double weights[IDS];
} CASES[] = {
    {{1, 0, 0, 1, 0}, {0, 1}},
    {{1, 1, 0, 1, 0}, {1, 3, 2, 1, 3}},
    {{1, 0.5, 0, 1, 0}, {1, 9, 4, 1, 9}},
    {{1, 1e-300, 0, 1, 0}, {0, 1, 0, 0, 1}},
    {{1, 1, 1, 1, 0}, {0, 1}},
    {{1, 1, 2, 1, 0}, {0, 1, 0, 0, 1}},
    {{1, 1, 4, 1, 0}, {1, 3, 2, 0, 3}},
    {{1, 1, 99, 1, 0}, {1, 3, 2, 1, 3}},
    {{1, 1, 0, 1e-9, 0}, {0, 1}},
    {{1, 1, 0, 0.61, 0}, {0, 3, 2, 0, 3}},
    {{1, 1, 0, 0.85, 0}, {1, 3, 2, 0, 3}},
    // The share is of what the temperature and top-k leave.
    {{1, 1, 3, 0.7, 0}, {0, 1, 0, 0, 1}},
    {{1, 0.5, 0, 0.7, 0}, {0, 1, 0, 0, 1}},
    {{1, 1, 0, 1, 1}, {0, 1, 0, 0, 1}},
    {{1, 1, 1, 1, 1}, {0, 1}},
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
        counts[sample_id(test_context, &CASES[_i].sampling, logits, IDS, NULL, key)]++;
    for (int id = 0; id < IDS; id++)
        assert_frequency(counts[id], DRAWS, CASES[_i].weights[id] / total);
}

// The chances are those that the logits processors of transformers 5.27 leave.
static const struct {
    Sampling sampling;
    double chances[IDS];
} PROCESSED[] = {
    {{1.5, 1, 0, 1, 0}, {0.3072, 0.03826, 0.363, 0.104, 0.02979, 0.1577}},
    {{0.6, 0.8, 0, 1, 0}, {0.7925, 0.008444, 0.08012, 0.01679, 0.00352, 0.09867}},
    {{3, 1, 2, 1, 0}, {0.3029, 0, 0.6971, 0, 0, 0}},
    {{1, 1, 0, 1, 0.3}, {0.5065, 0, 0.3072, 0, 0, 0.1863}},
    {{1, 2, 0, 1, 0.3}, {0.3569, 0, 0.2779, 0.1488, 0, 0.2164}},
    {{1, 1, 0, 0.75, 0.3}, {0.5065, 0, 0.3072, 0, 0, 0.1863}},
    {{1, 1, 0, 0.6, 0.4}, {0.6225, 0, 0.3775, 0, 0, 0}},
    {{2, 0.7, 5, 0.95, 0.2}, {0.2831, 0, 0.5783, 0, 0, 0.1386}},
};

TEST(settings_mean_what_they_do_in_transformers) {
    static const float logits[IDS] = {2, -0.5F, 1.5F, 0.25F, -1, 1};
    const Ids text = {(int64_t[]){0, 1, 0, 5, 0}, 5, 5};
    int counts[IDS] = {0};
    for (uint64_t key = 0; key < DRAWS; key++)
        counts[sample_id(test_context, &PROCESSED[_i].sampling, logits, IDS, &text, key)]++;
    for (int id = 0; id < IDS; id++)
        assert_frequency(counts[id], DRAWS, PROCESSED[_i].chances[id]);
}

// Three whole blocks and a short one. Id 70 weighs 100, ids from 190 on weigh 5, and the others 1.
enum { LONG_IDS = 200, HEAVY_ID = 70, FIRST_MIDDLE_ID = 190 };

static const struct {
    Sampling sampling;
    int light_ids; // that are kept: the lowest
} LONG_CASES[] = {{{1, 1, 0, 1, 0}, 189},      {{1, 1, 31, 1, 0}, 20},  {{1, 1, 0, 0.6, 0}, 54},
                  {{1, 1, 111, 0.701, 0}, 26}, {{1, 1, 0, 1, 0.02}, 0}, {{1, 1, 31, 1, 0.009}, 20}};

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
        counts[sample_id(test_context, &LONG_CASES[_i].sampling, logits, LONG_IDS, NULL, key)]++;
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
        ck_assert_int_eq(
            sample_id(test_context, &(Sampling){1, 1, 0, 1, 0}, logits[0], VOCABULARY, NULL, key),
            sample_id(test_context, &(Sampling){1, 1, 0, 1, 0}, logits[1], VOCABULARY, NULL, key));
}

TEST(logits_that_are_not_numbers_give_no_id) {
    static const float rows[][3] = {
        {NAN, 1, 0}, {2, 1, NAN}, {0, INFINITY, 0}, {-INFINITY, -INFINITY, -INFINITY}};
    for (int i = 0; i < COUNT_OF(rows); i++)
        ck_assert_int_eq(sample_id(test_context, &(Sampling){1, i % 2, 0, 1, 0}, rows[i], 3, NULL, 0), NO_ID);
}

TEST(no_place_of_a_long_row_is_passed_over) {
    enum { VOCABULARY = 259 };
    for (int id = 0; id < VOCABULARY; id++) {
        float logits[VOCABULARY] = {0};
        logits[id] = logits[VOCABULARY - 1] = 1;
        ck_assert_int_eq(sample_id(test_context, &(Sampling){1, 0, 0, 1, 0}, logits, VOCABULARY, NULL, 0),
                         id);
        ck_assert_int_eq(sample_id(test_context, &(Sampling){1, 1, 1, 1, 0}, logits, VOCABULARY, NULL, 0),
                         id);
        logits[id] = NAN;
        ck_assert_int_eq(sample_id(test_context, &(Sampling){1, 0, 0, 1, 0}, logits, VOCABULARY, NULL, 0),
                         NO_ID);
    }
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, no_place_of_a_long_row_is_passed_over);
    tcase_add_loop_test(tests, ids_come_as_often_as_they_should, 0, COUNT_OF(CASES));
    tcase_add_loop_test(tests, settings_mean_what_they_do_in_transformers, 0, COUNT_OF(PROCESSED));
    tcase_add_loop_test(tests, blocks_of_ids_come_as_often_as_they_should, 0, COUNT_OF(LONG_CASES));
    tcase_add_test(tests, rounding_hardly_ever_changes_the_choice);
    tcase_add_test(tests, logits_that_are_not_numbers_give_no_id);
}
