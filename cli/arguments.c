// getopt_long is not used because it accepts abbreviations, which a later option could change the meaning of.
#include "cli/cli.h"

#include "support/diagnostic.h"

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

#define FLAG(id, flag, value, commands, help) {OPTION_##id, commands, flag, value, help},
#define LIBRARY_FLAG(id, flag, value, commands, field, syntax, ranks, program, help) \
    FLAG(id, flag, value, commands, help)
static const Flag FLAGS[] = {ALL_ROWS(LIBRARY_FLAG, FLAG, FLAG)};

#define LIBRARY_ID(id, ...) [OPTION_##id] = true,
static const bool IS_OF_LIBRARY[OPTION_COUNT] = {ALL_ROWS(LIBRARY_ID, SKIP, SKIP)};

static bool is_help(const char *word) {
    return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0;
}

void print_overview(FILE *stream) {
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

static void print_help(CommandId id) {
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
}

static _Noreturn void throw_unknown(Context *context, const char *kind, const Suggestion *suggestion) {
    throw_misuse(context, "there is no %s '%s'%s", kind, suggestion->wanted,
                 suggestion_text(context, suggestion));
}

const char *next_value(const Arguments *arguments, OptionId id, int *index) {
    while (*index < arguments->given_count)
        if (arguments->given[(*index)++].id == id)
            return arguments->given[*index - 1].value;
    return NULL;
}

static void store(Context *context, Arguments *arguments, const Flag *flag, const char *value) {
    const char *earlier = flag->commands & ONCE ? arguments->values[flag->id] : NULL;
    if (earlier && strcmp(earlier, value) != 0)
        throw_misuse(context, "%s is given twice, as %s and as %s, but there can be only one", flag->flag,
                     earlier, value);
    arguments->given[arguments->given_count++] = (GivenOption){flag->id, flag->flag, value};
    arguments->values[flag->id] = value;
    if (IS_OF_LIBRARY[flag->id])
        check(context,
              shardc_options_set(arguments->options, option_name(flag->flag), flag->value ? value : NULL));
    if (flag->id == OPTION_WEIGHTS)
        check(context, shardc_options_set(arguments->options, "needs-weights", NULL));
}

// The word may also hold a value, as --tp=2 and -Dwidth=8 do.
static bool starts_with_flag(const char *word, const char *flag) {
    size_t length = strlen(flag);
    return strncmp(word, flag, length) == 0 &&
           (flag[1] == 'D' || word[length] == '\0' || word[length] == '=');
}

static const Flag *find_flag(Context *context, CommandId command, const char *word) {
    Suggestion suggestion = {.wanted = word};
    const Flag *foreign = NULL;
    for (const Flag *flag = FLAGS; flag < FLAGS + COUNT_OF(FLAGS); flag++) {
        bool applies = flag->commands >> command & 1, matches = starts_with_flag(word, flag->flag);
        if (applies && matches)
            return flag;
        if (applies)
            suggestion_offer(&suggestion, flag->flag);
        foreign = matches ? flag : foreign;
    }
    if (foreign)
        throw_misuse(context, "%s does not take %s", COMMANDS[command].name, foreign->flag);
    throw_unknown(context, "option", &suggestion);
}

// `next` is the following word, or NULL. True if that was the flag's value.
static bool parse_flag(Context *context, Arguments *arguments, const char *word, const char *next) {
    const Flag *flag = find_flag(context, arguments->command, word);
    const char *rest = word + strlen(flag->flag);
    bool takes_next = flag->value && !rest[0];
    const char *value = takes_next ? next : rest + (rest[0] == '=');
    if (!flag->value && rest[0])
        throw_misuse(context, "%s takes no value", flag->flag);
    if (flag->value && (!value || !value[0] || (takes_next && strncmp(value, "--", 2) == 0)))
        throw_misuse(context, "%s needs a value: %s", flag->flag, flag->value);
    store(context, arguments, flag, value);
    return takes_next;
}

static void parse_command(Context *context, int count, char **words, Arguments *arguments) {
    bool takes_model = (WITH_MODEL | ONLY(IMPORT)) >> arguments->command & 1, flags_ended = false;
    for (int i = 2; i < count; i++) {
        if (!flags_ended && strcmp(words[i], "--") == 0)
            flags_ended = true;
        else if (!flags_ended && words[i][0] == '-')
            i += parse_flag(context, arguments, words[i], words[i + 1]);
        else if (takes_model && !arguments->model)
            arguments->model = words[i];
        else
            throw_misuse(context, "unexpected argument '%s'", words[i]);
    }
    if (takes_model && !arguments->model)
        throw_misuse(context, "%s needs a MODEL", words[1]);
}

static CommandId find_command(Context *context, const char *name) {
    Suggestion suggestion = {.wanted = name};
    for (CommandId command = 0; command < COMMAND_COUNT; command++) {
        if (strcmp(name, COMMANDS[command].name) == 0)
            return command;
        suggestion_offer(&suggestion, COMMANDS[command].name);
    }
    throw_unknown(context, "command", &suggestion);
}

bool parse_arguments(Context *context, int count, char **words, Arguments *arguments) {
    bool wants_help = is_help(words[1]) || strcmp(words[1], "help") == 0;
    if (wants_help && count == 2) {
        print_overview(stdout);
        return false;
    }
    if (strcmp(words[1], "--version") == 0) {
        printf("shardc %s\n", shardc_version());
        return false;
    }
    arguments->command = find_command(context, words[1 + wants_help]);
    for (int i = 2; i < count && strcmp(words[i], "--") != 0; i++)
        wants_help |= is_help(words[i]);
    if (wants_help)
        print_help(arguments->command);
    else
        parse_command(context, count, words, arguments);
    return !wants_help;
}
