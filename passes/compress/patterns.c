// DeepSpeed's patterns, as searches over the layers' paths.
#include "passes/compress/compress.h"
#include "support/threads.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

// The first is for one place in one path, and far above what a pattern needs that does not backtrack wildly.
enum { MOST_STEPS = 100000, MOST_SECONDS = 5, MOST_HEAP_KIB = 16 << 10 };

struct Searcher {
    Context *context;
    const Model *model;
    const char *path;
    pcre2_match_context *limits;
    pcre2_match_data *match;
    double deadline;
};

static void release_searcher(void *resource) {
    const Searcher *searcher = resource;
    pcre2_match_context_free(searcher->limits);
    pcre2_match_data_free(searcher->match);
}

static void release_code(void *code) {
    pcre2_code_free(code);
}

Searcher *searcher_create(Context *context, const Model *model, const char *path) {
    Searcher *searcher = NEW(context, Searcher);
    *searcher = (Searcher){context,
                           model,
                           path,
                           pcre2_match_context_create(NULL),
                           pcre2_match_data_create(1, NULL),
                           thread_seconds() + MOST_SECONDS};
    defer(context, release_searcher, searcher);
    if (!searcher->limits || !searcher->match)
        throw_error(context, "out of memory");
    pcre2_set_match_limit(searcher->limits, MOST_STEPS);
    pcre2_set_heap_limit(searcher->limits, MOST_HEAP_KIB);
    return searcher;
}

#define REFUSE_PATTERN(searcher, pattern, reason, ...)                                      \
    throw_error((searcher)->context, "%s: %s is \"%.200s\", but " reason, (searcher)->path, \
                (pattern)->place, (pattern)->text, __VA_ARGS__)

static const char *error_text(Context *context, int error) {
    if (error == PCRE2_ERROR_NOMEMORY || error == PCRE2_ERROR_HEAP_FAILED)
        throw_error(context, "out of memory");
    PCRE2_UCHAR text[256];
    pcre2_get_error_message(error, text, sizeof text);
    return format_string(context, "%s", (const char *)text);
}

static const pcre2_code *compile_pattern(const Searcher *searcher, const LayerPattern *pattern) {
    Context *context = searcher->context;
    int error = 0;
    PCRE2_SIZE offset = 0;
    pcre2_code *code = pcre2_compile((PCRE2_SPTR)pattern->text, PCRE2_ZERO_TERMINATED,
                                     PCRE2_UTF | PCRE2_UCP | PCRE2_NEVER_BACKSLASH_C, &error, &offset, NULL);
    if (!code)
        REFUSE_PATTERN(searcher, pattern, "it takes a regular expression: %s, at offset %zu%s",
                       error_text(context, error), offset,
                       pattern->text[0] == '*' ? "; \".*\" stands for any text" : "");
    defer(context, release_code, code);
    return code;
}

Layers search_layers(Searcher *searcher, const LayerPattern *pattern) {
    Context *context = searcher->context;
    const pcre2_code *code = compile_pattern(searcher, pattern);
    Layers found = {0};
    VEC_EACH (entry, &searcher->model->layers) {
        Layer *layer = *entry;
        if (layer->kind == LAYER_NORM)
            continue;
        int status = pcre2_match(code, (PCRE2_SPTR)layer->path, PCRE2_ZERO_TERMINATED, 0, 0, searcher->match,
                                 searcher->limits);
        if (status >= 0)
            VEC_PUSH(context, &found, layer);
        else if (status != PCRE2_ERROR_NOMATCH)
            REFUSE_PATTERN(searcher, pattern,
                           "the search in '%s' runs away (%s); avoid a repetition inside another",
                           layer->path, error_text(context, status));
        if (thread_seconds() > searcher->deadline)
            REFUSE_PATTERN(searcher, pattern,
                           "by then the searches have run for the limit of %d seconds; use "
                           "fewer or simpler patterns",
                           MOST_SECONDS);
    }
    if (found.count == 0)
        notify(context, "%s: the pattern \"%.200s\" matches no linear, conv1d or embedding layer (%s)",
               searcher->path, pattern->text, pattern->place);
    return found;
}
