// Reads and writes the values of options.
#include "ir/strategy.h"

#include "ir/recipe.h"
#include "support/text.h"

#include <inttypes.h>
#include <strings.h>

#define REWRITE_NAME(id, name) [id] = (name),
#define TUNING_NAME(id, name, time) [id] = (name),
const char *const REWRITE_NAMES[] = {REWRITE_TABLE(REWRITE_NAME)};
const char *const TUNING_NAMES[] = {TUNING_TABLE(TUNING_NAME)};

#define IN_MESH(...) OPTION_IN(Mesh, __VA_ARGS__)
#define IN_RECIPE(...) OPTION_IN(Recipe, __VA_ARGS__)
#define IN_STRATEGY(...) OPTION_IN(Strategy, __VA_ARGS__)
const Option MESH_OPTIONS[] = {MESH_ROWS(IN_MESH){0}};
const Option RECIPE_OPTIONS[] = {RECIPE_ROWS(IN_RECIPE){0}};
const Option STRATEGY_OPTIONS[] = {STRATEGY_ROWS(IN_STRATEGY){0}};

const Option *option_find(const Option *table, const char *name) {
    while (table->flag && strcmp(option_name(table->flag), name) != 0)
        table++;
    return table->flag ? table : NULL;
}

static Names split(Context *context, const char *text, const char *separators) {
    Names words = {0};
    for (char *rest = format_string(context, "%s", text); rest;)
        VEC_PUSH(context, &words, strsep(&rest, separators));
    return words;
}

static bool parse_whole(const Option *option, const char *text, void *field) {
    int64_t value = 0;
    if (!parse_integer(text, &value) || value < option->least || value > option->most)
        return false;
    memcpy(field, option->size == sizeof value ? (void *)&value : &(int){(int)value}, option->size);
    return true;
}

static bool parse_reals(Context *context, const Option *option, const char *text, void *field) {
    Names words = split(context, text, ",");
    double *values = NEW_ARRAY(context, double, words.count);
    bool valid = (size_t)words.count * sizeof *values == option->size;
    for (int i = 0; valid && i < words.count; i++)
        valid = parse_number(words.items[i], &values[i]) && values[i] >= option->least_real &&
                values[i] <= option->most_real;
    if (valid)
        memcpy(field, values, option->size);
    return valid;
}

static bool parse_word(Context *context, const Option *option, const char *text, void *field) {
    Names words = split(context, option->value, "|");
    for (int i = 0; i < words.count; i++) {
        if ((option->choices ? strcmp : strcasecmp)(text, words.items[i]) != 0)
            continue;
        memcpy(field, option->choices ? (const void *)&option->choices[i] : &words.items[i], option->size);
        return true;
    }
    return false;
}

static bool parse_bits(Context *context, const Option *option, const char *text, unsigned *field) {
    Names words = split(context, text, ",");
    unsigned bits = 0;
    VEC_EACH (word, &words) {
        bool is_all = option->takes_all && strcmp(*word, "all") == 0;
        unsigned named = 0;
        for (int i = 0; i < option->count; i++)
            named |= (unsigned)(is_all || strcmp(*word, option->names[i]) == 0) << i;
        if (!named)
            return false;
        bits |= named;
    }
    *field |= bits;
    return true;
}

bool option_parse(Context *context, const Option *option, const char *text, void *home) {
    void *field = option_field(option, home);
    if (!text != (option->syntax == SYNTAX_SWITCH))
        return false;
    switch (option->syntax) {
    case SYNTAX_SWITCH:
        *(bool *)field = true;
        return true;
    case SYNTAX_INTEGER:
        return parse_whole(option, text, field);
    case SYNTAX_REALS:
        return parse_reals(context, option, text, field);
    case SYNTAX_STRING:
    case SYNTAX_PATHS:
        if (option->expected && !text[0])
            return false;
        if (option->syntax == SYNTAX_PATHS)
            VEC_PUSH(context, (Names *)field, format_string(context, "%s", text));
        else
            *(const char **)field = format_string(context, "%s", text);
        return true;
    case SYNTAX_CHOICE:
    case SYNTAX_KEYWORD:
        return parse_word(context, option, text, field);
    case SYNTAX_BITS:
        return parse_bits(context, option, text, field);
    case SYNTAX_CUSTOM:
        return option->parse(context, text, field);
    }
    return false;
}

static const char *listed_bits(Context *context, const Option *option, unsigned bits) {
    Text list = {.context = context};
    for (int i = 0; i < option->count; i++)
        if (bits >> i & 1)
            text_printf(&list, "%s%s", list.length ? "," : "", option->names[i]);
    return text_string(&list);
}

const char *option_expected(Context *context, const Option *option) {
    if (option->expected)
        return option->expected;
    if (option->syntax == SYNTAX_INTEGER)
        return format_string(context, "a whole number from %" PRId64 " to %" PRId64, option->least,
                             option->most);
    if (option->syntax == SYNTAX_BITS)
        return format_string(context, "all, or some of %s", listed_bits(context, option, ~0U));
    Names words = split(context, option->value, "|");
    return one_of_names(context, &words);
}

bool option_is_zero(const Option *option, const void *home) {
    const char *bytes = option_field(option, home);
    return !bytes[0] && memcmp(bytes, bytes + 1, option->size - 1) == 0;
}

const char *option_text(Context *context, const Option *option, const void *home) {
    const void *field = option_field(option, home);
    Text text = {.context = context};
    switch (option->syntax) {
    case SYNTAX_SWITCH:
        return *(const bool *)field ? "on" : "off";
    case SYNTAX_INTEGER:
        return format_string(context, "%" PRId64,
                             option->size == sizeof(int) ? *(const int *)field : *(const int64_t *)field);
    case SYNTAX_REALS:
        for (size_t i = 0; i < option->size / sizeof(double); i++)
            text_printf(&text, "%s%s", i ? "," : "", format_number(context, ((const double *)field)[i]));
        break;
    case SYNTAX_STRING:
    case SYNTAX_KEYWORD:
        text_add(&text, option_is_zero(option, home) ? "" : *(const char *const *)field);
        break;
    case SYNTAX_CHOICE:
        for (int i = 0; i < option->count; i++)
            if (option->choices[i] == *(const int *)field)
                return split(context, option->value, "|").items[i];
        throw_error(context, "%s has no word for its value, %d", option->flag, *(const int *)field);
    case SYNTAX_BITS:
        text_add(&text, listed_bits(context, option, *(const unsigned *)field));
        break;
    case SYNTAX_PATHS:
    case SYNTAX_CUSTOM:
        throw_error(context, "the value of %s cannot be written", option->flag);
    }
    return text.length ? text_string(&text) : "none";
}

OptionValues strategy_list(Context *context, const Strategy *strategy) {
    OptionValues list = {0};
    for (const Option *option = STRATEGY_OPTIONS; option->flag; option++)
        if (!option_is_zero(option, strategy))
            VEC_PUSH(context, &list,
                     (OptionValue){option_name(option->flag),
                                   option->value ? option_text(context, option, strategy) : NULL});
    return list;
}

bool strategy_set(Context *context, Strategy *strategy, const char *name, const char *value) {
    const Option *option = option_find(STRATEGY_OPTIONS, name);
    return option && option_parse(context, option, value, strategy);
}
