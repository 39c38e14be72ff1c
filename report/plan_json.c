// A plan for programs. Each function gives a new value, which its caller hands on, or NULL if memory runs
// out.
#include "report/plan_report.h"

#include "support/json.h"

static json_t *with_member(json_t *object, const char *key, json_t *value) {
    if (json_object_set_new(object, key, value) == 0)
        return object;
    json_decref(object);
    return NULL;
}

static json_t *with_item(json_t *array, json_t *value) {
    if (json_array_append_new(array, value) == 0)
        return array;
    json_decref(array);
    return NULL;
}

static json_t *layers_json(const Executable *executable) {
    json_t *layers = json_object();
    VEC_EACH (layer, &executable->layers)
        layers =
            with_member(layers, layer->path, json_string(layer->stated[0] ? layer->stated : layer->style));
    return layers;
}

static json_t *dims_json(const PlanReport *report) {
    json_t *dims = json_object();
    for (int i = 0; i < report->executable->dims.count; i++)
        dims =
            with_member(dims, report->executable->dims.items[i].name, json_integer(report->workload.dims[i]));
    return dims;
}

static json_t *assumed_json(const PlanReport *report) {
    json_t *names = json_array();
    for (int i = 0; i < report->executable->dims.count; i++)
        if (report->workload.assumed[i])
            names = with_item(names, json_string(report->executable->dims.items[i].name));
    return names;
}

static json_t *collectives_json(const Collectives *collectives) {
    json_t *rows = json_array();
    VEC_EACH (row, &collectives->rows)
        rows = with_item(rows, json_pack("{s:s, s:s, s:s?, s:I, s:I, s:f}", "type", row->type, "mesh_axis",
                                         row->mesh_axis, "layer", row->layer[0] ? row->layer : NULL, "times",
                                         (json_int_t)row->times, "bytes", (json_int_t)row->bytes,
                                         "predicted_seconds", row->seconds));
    return rows;
}

static json_t *group_json(const RankForecast *group, const Collectives *collectives) {
    json_t *ranks = json_array(), *memory = json_object();
    VEC_EACH (rank, &group->ranks)
        ranks = with_item(ranks, json_integer(*rank));
    for (MemoryKind kind = 0; kind < MEMORY_KINDS; kind++)
        memory = with_member(memory, memory_kind_name(kind), json_integer(group->memory[kind]));
    const Times *seconds = &group->seconds;
    return json_pack("{s:o, s:I, s:o, s:I, s:o, s:{s:f, s:f, s:f, s:f}}", "ranks", ranks, "peak_bytes",
                     (json_int_t)group->peak_bytes, "memory", memory, "collective_bytes",
                     (json_int_t)collectives->bytes, "collectives", collectives_json(collectives),
                     "predicted_seconds", "total", seconds->compute + seconds->exposed, "compute",
                     seconds->compute, "communication", seconds->communication, "exposed", seconds->exposed);
}

static json_t *groups_json(const PlanReport *report) {
    json_t *groups = json_array();
    for (int i = 0; i < report->forecast.groups.count; i++)
        groups = with_item(groups, group_json(&report->forecast.groups.items[i], &report->collectives[i]));
    return groups;
}

static json_t *integer_or_null(int64_t value) {
    return value ? json_integer(value) : json_null();
}

static json_t *report_json(const PlanReport *report) {
    const Executable *executable = report->executable;
    const Workload *workload = &report->workload;
    const struct {
        const char *key;
        json_t *value;
    } members[] = {
        {"layers", layers_json(executable)},
        {"peak_bytes", json_integer(report->forecast.peak_bytes)},
        {"memory_limit", integer_or_null(workload->memory_limit)},
        {"predicted_seconds", json_real(report->forecast.seconds)},
        {"for", json_string(purpose_name(recipe_purpose(&executable->recipe)))},
        {"tp", json_integer(executable->mesh.tp)},
        {"dp", json_integer(executable->mesh.dp)},
        {"zero", json_integer(executable->strategy.zero)},
        {"sequence_parallel", json_boolean(executable->strategy.sequence_parallel)},
        {"recompute", json_boolean(executable->recipe.recomputes)},
        {"accumulate", json_integer(workload->batching.micro_batches)},
        {"flags", json_string(report->flags)},
        {"dims", dims_json(report)},
        {"assumed_dims", assumed_json(report)},
        {"machine", json_string(workload->machine.name)},
        {"threads", integer_or_null(report->threads)},
        {"groups", groups_json(report)},
    };
    json_t *whole = json_object();
    for (int i = 0; i < COUNT_OF(members); i++)
        whole = with_member(whole, members[i].key, members[i].value);
    return whole;
}

const char *plan_json(Context *context, const PlanReport *report) {
    const char *text = json_text(context, own_json(context, report_json(report)), JSON_REAL_PRECISION(6));
    return format_string(context, "%s\n", text);
}
