#include "support/diagnostic.h"

#include "support/text.h"

#include <stdlib.h>
#include <sys/param.h>

enum { EXCERPT_REACH = 80, SHOWN_CALLERS = 12, LONGEST_COMPARED = 127 };

const char *site_text(Context *context, const Site *site) {
    return format_string(context, "%s:%d:%d", site->source->path, site->line, site->column);
}

static bool ends_line(char byte) {
    return byte == '\n' || byte == '\r';
}

static bool continues_character(char byte) {
    return (byte & 0xC0) == 0x80;
}

static void add_excerpt(Text *text, const Site *site) {
    const char *source = site->source->text;
    size_t at = MIN((size_t)site->offset, site->source->length), first = at, end = at;
    while (first > 0 && !ends_line(source[first - 1]) &&
           (at - first < EXCERPT_REACH ||
            (at - first < EXCERPT_REACH + 4 && continues_character(source[first]))))
        first--;
    while (end < site->source->length && !ends_line(source[end]) &&
           (end - at < EXCERPT_REACH || (end - at < EXCERPT_REACH + 4 && continues_character(source[end]))))
        end++;
    text_add(text, "\n  ");
    for (size_t i = first; i < end; i++) {
        bool control = (unsigned char)source[i] < ' ' && source[i] != '\t';
        text_append(text, control ? "?" : &source[i], 1);
    }
    text_add(text, "\n  ");
    for (size_t i = first; i < at; i++)
        if (!continues_character(source[i]))
            text_add(text, source[i] == '\t' ? "\t" : " ");
    text_add(text, "^");
}

static void add_callers(Text *text, const Site *site) {
    int depth = 0;
    for (const Site *call = site->caller; call; call = call->caller)
        if (depth++ < SHOWN_CALLERS)
            text_printf(text, "\n%s: note: in %.200s", site_text(text->context, call), call->callee);
    if (depth > SHOWN_CALLERS)
        text_printf(text, "\nnote: and %d more calls", depth - SHOWN_CALLERS);
}

void throw_at(Context *context, const Site *site, const char *format, ...) {
    Text text = {.context = context};
    if (site)
        text_printf(&text, "%s: ", site_text(context, site));
    text_add(&text, "error: ");
    va_list arguments;
    va_start(arguments, format);
    text_vprintf(&text, format, arguments);
    va_end(arguments);
    if (site) {
        add_excerpt(&text, site);
        add_callers(&text, site);
    }
    throw_message(context, STATUS_FAILED, text_string(&text));
}

// Insertions, deletions, replacements and swaps of neighbours each count 1.
static int edit_distance(const char *a, int a_length, const char *b, int b_length) {
    int rows[3][LONGEST_COMPARED + 1] = {{0}};
    for (int i = 0; i <= a_length; i++) {
        int *row = rows[i % 3];
        const int *above = rows[(i + 2) % 3], *two_above = rows[(i + 1) % 3];
        for (int j = 0; j <= b_length; j++) {
            if (i == 0 || j == 0) {
                row[j] = i + j;
                continue;
            }
            row[j] = MIN(MIN(above[j], row[j - 1]) + 1, above[j - 1] + (a[i - 1] != b[j - 1]));
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                row[j] = MIN(row[j], two_above[j - 2] + 1);
        }
    }
    return rows[a_length % 3][b_length];
}

void suggestion_offer(Suggestion *suggestion, const char *candidate) {
    int wanted_length = (int)strnlen(suggestion->wanted, LONGEST_COMPARED + 1);
    int length = (int)strnlen(candidate, LONGEST_COMPARED + 1);
    int allowed = suggestion->best ? suggestion->distance - 1 : MIN((wanted_length + 2) / 3, 6);
    if (MAX(wanted_length, length) > LONGEST_COMPARED || abs(wanted_length - length) > allowed)
        return;
    int distance = edit_distance(suggestion->wanted, wanted_length, candidate, length);
    if (distance <= allowed && distance < MAX(wanted_length, length)) {
        suggestion->best = candidate;
        suggestion->distance = distance;
    }
}

const char *suggestion_text(Context *context, const Suggestion *suggestion) {
    return suggestion->best ? format_string(context, "; did you mean '%s'?", suggestion->best) : "";
}
