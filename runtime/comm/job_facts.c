// Facts are names and values in turn, each with its terminator.
#include "runtime/comm/job_state.h"

#include <string.h>

void add_fact(Text *facts, const char *name, const char *format, ...) {
    text_append(facts, name, strlen(name) + 1);
    va_list arguments;
    va_start(arguments, format);
    text_vprintf(facts, format, arguments);
    va_end(arguments);
    text_append(facts, "", 1);
}

static bool are_equal(Bytes a, Bytes b) {
    return a.length == b.length && memcmp(a.data, b.data, a.length) == 0;
}

// "" at the end.
static const char *next_word(Context *context, Bytes *facts) {
    size_t length = strnlen(facts->data, facts->length), taken = length + (length < facts->length);
    const char *word = format_string(context, "%.*s", (int)length, (const char *)facts->data);
    *facts = (Bytes){(const char *)facts->data + taken, facts->length - taken};
    return word;
}

// A rank of the majority if there is one, so that the odd one gets the blame; else rank 0.
static int find_usual(const Bytes *parts, int count) {
    int candidate = ROOT, lead = 0, votes = 0;
    for (int rank = 0; rank < count; rank++) {
        candidate = lead ? candidate : rank;
        lead += are_equal(parts[rank], parts[candidate]) ? 1 : -1;
    }
    for (int rank = 0; rank < count; rank++)
        votes += are_equal(parts[rank], parts[candidate]);
    return 2 * votes > count ? candidate : ROOT;
}

static const char *first_difference(Context *context, Bytes odd, Bytes usual, int usual_rank) {
    while (odd.length || usual.length) {
        const char *name = next_word(context, &odd), *value = next_word(context, &odd);
        const char *usual_name = next_word(context, &usual), *usual_value = next_word(context, &usual);
        if (strcmp(name, usual_name) != 0)
            return format_string(context, "%.200s", name[0] ? name : usual_name);
        if (strcmp(value, usual_value) != 0)
            return format_string(context, "%.200s: it has %.500s, and rank %d has %.500s", name, value,
                                 usual_rank, usual_value);
    }
    return "what it has sent";
}

Bytes compare_facts(Context *context, const Job *job, const Bytes *parts) {
    int usual = find_usual(parts, job->placing.size), odd = ROOT, others = -1;
    for (int rank = job->placing.size - 1; rank >= 0; rank--) {
        if (!are_equal(parts[rank], parts[usual])) {
            odd = rank;
            others++;
        }
    }
    if (others < 0)
        return (Bytes){0};
    const char *complaint = format_string(
        context, "%s differs in %s%s", rank_text(context, job, odd),
        first_difference(context, parts[odd], parts[usual], usual),
        others ? format_string(context, "; %d more rank%s too", others, others == 1 ? " differs" : "s differ")
               : "");
    return (Bytes){complaint, strlen(complaint)};
}
