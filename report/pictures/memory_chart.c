// A rank's memory over the step, as a stacked chart.
#include "report/report.h"

#include "support/chart.h"

#include <inttypes.h>
#include <sys/param.h>

// The areas are drawn on a square of this side. A GPU's update is a few steps, and still gets room for its
// name.
enum { SIDE = 1000, LEAST_WIDTH = 180, PASSES = 3 };

// From the bottom up.
static const MemoryKind STACK[MEMORY_KINDS] = {MEMORY_PARAMETERS, MEMORY_OPTIMIZER, MEMORY_CACHE,
                                               MEMORY_GRADIENTS, MEMORY_ACTIVATIONS};

// It shows the fullest of some steps, and starts where the one before ends.
typedef struct {
    double end;
    const int64_t *bytes;
} Column;

typedef struct {
    Text text;
    MemoryInUse *in_use;
    VEC(Column) columns;
    Scale scale;
    double unit; // in bytes
} Chart;

static int64_t stacked_bytes(const int64_t *bytes, int layers) {
    int64_t sum = 0;
    for (int i = 0; i < layers; i++)
        sum += bytes[STACK[i]];
    return sum;
}

// The first step of each pass, and the end. Checking ids is left out.
static void find_passes(const Executable *executable, int *starts) {
    int end = executable->steps.count, update = update_start(executable), first = end;
    VEC_EACH (segment, &executable->segments)
        if (segment->routine == ROUTINE_RUN || segment->routine == ROUTINE_STEP)
            first = MIN(first, segment->first_step);
    int backward = first;
    while (backward < update && executable->steps.items[backward].phase == PHASE_FORWARD)
        backward++;
    // A program without steps still holds its inputs.
    memcpy(starts, (int[]){first, first == end ? end + 1 : backward, update, end}, sizeof(int[PASSES + 1]));
    for (int pass = 1; pass <= PASSES; pass++)
        starts[pass] = MAX(starts[pass], starts[pass - 1]);
}

static void add_columns(Chart *chart, int first, int steps, double left, double width) {
    int count = MIN(steps, (int)width);
    for (int64_t column = 0; column < count; column++) {
        const int64_t *fullest = NULL;
        for (int64_t step = first + column * steps / count; step < first + (column + 1) * steps / count;
             step++)
            if (!fullest ||
                stacked_bytes(chart->in_use[step], MEMORY_KINDS) > stacked_bytes(fullest, MEMORY_KINDS))
                fullest = chart->in_use[step];
        VEC_PUSH(chart->text.context, &chart->columns,
                 (Column){left + width * (double)(column + 1) / count, fullest});
    }
}

// Gives their names and the lines between them.
static const char *add_passes(Chart *chart, const Executable *executable) {
    static const char *const names[PASSES] = {"forward", "backward", "update"};
    Context *context = chart->text.context;
    Text marks = {.context = context};
    int starts[PASSES + 1], spare = SIDE;
    find_passes(executable, starts);
    for (int pass = 0; pass < PASSES; pass++)
        spare -= starts[pass + 1] > starts[pass] ? LEAST_WIDTH : 0;
    double left = 0;
    for (int pass = 0; pass < PASSES; pass++) {
        int steps = starts[pass + 1] - starts[pass];
        if (steps == 0)
            continue;
        double width = LEAST_WIDTH + (double)spare * steps / (starts[PASSES] - starts[0]);
        add_columns(chart, starts[pass], steps, left, width);
        const char *x = chart_coordinate(context, 100 * left / SIDE);
        if (left > 0)
            text_printf(&marks, "<line class=\"pass\" x1=\"%s%%\" x2=\"%s%%\" y2=\"100%%\"/>", x, x);
        text_printf(&marks, "<text x=\"%s%%\" y=\"100%%\" dy=\"18\" text-anchor=\"middle\">%s</text>\n",
                    chart_coordinate(context, 100 * (left + width / 2) / SIDE), names[pass]);
        left += width;
    }
    return text_string(&marks);
}

static const char *height_text(const Chart *chart, int64_t bytes, int whole) {
    return chart_coordinate(chart->text.context,
                            whole * (1 - scale_fraction(&chart->scale, (double)bytes / chart->unit)));
}

// The lowest `layers` kinds together. Lower areas then cover its foot.
static void print_area(Chart *chart, int layers) {
    MemoryKind kind = STACK[layers - 1];
    int64_t most = 0;
    VEC_EACH (column, &chart->columns)
        most = MAX(most, column->bytes[kind]);
    if (most == 0)
        return;
    text_printf(&chart->text, "<path class=\"%s\" data-most=\"%" PRId64 "\" d=\"M0 %d",
                memory_kind_name(kind), most, SIDE);
    VEC_EACH (column, &chart->columns)
        text_printf(&chart->text, "V%sH%s", height_text(chart, stacked_bytes(column->bytes, layers), SIDE),
                    chart_coordinate(chart->text.context, column->end));
    text_printf(&chart->text, "V%dZ\"><title>%s: up to %s</title></path>\n", SIDE, memory_kind_name(kind),
                short_bytes(chart->text.context, most));
}

const char *memory_chart(Context *context, const PlanReport *report, const RankForecast *group) {
    static const char *const units[] = {" B", " KiB", " MiB", " GiB", " TiB"};
    Scenario scenario = workload_scenario(context, &report->workload, report->executable);
    scenario.chunk_tokens = report->forecast.chunk_tokens;
    Evaluation evaluation = scenario_evaluation(context, &scenario, group->ranks.items[0]);
    Chart chart = {{.context = context}, forecast_memory_in_use(context, &evaluation, group), .unit = 1};
    int unit = 0;
    for (; (double)group->peak_bytes >= 1024 * chart.unit && unit + 1 < COUNT_OF(units); unit++)
        chart.unit *= 1024;
    chart.scale = scale_linear(0, (double)group->peak_bytes / chart.unit, 0);
    const char *marks = add_passes(&chart, report->executable);

    text_add(&chart.text, "<svg class=\"chart\" role=\"img\" aria-label=\"Memory over the step\">\n");
    chart_print_grid(&chart.text, &chart.scale, 100, 100, "%", units[unit]);
    text_printf(&chart.text, "<svg viewBox=\"0 0 %d %d\" preserveAspectRatio=\"none\">\n", SIDE, SIDE);
    for (int layers = MEMORY_KINDS; layers > 0; layers--)
        print_area(&chart, layers);
    const char *peak = height_text(&chart, group->peak_bytes, 100);
    text_printf(&chart.text,
                "</svg>\n%s<line class=\"peak\" x2=\"100%%\" y1=\"%s%%\" y2=\"%s%%\"/>\n"
                "<text class=\"peak\" x=\"100%%\" y=\"%s%%\" dy=\"-6\" text-anchor=\"end\">allocated: "
                "%s</text>\n</svg>",
                marks, peak, peak, peak, short_bytes(context, group->peak_bytes));
    return text_string(&chart.text);
}
