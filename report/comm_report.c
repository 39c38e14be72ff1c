#include "report/report.h"

#include <inttypes.h>

static const char *const LINK_KEYS[LINK_KINDS] = {"inside_node", "between_nodes"};

// A figure of the machine file that was measured.
typedef struct {
    const char *key, *unit;
    double value, unit_value;
} Figure;

typedef VEC(Figure) Figures;

static Figures measured_figures(Context *context, const MachineFit *fit) {
    Figures figures = {0};
    for (LinkKind kind = 0; kind < LINK_KINDS; kind++) {
        Link link = kind == LINK_INSIDE_NODE ? fit->machine.inside_node : fit->machine.between_nodes;
        Figure latency = {format_string(context, "%s.latency", LINK_KEYS[kind]), " us", link.latency, 1e-6};
        Figure bandwidth = {format_string(context, "%s.bandwidth", LINK_KEYS[kind]), " GB/s", link.bandwidth,
                            1e9};
        if (fit->links[kind].has_latency)
            VEC_PUSH(context, &figures, latency);
        if (fit->links[kind].has_bandwidth)
            VEC_PUSH(context, &figures, bandwidth);
    }
    if (fit->has_node_devices)
        VEC_PUSH(context, &figures, ((Figure){"node_devices", "", fit->machine.node_devices, 1}));
    return figures;
}

static int count_nodes(const CommTrials *trials) {
    int nodes = 0;
    for (int rank = 0; rank < mesh_ranks(trials->mesh); rank++)
        nodes += job_node(trials->session.job, rank) == rank;
    return nodes;
}

static void print_setup(Text *text, const char *comment, const CommReport *report) {
    const CommTrials *trials = &report->bench->trials;
    int nodes = count_nodes(trials);
    text_printf(text, "%s shardc bench-comm --device %s %s, with %s on %d node%s\n", comment,
                target_name(trials->target), mesh_flags(text->context, trials->mesh),
                job_size(trials->session.job) > 1 ? "processes" : "threads", nodes, nodes == 1 ? "" : "s");
}

static void print_fit(Text *text, const char *comment, const CommReport *report) {
    text_printf(text, "%s Measured:\n", comment);
    Figures figures = measured_figures(text->context, report->fit);
    VEC_EACH (figure, &figures)
        text_printf(text, "%s   %-24s %g%s\n", comment, figure->key, figure->value / figure->unit_value,
                    figure->unit);
    for (LinkKind kind = 0; kind < LINK_KINDS; kind++) {
        const LinkFit *link = &report->fit->links[kind];
        if (link->misfit == 0)
            continue;
        text_printf(text, "%s With %s, the planner's formula is within a factor of %.2f of every time.\n",
                    comment, LINK_KEYS[kind], link->misfit);
        if (!link->has_latency)
            text_printf(text, "%s Its latency takes smaller sizes to measure.\n", comment);
        if (!link->has_bandwidth)
            text_printf(text, "%s Its bandwidth takes larger sizes to measure.\n", comment);
    }
    text_printf(text, "%s All other figures are those of the machine '%s'.\n", comment, report->base->name);
}

static void print_heading(Text *text, const CommTiming *timing) {
    static const char format[] = "# %12s %12s %5s %11s %9s %9s %7s\n";
    text_printf(text, "#\n# %s on %s, in groups of %d\n", STEP_INFO[timing->kind].label,
                mesh_axis_name(timing->axis), timing->ranks);
    text_printf(text, format, "size", "count", "type", "time", "algbw", "busbw", "#wrong");
    text_printf(text, "# %12s %12s %17s %9s %9s\n", "(B)", "(elements)", "(us)", "(GB/s)", "(GB/s)");
}

const char *comm_report_text(Context *context, const CommReport *report) {
    Text text = {.context = context};
    print_setup(&text, "#", report);
    const CommTiming *previous = NULL;
    VEC_EACH (timing, &report->bench->timings) {
        if (!previous || previous->kind != timing->kind || previous->axis != timing->axis)
            print_heading(&text, timing);
        text_printf(&text, "  %12" PRId64 " %12" PRId64 " %5s %11.2f %9.2f %9.2f %7" PRId64 "\n",
                    timing->bytes, timing->count, dtype_name(DTYPE_F32), timing->seconds * 1e6,
                    algorithm_bandwidth(timing) / 1e9, bus_bandwidth(timing) / 1e9, timing->wrong);
        previous = timing;
    }
    if (report->fit) {
        text_add(&text, "#\n");
        print_fit(&text, "#", report);
    }
    return text_string(&text);
}

const char *comm_report_machine(Context *context, const CommReport *report) {
    static const char suffix[] = " with measured links";
    enum { LONGEST_EXTENDED_NAME = 100 };
    Machine machine = report->fit->machine;
    if (!ends_with(machine.name, suffix) && strlen(machine.name) <= LONGEST_EXTENDED_NAME)
        machine.name = format_string(context, "%s%s", machine.name, suffix);
    Text text = {.context = context};
    print_setup(&text, "//", report);
    print_fit(&text, "//", report);
    text_add(&text, machine_text(context, &machine, 9));
    return text_string(&text);
}

static json_t *timing_json(const CommTiming *timing) {
    return json_pack("{s:s, s:s, s:i, s:I, s:I, s:s, s:i, s:f, s:f, s:f, s:I}", "collective",
                     STEP_INFO[timing->kind].label, "mesh_axis", mesh_axis_name(timing->axis), "ranks",
                     timing->ranks, "bytes", (json_int_t)timing->bytes, "count", (json_int_t)timing->count,
                     "type", dtype_name(DTYPE_F32), "iterations", timing->iterations, "seconds",
                     timing->seconds, "algbw", algorithm_bandwidth(timing), "busbw", bus_bandwidth(timing),
                     "wrong", (json_int_t)timing->wrong);
}

static void add_fit(Context *context, json_t *machine, const CommReport *report) {
    add_member(context, machine, "base", json_string(report->base->name));
    json_t *measured = add_member(context, machine, "measured", json_object());
    Figures figures = measured_figures(context, report->fit);
    VEC_EACH (figure, &figures)
        add_member(context, measured, figure->key, json_real(figure->value));
    json_t *misfits = add_member(context, machine, "misfit", json_object());
    for (LinkKind kind = 0; kind < LINK_KINDS; kind++)
        if (report->fit->links[kind].misfit > 0)
            add_member(context, misfits, LINK_KEYS[kind], json_real(report->fit->links[kind].misfit));
}

const char *comm_report_json(Context *context, const CommReport *report) {
    const CommTrials *trials = &report->bench->trials;
    json_t *all = own_json(context, json_pack("{s:s}", "device", target_name(trials->target)));
    add_mesh(context, all, trials->mesh);
    add_member(context, all, "processes", json_integer(job_size(trials->session.job)));
    add_member(context, all, "nodes", json_integer(count_nodes(trials)));
    json_t *rows = add_member(context, all, "rows", json_array());
    VEC_EACH (timing, &report->bench->timings)
        add_item(context, rows, timing_json(timing));
    json_t *machine = add_member(context, all, "machine", report->fit ? json_object() : json_null());
    if (report->fit)
        add_fit(context, machine, report);
    return format_string(context, "%s\n", json_text(context, all, JSON_REAL_PRECISION(6)));
}
