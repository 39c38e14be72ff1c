// A plan for programs.
#include "report/report.h"

static void add_dims(Context *context, json_t *plan, const PlanReport *report) {
    json_t *dims = add_member(context, plan, "dims", json_object());
    json_t *assumed = add_member(context, plan, "assumed_dims", json_array());
    for (int i = 0; i < report->executable->dims.count; i++) {
        const char *name = report->executable->dims.items[i].name;
        add_member(context, dims, name, json_integer(report->workload.dims[i]));
        if (report->workload.assumed[i])
            add_item(context, assumed, json_string(name));
    }
}

static json_t *collective_json(const FoldedCollective *row) {
    return json_pack("{s:s, s:s, s:s?, s:I, s:I, s:f}", "type", row->type, "mesh_axis", row->mesh_axis,
                     "layer", row->layer[0] ? row->layer : NULL, "times", (json_int_t)row->times, "bytes",
                     (json_int_t)row->bytes, "predicted_seconds", row->seconds);
}

static json_t *times_json(const Times *seconds) {
    return json_pack("{s:f, s:f, s:f, s:f}", "total", seconds->compute + seconds->exposed, "compute",
                     seconds->compute, "communication", seconds->communication, "exposed", seconds->exposed);
}

static void add_group(Context *context, json_t *groups, const RankForecast *forecast,
                      const Collectives *collectives, const TokenWork *token) {
    json_t *group = add_item(context, groups, json_object());
    json_t *ranks = add_member(context, group, "ranks", json_array());
    VEC_EACH (rank, &forecast->ranks)
        add_item(context, ranks, json_integer(*rank));
    add_member(context, group, "peak_bytes", json_integer(forecast->peak_bytes));
    json_t *memory = add_member(context, group, "memory", json_object());
    for (MemoryKind kind = 0; kind < MEMORY_KINDS; kind++)
        add_member(context, memory, memory_kind_name(kind), json_integer(forecast->memory[kind]));
    add_member(context, group, "collective_bytes", json_integer(collectives->bytes));
    json_t *rows = add_member(context, group, "collectives", json_array());
    VEC_EACH (row, &collectives->rows)
        add_item(context, rows, collective_json(row));
    add_member(context, group, "predicted_seconds", times_json(&forecast->seconds));
    if (!token)
        return;
    add_member(context, group, "token_collective_bytes", json_integer(token->collective_bytes));
    add_member(context, group, "token_seconds", times_json(&token->seconds));
}

static json_t *integer_or_null(int64_t value) {
    return value ? json_integer(value) : json_null();
}

const char *plan_json(Context *context, const PlanReport *report) {
    const Executable *executable = report->executable;
    const Workload *workload = &report->workload;
    json_t *plan = own_json(context, json_object());
    json_t *layers = add_member(context, plan, "layers", json_object());
    VEC_EACH (layer, &executable->layers)
        add_member(context, layers, layer->path,
                   json_string(layer->stated[0] ? layer->stated : layer->style));
    add_member(context, plan, "peak_bytes", json_integer(report->forecast.peak_bytes));
    add_member(context, plan, "memory_limit", integer_or_null(workload->memory_limit));
    add_member(context, plan, "predicted_seconds", json_real(report->forecast.seconds));
    if (report->tokens) {
        add_member(context, plan, "token_seconds", json_real(report->token_seconds));
        add_member(context, plan, "new_tokens", json_integer(workload->continuation.tokens));
    }
    add_member(context, plan, "tokens_per_second", number_or_null(report->throughput.tokens_per_second));
    add_member(context, plan, "mfu", number_or_null(report->throughput.mfu));
    add_member(context, plan, "for", json_string(PURPOSE_NAMES[recipe_purpose(&executable->recipe)]));
    add_mesh(context, plan, executable->mesh);
    add_member(context, plan, "zero", json_integer(executable->strategy.zero));
    add_member(context, plan, "sequence_parallel", json_boolean(executable->strategy.sequence_parallel));
    add_member(context, plan, "recompute",
               json_boolean(executable->recipe.recomputes || executable->recipe.forbids_cache));
    add_member(context, plan, "recompute_blocks", integer_or_null(executable->recipe.recomputed_blocks));
    add_member(context, plan, "recompute_selective", json_boolean(executable->recipe.keeps_products));
    add_member(context, plan, "accumulate", json_integer(workload->batching.micro_batches));
    add_member(context, plan, "flags", json_string(report->flags));
    add_dims(context, plan, report);
    add_member(context, plan, "machine", json_string(workload->machine.name));
    add_member(context, plan, "threads", integer_or_null(report->threads));
    json_t *groups = add_member(context, plan, "groups", json_array());
    for (int i = 0; i < report->forecast.groups.count; i++)
        add_group(context, groups, &report->forecast.groups.items[i], &report->collectives[i],
                  report->tokens ? &report->tokens[i] : NULL);
    return format_string(context, "%s\n", json_text(context, plan, JSON_REAL_PRECISION(6)));
}
