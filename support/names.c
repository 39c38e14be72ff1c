#include "support/text.h"

#include "support/diagnostic.h"

enum { LISTED_NAMES = 20 };

bool names_contain(const Names *names, const char *name) {
    VEC_EACH (candidate, names)
        if (strcmp(*candidate, name) == 0)
            return true;
    return false;
}

Names names_split(Context *context, const char *text, const char *separators) {
    Names words = {0};
    char *rest = format_string(context, "%s", text);
    for (const char *word; (word = strsep(&rest, separators));)
        if (word[0])
            VEC_PUSH(context, &words, word);
    return words;
}

const char *one_of_names(Context *context, const Names *names) {
    Text text = {.context = context};
    for (int i = 0; i < names->count; i++)
        text_printf(&text, "%s%s", i == 0 ? "" : i + 1 < names->count ? ", " : " or ", names->items[i]);
    return text_string(&text);
}

const char *some_names(Context *context, const Names *names, int shown) {
    Text text = {.context = context};
    for (int i = 0; i < names->count && i < shown; i++)
        text_printf(&text, "%s%.200s", i ? ", " : "", names->items[i]);
    if (names->count > shown)
        text_printf(&text, " and %d more", names->count - shown);
    return text_string(&text);
}

void names_require(Context *context, const char *kind, const Names *wanted, const Names *present) {
    VEC_EACH (name, wanted) {
        if (names_contain(present, *name))
            continue;
        Suggestion suggestion = {.wanted = *name};
        Text list = {.context = context};
        for (int i = 0; i < present->count; i++) {
            suggestion_offer(&suggestion, present->items[i]);
            if (i <= LISTED_NAMES)
                text_printf(&list, "%s%s", i ? ", " : "; it has ",
                            i < LISTED_NAMES ? present->items[i] : "...");
        }
        throw_error(context, "the model has no %s '%s'%s", kind, *name,
                    suggestion.best ? suggestion_text(context, &suggestion) : text_string(&list));
    }
}
