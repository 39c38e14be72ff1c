// Every row of the option table is complete, and works through the command and the C API alike.
#include "tests/cli/spawn.h"

#include "api/internal.h"
#include "tests/models/run.h"

#include <inttypes.h>

#define TEXT(...) format_string(test_context, __VA_ARGS__)

// A command that takes each option.
static const char *command_of(const Option *option) {
    static const char *const commands[] = {"train", "generate", "compile", "run", "ops", "export"};
    static const char *helps[COUNT_OF(commands)];
    for (int i = 0; i < COUNT_OF(commands); i++) {
        helps[i] = helps[i] ? helps[i] : EXPECT(0, TEXT("%s --help", commands[i])).out;
        if (strstr(helps[i], TEXT("\n  %s ", option->flag)))
            return commands[i];
    }
    ck_abort_msg("no command takes %s", option->flag);
    return NULL;
}

static const char *valid_value(const Option *option) {
    static const char *const custom[OPTION_COUNT] = {
        [OPTION_EOS] = "1,2",       [OPTION_MEMORY] = "1GB",    [OPTION_DEFINE] = "a=1",
        [OPTION_FETCH] = "y",       [OPTION_CONFIG] = "c.json", [OPTION_LAUNCHER] = "none",
        [OPTION_ADDRESS] = "node:1"};
    switch (option->syntax) {
    case SYNTAX_SWITCH:
        return NULL;
    case SYNTAX_INTEGER:
        return TEXT("%" PRId64, option->most);
    case SYNTAX_REALS:
        return option->size == sizeof(double) ? "0.5" : "0.5,0.25";
    case SYNTAX_STRING:
    case SYNTAX_PATHS:
        return "word";
    case SYNTAX_CHOICE:
    case SYNTAX_KEYWORD:
        return strrchr(option->value, '|') + 1;
    case SYNTAX_BITS:
        return option->names[option->count - 1];
    case SYNTAX_CUSTOM:
        ck_assert_msg(custom[option->id], "this test needs a value for %s", option->flag);
    }
    return custom[option->id];
}

static bool has_fitting_field(const Option *option) {
    switch (option->syntax) {
    case SYNTAX_SWITCH:
        return option->size == sizeof(bool);
    case SYNTAX_INTEGER:
        return option->size == sizeof(int64_t) || (option->size == sizeof(int) && option->most <= INT_MAX);
    case SYNTAX_REALS:
        return option->size % sizeof(double) == 0;
    case SYNTAX_STRING:
    case SYNTAX_KEYWORD:
        return option->size == sizeof(char *);
    case SYNTAX_PATHS:
        return option->size == sizeof(Names);
    case SYNTAX_CHOICE:
        return option->size == sizeof(int);
    case SYNTAX_BITS:
        return option->size == sizeof(unsigned) && option->count <= 32;
    case SYNTAX_CUSTOM:
        return option->parse != NULL;
    }
    return false;
}

// NOLINTBEGIN(bugprone-macro-parentheses): declarators cannot be parenthesised.
#define EACH_ROW(group, option)                                             \
    for (const OptionGroup *group = OPTION_GROUPS; group->options; group++) \
        for (const Option *option = group->options; option->flag; option++)
// NOLINTEND(bugprone-macro-parentheses)

TEST(every_row_is_complete) {
    EACH_ROW(group, option) {
        const Option *table = group->options;
        bool is_stored = table == MESH_OPTIONS || table == RECIPE_OPTIONS || table == STRATEGY_OPTIONS;
        bool is_compared = is_stored || table == SESSION_OPTIONS || table == TRAINING_OPTIONS;
        bool says_stored = option->program == PROGRAM_FIXES || option->program == PROGRAM_PRESETS;
        ck_assert_msg(has_fitting_field(option), "the field of %s does not fit its syntax", option->flag);
        ck_assert_msg(!option->value == (option->syntax == SYNTAX_SWITCH), "%s: value", option->flag);
        ck_assert_msg(is_compared || (option->ranks != RANKS_AGREE && option->ranks != RANKS_ALL_OR_NONE),
                      "no handshake sees %s", option->flag);
        ck_assert_msg(is_stored || !says_stored, "no program stores %s", option->flag);
        ck_assert_msg(table != STRATEGY_OPTIONS || (says_stored && option->ranks != RANKS_MAY_DIFFER),
                      "a program stores %s, and ranks compare programs", option->flag);
        ck_assert_msg(table == TRAINING_OPTIONS || option->program != CHECKPOINT_KEEPS,
                      "no checkpoint keeps %s", option->flag);
        const char *shown = option->value ? option->value : "";
        bool shows_path = strstr(shown, "FILE") || strstr(shown, "PATH") || strstr(shown, "DIR");
        ck_assert_msg(option->is_path || !shows_path, "a program could keep the path of %s", option->flag);
        int words = 1;
        for (const char *letter = option->value; option->choices && *letter; letter++)
            words += *letter == '|';
        ck_assert_msg(!option->choices || words == option->count, "%s: choices", option->flag);
    }
}

TEST(the_choices_have_their_usual_names) {
    for (DType dtype = 0; dtype < DTYPE_COUNT; dtype++)
        if (DTYPE_INFO[dtype].is_precision)
            ck_assert_int_eq(make_options(TEXT("dtype=%s", dtype_name(dtype)))->settings.recipe.precision,
                             dtype);
    for (Optimizer optimizer = 0; optimizer < OPTIMIZER_COUNT; optimizer++)
        ck_assert_int_eq(
            make_options(TEXT("optimizer=%s", optimizer_name(optimizer)))->settings.training.optimizer,
            optimizer);
}

TEST(each_is_set_through_c) {
    scratch_file("c.json", "{}");
    EACH_ROW(group, option) {
        shardc_options *options = make_options("");
        const char *value = option->id == OPTION_CONFIG ? scratch_path("c.json") : valid_value(option);
        must(shardc_options_set(options, option_name(option->flag), value));
        ck_assert_msg(settings_give(&options->settings, option->id), "%s", option->flag);
        if (option->syntax != SYNTAX_PATHS && option->syntax != SYNTAX_CUSTOM)
            ck_assert_str_eq(option_text(test_context, option, (char *)&options->settings + group->offset),
                             value ? value : "on");
    }
}

// The unknown flag comes last, so its error shows that the first was accepted.
TEST(the_command_takes_and_refuses_what_c_does) {
    scratch_file("c.json", "{}");
    EACH_ROW(group, option) {
        const char *value = valid_value(option),
                   *start = TEXT("%s m.sg %s", command_of(option), option->flag);
        assert_contains(EXPECT(2, TEXT("%s %s --unknown", start, value ? value : "m.sg=")).err,
                        value ? "there is no option '--unknown'" : "unexpected argument 'm.sg='");
        shardc_error *error =
            value ? shardc_options_set(make_options(""), option_name(option->flag), ",") : NULL;
        int status = error ? (int)shardc_error_status(error) : 0;
        if (error)
            assert_contains(EXPECT(status, TEXT("%s ,", start)).err, message_of(error));
    }
}

TEST(a_strategy_is_given_back_by_its_list) {
    Strategy strategy = {0}, read = {0};
    ck_assert_int_eq(strategy_list(test_context, &strategy).count, 0);
    for (const Option *option = STRATEGY_OPTIONS; option->flag; option++)
        ck_assert(strategy_set(test_context, &strategy, option_name(option->flag), valid_value(option)));
    OptionValues list = strategy_list(test_context, &strategy);
    VEC_EACH (entry, &list)
        ck_assert(strategy_set(test_context, &read, entry->name, entry->value));
    for (const Option *option = STRATEGY_OPTIONS; option->flag; option++)
        ck_assert_str_eq(option_text(test_context, option, &read),
                         option_text(test_context, option, &strategy));
    ck_assert(
        !strategy_set(test_context, &read, "tp", "2") && !strategy_set(test_context, &read, "zero", "4") &&
        !strategy_set(test_context, &read, "zero", NULL) && !strategy_set(test_context, &read, "tf32", ""));
}

TEST(a_copy_outlives_its_options_and_keeps_its_values) {
    shardc_options *options = NULL;
    must(shardc_options_create(&options));
    must(shardc_options_set(options, "D", "a=1"));
    must(shardc_options_set(options, "eos", "5"));
    Settings copy = settings_copy(test_context, &options->settings);
    static const char *const changes[][2] = {{"D", "a=2"}, {"D", "b=3"}, {"eos", "none"}, {"eos", "6"}};
    for (int i = 0; i < COUNT_OF(changes); i++)
        must(shardc_options_set(options, changes[i][0], changes[i][1]));
    shardc_options_free(options);
    ck_assert(copy.defines.count == 1 && copy.generation.stops.count == 1);
    ck_assert_str_eq(copy.defines.items[0].value, "1");
    ck_assert_int_eq(copy.generation.stops.items[0], 5);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, every_row_is_complete);
    tcase_add_test(tests, the_choices_have_their_usual_names);
    tcase_add_test(tests, each_is_set_through_c);
    tcase_add_test(tests, the_command_takes_and_refuses_what_c_does);
    tcase_add_test(tests, a_strategy_is_given_back_by_its_list);
    tcase_add_test(tests, a_copy_outlives_its_options_and_keeps_its_values);
}
