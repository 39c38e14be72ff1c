// Fills page.html.
#include "report/pictures/diagram.h"

#include <inttypes.h>
#include <stdlib.h>

// Nobody reads a larger graph, and Graphviz would take minutes.
enum { MOST_DRAWN_BOXES = 1500, MOST_GROUP_ROWS = 16 };

extern const char PAGE_TEMPLATE[], PAGE_STYLE[];

// Transfers that differ only in the indices of their layers.
typedef struct {
    TensorTransfer transfer;
    const char *reason;
} TrafficRow;

static const char *bytes_markup(Context *context, int64_t bytes) {
    return format_string(context, "<data value=\"%" PRId64 "\" title=\"%" PRId64 " bytes\">%s</data>", bytes,
                         bytes, short_bytes(context, bytes));
}

static void print_traffic(Text *text, const Flow *flow, StepPart part) {
    Context *context = flow->context;
    VEC(TrafficRow *) rows = {0};
    Map known = {.context = context};
    int64_t total = 0;
    for (int i = 0; i <= flow->graph->ops.count; i++) {
        VEC_EACH (transfer, &flow->caused[part == PART_BACKWARD ? flow->graph->ops.count - i : i]) {
            if (transfer->part != part)
                continue;
            total += transfer->times * transfer->bytes;
            const char *pattern = transfer_reason(flow, transfer, NULL);
            const char *key = format_string(context, "%d %d %" PRId64 " %s", transfer->kind,
                                            transfer->mesh_axis, transfer->bytes, pattern);
            TrafficRow *row = map_get(&known, key);
            if (row) {
                row->transfer.times += transfer->times;
                row->reason = pattern;
                continue;
            }
            row = duplicate(context, &(TrafficRow){*transfer, transfer_reason(flow, transfer, "")}, 1,
                            sizeof *row);
            map_put(&known, key, row);
            VEC_PUSH(context, &rows, row);
        }
    }
    if (rows.count == 0)
        return;
    text_printf(text,
                "<tbody id=\"%s\"><tr class=\"part\"><th colspan=\"3\">%s</th><th "
                "class=\"number\">%s</th><th></th></tr>\n",
                step_part_name(part), step_part_name(part), bytes_markup(context, total));
    VEC_EACH (row, &rows) {
        const TensorTransfer *transfer = &(*row)->transfer;
        text_printf(text,
                    "<tr><td class=\"kind\">%s on %s</td><td class=\"number\">%s</td><td class=\"number "
                    "times\">%" PRId64
                    "</td><td class=\"number total\">%s</td><td class=\"why\">%s</td></tr>\n",
                    STEP_INFO[transfer->kind].label, mesh_axis_name(transfer->mesh_axis),
                    bytes_markup(context, transfer->bytes), transfer->times,
                    bytes_markup(context, transfer->times * transfer->bytes),
                    markup_escaped(context, (*row)->reason));
    }
    text_add(text, "</tbody>\n");
}

static const char *traffic_rows(const Flow *flow) {
    Text text = {.context = flow->context};
    for (StepPart part = 0; part < STEP_PARTS; part++)
        print_traffic(&text, flow, part);
    return text.length ? text_string(&text) : "<tbody><tr><td colspan=\"5\">None.</td></tr></tbody>";
}

static const char *memory_items(Context *context, const RankForecast *group) {
    Text text = {.context = context};
    for (MemoryKind kind = 0; kind < MEMORY_KINDS; kind++)
        if (group->memory[kind])
            text_printf(&text,
                        "<li id=\"%s\"><span class=\"swatch %s\"></span><span>%s <b>%s</b></span></li>\n",
                        memory_kind_name(kind), memory_kind_name(kind), memory_kind_name(kind),
                        bytes_markup(context, group->memory[kind]));
    return text_string(&text);
}

static const char *legend_items(Context *context) {
    Text text = {.context = context};
    for (const PlacementLook *look = PLACEMENT_LEGEND; look < PLACEMENT_LEGEND + PLACEMENT_LOOKS; look++)
        text_printf(
            &text,
            "<li><span class=\"swatch\" style=\"background: %s; border-color: %s\"></span><span><b>%s</b>: "
            "%s</span></li>\n",
            look->fill, look->line, look->name, look->meaning);
    return text_string(&text);
}

static const char *group_rows(Context *context, const PlanReport *report) {
    Text text = {.context = context};
    int count = report->forecast.groups.count;
    for (int i = 0; i < count && i < MOST_GROUP_ROWS; i++) {
        const RankForecast *group = &report->forecast.groups.items[i];
        text_printf(&text,
                    "<tr><td>%s</td><td class=\"number\">%s</td><td class=\"number\">%s</td><td "
                    "class=\"number\">%s</td></tr>\n",
                    plan_ranks_text(context, &group->ranks), bytes_markup(context, group->peak_bytes),
                    bytes_markup(context, report->collectives[i].bytes),
                    short_seconds(context, group->seconds.compute + group->seconds.exposed));
    }
    if (count > MOST_GROUP_ROWS)
        text_printf(&text, "<tr><td colspan=\"4\">and %d more sets of ranks</td></tr>\n",
                    count - MOST_GROUP_ROWS);
    return text_string(&text);
}

static const char *room_markup(Context *context, const PlanReport *report) {
    int64_t limit = report->workload.memory_limit;
    if (!limit)
        return "";
    return format_string(context,
                         report->forecast.peak_bytes > limit ? ", which <strong>does not fit</strong> in %s"
                                                             : ", of %s",
                         short_bytes(context, limit));
}

static const char *time_items(Context *context, const PlanReport *report) {
    const char *first =
        format_string(context, "<li>%s <b>%s</b> a prediction for %s</li>",
                      report->tokens ? "Prompt" : "Time", short_seconds(context, report->forecast.seconds),
                      markup_escaped(context, report->workload.machine.name));
    if (!report->tokens)
        return first;
    return format_string(context, "%s\n<li id=\"token\">Token <b>%s</b> %s</li>", first,
                         short_seconds(context, report->token_seconds), plan_tokens_text(context, report));
}

static const char *graph_markup(const Flow *flow, const char *path, double seconds) {
    Diagram diagram = diagram_create(flow);
    int drawn = 0;
    for (int i = 0; i < diagram.boxes.count; i++)
        drawn += diagram.boxes.items[i].drawn_as == i;
    if (drawn > MOST_DRAWN_BOXES)
        throw_error(
            flow->context,
            "the graph of %s has %d boxes once its repeats are folded, which is more than a page's limit of "
            "%d; compile --emit dot has no limit",
            path, drawn, MOST_DRAWN_BOXES);
    return graphviz_layout(flow->context, diagram_dot(&diagram, NULL), seconds);
}

const char *picture_page(Context *context, const PlanReport *report, const Graph *forward, const char *path,
                         double seconds) {
    const Executable *executable = report->executable;
    const RankForecast *fullest = report->forecast.groups.items;
    while (fullest->peak_bytes != report->forecast.peak_bytes)
        fullest++;
    Flow flow = flow_create(context, report, forward);
    const char *graph = graph_markup(&flow, path, seconds), *dims = plan_dims_text(context, report);
    Text lines = {.context = context};
    print_shard_lines(&lines, executable);
    const MarkupField fields[] = {
        {"style", PAGE_STYLE},
        {"model", markup_escaped(context, path)},
        {"work", plan_work_name(&executable->recipe)},
        {"flags", markup_escaped(context, report->flags)},
        {"dims", markup_escaped(context, dims)},
        {"ranks", format_string(context, "%d", mesh_ranks(executable->mesh))},
        {"mesh", mesh_text(context, executable->mesh, "", " ", " &#215; ")},
        {"peak", bytes_markup(context, report->forecast.peak_bytes)},
        {"room", room_markup(context, report)},
        {"traffic", bytes_markup(context, report->collectives[0].bytes)},
        {"collectives", format_string(context, "%" PRId64 " collective%s", report->collectives[0].times,
                                      report->collectives[0].times == 1 ? "" : "s")},
        {"times", time_items(context, report)},
        {"fullest", format_string(context, "%d", fullest->ranks.items[0])},
        {"chart", memory_chart(context, report, fullest)},
        {"memory", memory_items(context, fullest)},
        {"legend", legend_items(context)},
        {"graph", graph},
        {"graph_width",
         format_string(context, "%ld", strtol(graph + strcspn(graph, "0123456789"), NULL, 10))},
        {"transfers", traffic_rows(&flow)},
        {"groups", group_rows(context, report)},
        {"lines", lines.length ? markup_escaped(context, text_string(&lines)) : "# The model has no layers."},
        {"version", SHARDC_VERSION},
        {0},
    };
    return markup_filled(context, PAGE_TEMPLATE, fields);
}
