// A plan for people, which --plan also reads: all but the shard lines is comments.
#include "report/report.h"

#include <inttypes.h>
#include <math.h>

enum { MOST_LISTED_STRETCHES = 6 };

const char *path_pattern(Context *context, const char *path) {
    Text text = {.context = context};
    while (*path) {
        size_t length = strcspn(path, ".");
        bool is_index = strspn(path, "0123456789") == length;
        text_append(&text, is_index ? "*" : path, is_index ? 1 : length);
        path += length;
        if (*path)
            text_append(&text, path++, 1);
    }
    return text_string(&text);
}

static bool matches(const char *pattern, const char *path) {
    for (; *pattern; pattern++) {
        if (*pattern == '*')
            path += strcspn(path, ".");
        else if (*pattern != *path++)
            return false;
    }
    return *path == '\0';
}

// A wildcard also matches components that are names.
static bool all_agree(const Executable *executable, const char *pattern, const char *style) {
    VEC_EACH (layer, &executable->layers)
        if (matches(pattern, layer->path) && strcmp(layer->stated, style) != 0)
            return false;
    return true;
}

static void print_line(Text *text, const char *pattern, const ListedLayer *layer) {
    if (layer->stated[0])
        text_printf(text, "shard \"%s\": %s\n", pattern, layer->stated);
    else
        text_printf(text, "# \"%s\" is %s, from the weight that it shares\n", pattern, layer->style);
}

// A line has a wildcard for each index, if all the layers that it then matches agree.
void print_shard_lines(Text *text, const Executable *executable) {
    Map agreements = {.context = text->context};
    VEC_EACH (layer, &executable->layers) {
        const char *pattern = path_pattern(text->context, layer->path);
        const bool *known = map_get(&agreements, pattern);
        bool agree = known ? *known : !strchr(pattern, '*') || all_agree(executable, pattern, layer->stated);
        if (!known)
            map_put(&agreements, pattern, duplicate(text->context, &agree, 1, sizeof agree));
        if (!known || !agree)
            print_line(text, agree ? pattern : layer->path, layer);
    }
}

const char *short_seconds(Context *context, double seconds) {
    const char *unit = seconds >= 1 ? "s" : seconds >= 1e-3 ? "ms" : "us";
    double scaled = seconds * (seconds >= 1 ? 1 : seconds >= 1e-3 ? 1e3 : 1e6);
    return format_string(context, "%.*f %s", scaled >= 99.95 ? 0 : scaled >= 9.995 ? 1 : 2, scaled, unit);
}

static const char *plural(int64_t count) {
    return count == 1 ? "" : "s";
}

const char *plan_work_name(const Recipe *recipe) {
    return recipe->trains ? "a training step" : recipe->generates ? "generation" : "a run";
}

const char *plan_dims_text(Context *context, const PlanReport *report) {
    const Executable *executable = report->executable;
    Text text = {.context = context};
    bool assumes = false;
    for (int i = 0; i < executable->dims.count; i++) {
        assumes |= report->workload.assumed[i];
        text_printf(&text, "%s%s = %" PRId64 "%s", i ? ", " : "", executable->dims.items[i].name,
                    report->workload.dims[i], report->workload.assumed[i] ? " (assumed)" : "");
    }
    text_add(&text, assumes ? "; -D NAME=N sets one" : "");
    return text_string(&text);
}

// The first new token comes with the prompt.
const char *plan_tokens_text(Context *context, const PlanReport *report) {
    const Continuation *continuation = &report->workload.continuation;
    double seconds =
        report->forecast.seconds + fmax((double)continuation->tokens - 1, 0) * report->token_seconds;
    return format_string(context, "%.1f tokens/s in all, and %s for the prompt and %" PRId64 " new token%s%s",
                         (double)report->workload.batching.samples / report->token_seconds,
                         short_seconds(context, seconds), continuation->tokens, plural(continuation->tokens),
                         continuation->is_assumed ? " (assumed)" : "");
}

static void print_heading(Text *text, const PlanReport *report) {
    Context *context = text->context;
    const Workload *workload = &report->workload;
    int ranks = mesh_ranks(report->executable->mesh);
    text_printf(text, "# A plan for %s on %d rank%s. --plan reads this file.\n# flags:   %s\n",
                plan_work_name(&report->executable->recipe), ranks, plural(ranks), report->flags);
    if (report->executable->dims.count)
        text_printf(text, "# dims:    %s\n", plan_dims_text(context, report));
    text_printf(text, "# machine: %s", workload->machine.name);
    if (report->threads)
        text_printf(text, "; %d thread%s on %d core%s", report->threads, plural(report->threads),
                    workload->machine.cpu.cores, plural(workload->machine.cpu.cores));
    text_printf(text, "\n# memory:  at most %s on a rank",
                format_bytes(context, report->forecast.peak_bytes));
    int64_t excess = report->forecast.peak_bytes - workload->memory_limit;
    if (workload->memory_limit)
        text_printf(text, excess > 0 ? ", which DOES NOT FIT in %s" : ", of %s",
                    short_bytes(context, workload->memory_limit));
    text_printf(text, "\n# time:    %s", short_seconds(context, report->forecast.seconds));
    if (report->tokens)
        text_printf(text, " for the prompt and %s for a token",
                    short_seconds(context, report->token_seconds));
    text_add(text, ", predicted and not measured\n");
    if (report->tokens)
        text_printf(text, "# tokens:  %s\n", plan_tokens_text(context, report));
    text_add(text, "\n");
}

// Evenly spaced ranks from `first` on: how many there are.
static int stretch_length(const Ints *ranks, int first) {
    const int *rank = ranks->items + first;
    int length = 1;
    while (first + length < ranks->count && rank[length] - rank[length - 1] == rank[1] - rank[0])
        length++;
    return length > 2 || (length == 2 && rank[1] == rank[0] + 1) ? length : 1;
}

const char *plan_ranks_text(Context *context, const Ints *ranks) {
    Text *text = &(Text){.context = context};
    for (int first = 0, listed = 0; first < ranks->count; first += stretch_length(ranks, first)) {
        if (listed++ == MOST_LISTED_STRETCHES) {
            text_printf(text, ", and %d more", ranks->count - first);
            break;
        }
        const int *rank = ranks->items + first;
        int length = stretch_length(ranks, first);
        text_printf(text, "%s%d", first ? ", " : "", rank[0]);
        if (length > 1)
            text_printf(text, " to %d", rank[length - 1]);
        if (length > 1 && rank[1] - rank[0] > 1)
            text_printf(text, " in steps of %d", rank[1] - rank[0]);
    }
    return text_string(text);
}

static void print_memory(Text *text, const RankForecast *group) {
    text_printf(text, "#   memory %-13s%11s\n", "", short_bytes(text->context, group->peak_bytes));
    for (MemoryKind kind = 0; kind < MEMORY_KINDS; kind++)
        if (group->memory[kind])
            text_printf(text, "#     %-18s%11s\n", memory_kind_name(kind),
                        short_bytes(text->context, group->memory[kind]));
}

static void print_times(Text *text, const char *title, const Times *seconds) {
    Context *context = text->context;
    text_printf(text, "#   %-20s%11s\n#     %-18s%11s\n", title,
                short_seconds(context, seconds->compute + seconds->exposed), "compute",
                short_seconds(context, seconds->compute));
    if (seconds->communication > 0)
        text_printf(text, "#     %-18s%11s not hidden, of %s\n", "communication",
                    short_seconds(context, seconds->exposed), short_seconds(context, seconds->communication));
}

static bool same_collectives(const Collectives *a, const Collectives *b) {
    bool same = a->rows.count == b->rows.count;
    for (int i = 0; same && i < a->rows.count; i++) {
        const FoldedCollective *left = &a->rows.items[i], *right = &b->rows.items[i];
        same = left->bytes == right->bytes && left->times == right->times && left->type == right->type &&
               left->mesh_axis == right->mesh_axis && strcmp(left->layer, right->layer) == 0;
    }
    return same;
}

static void print_collectives(Text *text, const PlanReport *report, int group) {
    const Collectives *collectives = &report->collectives[group];
    Context *context = text->context;
    if (collectives->times == 0)
        return;
    text_printf(text, "#   %-20s%11s in %" PRId64, "collectives", short_bytes(context, collectives->bytes),
                collectives->times);
    for (int earlier = 0; earlier < group; earlier++) {
        if (same_collectives(&report->collectives[earlier], collectives)) {
            text_printf(text, ", as on rank %d\n", report->forecast.groups.items[earlier].ranks.items[0]);
            return;
        }
    }
    text_printf(text, "\n#     %-18s%11s  %5s  %4s  %9s  layer\n", "type", "each", "times", "axis",
                "predicted");
    VEC_EACH (row, &collectives->rows)
        text_printf(text, "#     %-18s%11s  %5" PRId64 "  %4s  %9s%s%s\n", row->type,
                    short_bytes(context, row->bytes), row->times, row->mesh_axis,
                    short_seconds(context, row->seconds), row->layer[0] ? "  " : "", row->layer);
}

static void print_token(Text *text, const TokenWork *token) {
    print_times(text, "a token's time", &token->seconds);
    if (token->collectives)
        text_printf(text, "#   %-20s%11s in %" PRId64 "\n", "its collectives",
                    short_bytes(text->context, token->collective_bytes), token->collectives);
}

const char *plan_text(Context *context, const PlanReport *report) {
    Text text = {.context = context};
    print_heading(&text, report);
    print_shard_lines(&text, report->executable);
    for (int i = 0; i < report->forecast.groups.count; i++) {
        const RankForecast *group = &report->forecast.groups.items[i];
        text_printf(&text, group->ranks.count > 1 ? "\n# ranks %s, each\n" : "\n# rank %s\n",
                    plan_ranks_text(context, &group->ranks));
        print_memory(&text, group);
        print_times(&text, report->tokens ? "the prompt's time" : "predicted time", &group->seconds);
        print_collectives(&text, report, i);
        if (report->tokens)
            print_token(&text, &report->tokens[i]);
    }
    return text_string(&text);
}
