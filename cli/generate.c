// The loop of `shardc generate`. Each prompt gets a line, and the first that has not ended is written as it
// grows.
#include "cli/cli.h"

#include "support/text.h"
#include "support/threads.h"

#include <inttypes.h>

typedef struct {
    Ids ids;
    int printed;
    bool ended;
} Line;

typedef struct {
    Line *lines;
    int count, current; // of the lines; the one being written
} Generation;

static shardc_prompt *read_prompts(Context *context, const Arguments *arguments, int *count) {
    shardc_prompt *prompts = NEW_ARRAY(context, shardc_prompt, arguments->given_count);
    int index = 0;
    for (const char *list; (list = next_value(arguments, OPTION_TOKENS, &index));) {
        Ids ids = {0};
        const char *wrong = parse_id_list(context, list, &ids);
        if (wrong)
            throw_usage(context,
                        "--tokens takes ids with commas between them, such as 15496,11, not '%.40s'; a "
                        "tokenizer makes them from text",
                        wrong);
        prompts[(*count)++] = (shardc_prompt){ids.items, ids.count};
    }
    return prompts;
}

static void print_ready(Generation *generation) {
    for (; generation->current < generation->count; generation->current++) {
        Line *line = &generation->lines[generation->current];
        for (; line->printed < line->ids.count; line->printed++)
            printf("%s%" PRId64, line->printed ? "," : "", line->ids.items[line->printed]);
        if (!line->ended)
            break;
        putchar('\n');
    }
    fflush(stdout);
}

// The first step also loads the model and reads the prompts, so it is timed apart.
static void print_speed(int64_t first_ids, int64_t later_ids, double first_seconds, double later_seconds) {
    fprintf(stderr, "%" PRId64 " new token%s: the first after %.2f s", first_ids + later_ids,
            first_ids + later_ids == 1 ? "" : "s", first_seconds);
    if (later_ids)
        fprintf(stderr, ", then %.1f tokens/s\n", (double)later_ids / later_seconds);
    else
        fprintf(stderr, ", which is %.1f tokens/s\n", (double)first_ids / first_seconds);
}

static void extend_lines(Context *context, shardc_generator *generator, Generation *generation) {
    int64_t *ids = NEW_ARRAY(context, int64_t, generation->count), first_ids = 0, later_ids = 0;
    double start = monotonic_seconds(), first_done = start, last_done = start;
    shardc_error *error = NULL;
    for (int extended = 1; extended > 0 && !ferror(stdout);) {
        error = shardc_generator_next(generator, ids, &extended);
        last_done = extended ? monotonic_seconds() : last_done;
        first_done = first_ids ? first_done : last_done;
        *(first_ids ? &later_ids : &first_ids) += extended;
        if (error && !first_ids)
            break;
        for (int i = 0; i < generation->count; i++) {
            Line *line = &generation->lines[i];
            line->ended = error || ids[i] < 0;
            if (!line->ended)
                VEC_PUSH(context, &line->ids, ids[i]);
        }
        if (is_first_rank())
            print_ready(generation);
    }
    check(context, error);
    if (first_ids && is_first_rank())
        print_speed(first_ids, later_ids, first_done - start, last_done - first_done);
}

void generate_ids(Context *context, const Arguments *arguments, Handles *handles) {
    if (!arguments->values[OPTION_TOKENS])
        throw_misuse(context, "generate needs --tokens with the ids of a prompt");
    check_overwrites(context, arguments);
    // No later request could use the cache.
    check(context, shardc_options_set(arguments->options, "no-reuse", NULL));
    open_model(context, arguments, handles);
    check_sources_kept(context, arguments, handles);
    Generation generation = {0};
    const shardc_prompt *prompts = read_prompts(context, arguments, &generation.count);
    generation.lines = NEW_ARRAY(context, Line, generation.count);
    check(context, shardc_generator_create(handles->model, handles->weights, &handles->generator));
    check(context, shardc_generator_start(handles->generator, NULL, prompts, generation.count));
    extend_lines(context, handles->generator, &generation);
    const char *table = NULL;
    if (arguments->values[OPTION_TRACE])
        report_trace(shardc_generator_save_trace(handles->generator, &table), &table);
}
