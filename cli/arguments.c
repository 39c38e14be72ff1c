// getopt_long is not used because it accepts abbreviations, which a later option could change the meaning of.
#include "cli/cli.h"

#include "support/diagnostic.h"

#include <string.h>

#define ONLY(command) (1U << COMMAND_##command)
#define WITH_RECIPE (ONLY(OPS) | ONLY(COMPILE) | ONLY(RUN) | ONLY(VERIFY) | ONLY(PLAN))
#define WITH_MODEL (WITH_RECIPE | ONLY(TRAIN) | ONLY(GENERATE) | ONLY(EXPORT))
#define WITH_MESH (WITH_MODEL | ONLY(BENCH_COMM))
#define WITH_OPTIMIZER (ONLY(COMPILE) | ONLY(TRAIN) | ONLY(PLAN))
#define WITH_DATA (ONLY(RUN) | ONLY(VERIFY))
#define WITH_RUNS (WITH_DATA | ONLY(TRAIN) | ONLY(GENERATE))
#define WITH_FILES                                                                                         \
    (ONLY(COMPILE) | ONLY(RUN) | ONLY(TRAIN) | ONLY(PLAN) | ONLY(GENERATE) | ONLY(IMPORT) | ONLY(EXPORT) | \
     ONLY(MEASURE) | ONLY(BENCH_COMM))
#define WITH_JOB (WITH_RUNS | ONLY(BENCH_COMM))
// A second value could be meant to add to the first, which it cannot.
#define ONCE (1U << COMMAND_COUNT)

typedef struct {
    OptionId id;
    unsigned commands;
    const char *flag;
    const char *value; // its name in the help; NULL for a switch
    const char *help;
} Flag;

#define LIBRARY_FLAG(id, flag, value, commands, field, syntax, ranks, program, help) \
    {OPTION_##id, commands, flag, value, help},
#define COMMAND_FLAG(id, flag, value, commands, field, help) {OPTION_##id, commands, flag, value, help},
#define REWORDED_FLAG(id, flag, value, commands, help) {OPTION_##id, commands, flag, value, help},
static const Flag FLAGS[] = {ALL_ROWS(LIBRARY_FLAG, COMMAND_FLAG, REWORDED_FLAG)};

static bool is_help(const char *word) {
    return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0;
}

static void print_overview(FILE *stream) {
    fputs("usage: shardc COMMAND [MODEL] [OPTIONS]\n\n"
          "Compiles a model written for one device into a program for any number of ranks.\n\n",
          stream);
    for (const CliCommand *command = COMMANDS; command < COMMANDS + COMMAND_COUNT; command++)
        fprintf(stream, "  %-10s %s\n", command->name, command->summary);
    fputs("\nMODEL is a .sg file, a compiled program, a Hugging Face folder, or a name in the Hugging Face "
          "cache.\n"
          "'shardc COMMAND --help' lists its options; 'shardc --version' gives the version.\n",
          stream);
}

static int print_help(CommandId id) {
    printf("usage: shardc %s%s\n\n%s.\n\n", COMMANDS[id].name, COMMANDS[id].usage, COMMANDS[id].summary);
    for (const Flag *flag = FLAGS; flag < FLAGS + COUNT_OF(FLAGS); flag++) {
        if (!(flag->commands >> id & 1))
            continue;
        printf("  %s %-*s %s", flag->flag, 26 - (int)strlen(flag->flag), flag->value ? flag->value : "",
               flag->help);
        const Option *list = option_find(STRATEGY_OPTIONS, option_name(flag->flag));
        for (int i = 0; list && list->takes_all && i < list->count; i++)
            printf(" %s%s", list->names[i], i + 1 < list->count ? "," : " or all");
        putchar('\n');
    }
    return 0;
}

static int report_unknown(const char *kind, const Suggestion *suggestion) {
    if (suggestion->best)
        return report_usage("there is no %s '%s'; did you mean '%s'?", kind, suggestion->wanted,
                            suggestion->best);
    return report_usage("there is no %s '%s'", kind, suggestion->wanted);
}

const char *next_value(const Arguments *arguments, OptionId id, int *index) {
    while (*index < arguments->given_count)
        if (arguments->given[(*index)++].id == id)
            return arguments->given[*index - 1].value;
    return NULL;
}

const char *last_value(const Arguments *arguments, OptionId id) {
    for (int i = arguments->given_count - 1; i >= 0; i--)
        if (arguments->given[i].id == id)
            return arguments->given[i].value;
    return NULL;
}

#define FIELD_ADDRESS(id, flag, value, commands, field, help) [OPTION_##id] = &arguments->field,

static int store(Arguments *arguments, const Flag *flag, const char *value) {
    const char *earlier = flag->commands & ONCE ? last_value(arguments, flag->id) : NULL;
    if (earlier && strcmp(earlier, value) != 0)
        return report_usage("%s is given twice, as %s and as %s, but there can be only one", flag->flag,
                            earlier, value);
    arguments->given[arguments->given_count++] = (GivenOption){flag->id, flag->flag, value};
    const char **fields[OPTION_COUNT] = {ALL_ROWS(SKIP, FIELD_ADDRESS, SKIP)};
    if (!fields[flag->id])
        return report(
            shardc_options_set(arguments->options, option_name(flag->flag), flag->value ? value : NULL));
    *fields[flag->id] = value;
    return flag->id == OPTION_WEIGHTS ? report(shardc_options_set(arguments->options, "needs-weights", NULL))
                                      : 0;
}

// What follows the flag in its word, as in --tp=2 and -Dwidth=8; "" if the word is just the flag; else NULL.
static const char *after_flag(const char *word, const char *flag) {
    size_t length = strlen(flag);
    if (strncmp(word, flag, length) != 0)
        return NULL;
    return flag[1] == 'D' || word[length] == '\0' || word[length] == '=' ? word + length : NULL;
}

static int parse_flag(Arguments *arguments, int count, char **words, int *index) {
    const char *word = words[*index];
    Suggestion suggestion = {.wanted = word};
    const Flag *foreign = NULL;
    for (const Flag *flag = FLAGS; flag < FLAGS + COUNT_OF(FLAGS); flag++) {
        bool applies = flag->commands >> arguments->command & 1;
        const char *rest = after_flag(word, flag->flag);
        if (applies)
            suggestion_offer(&suggestion, flag->flag);
        foreign = rest ? flag : foreign;
        if (!rest || !applies)
            continue;
        if (!flag->value)
            return rest[0] ? report_usage("%s takes no value", flag->flag) : store(arguments, flag, "");
        const char *value = rest[0] ? rest + (rest[0] == '=') : *index + 1 < count ? words[++*index] : "";
        if (!value[0] || (!rest[0] && strncmp(value, "--", 2) == 0))
            return report_usage("%s needs a value: %s", flag->flag, flag->value);
        return store(arguments, flag, value);
    }
    if (foreign)
        return report_usage("%s does not take %s", COMMANDS[arguments->command].name, foreign->flag);
    return report_unknown("option", &suggestion);
}

static int parse_command(int count, char **words, Arguments *arguments) {
    for (int i = 2; i < count && strcmp(words[i], "--") != 0; i++)
        if (is_help(words[i]))
            return print_help(arguments->command);
    bool takes_model = (WITH_MODEL | ONLY(IMPORT)) >> arguments->command & 1, flags_ended = false;
    for (int i = 2, status = 0; i < count; i++) {
        if (!flags_ended && strcmp(words[i], "--") == 0)
            flags_ended = true;
        else if (!flags_ended && words[i][0] == '-')
            status = parse_flag(arguments, count, words, &i);
        else if (takes_model && !arguments->model)
            arguments->model = words[i];
        else
            status = report_usage("unexpected argument '%s'", words[i]);
        if (status)
            return status;
    }
    return takes_model && !arguments->model ? report_usage("%s needs a MODEL", words[1]) : PARSED;
}

int parse_arguments(int count, char **words, Arguments *arguments) {
    if (count < 2) {
        print_overview(stderr);
        return SHARDC_BAD_USAGE;
    }
    bool wants_help = is_help(words[1]) || strcmp(words[1], "help") == 0;
    if (wants_help && count == 2) {
        print_overview(stdout);
        return 0;
    }
    if (strcmp(words[1], "--version") == 0) {
        printf("shardc %s\n", shardc_version());
        return 0;
    }
    Suggestion suggestion = {.wanted = words[1 + wants_help]};
    for (arguments->command = 0; arguments->command < COMMAND_COUNT; arguments->command++) {
        if (strcmp(suggestion.wanted, COMMANDS[arguments->command].name) == 0)
            return wants_help ? print_help(arguments->command) : parse_command(count, words, arguments);
        suggestion_offer(&suggestion, COMMANDS[arguments->command].name);
    }
    return report_unknown("command", &suggestion);
}
