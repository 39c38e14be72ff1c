// The --plot: the losses by step, as SVG. Memory and the file stay small, however many steps there are.
#include "cli/cli.h"

#include "support/chart.h"
#include "support/file.h"

#include <inttypes.h>
#include <math.h>

enum { WIDTH = 690, HEIGHT = 330, MOST_DOTS = 60, LONGEST_TITLE = 64 };
// Positive losses that span more than this get a logarithmic axis.
static const double WIDEST_LINEAR_RATIO = 1000;

extern const char LOSS_PLOT_TEMPLATE[];

typedef struct {
    const LossPlot *plot;
    const char *path, *model;
    int64_t last_step;
    Text text;
    Scale steps, losses;
} LossChart;

static Bin joined(Bin a, Bin b) {
    return (Bin){a.count + b.count, a.step_sum + b.step_sum, a.loss_sum + b.loss_sum, fmin(a.least, b.least),
                 fmax(a.most, b.most)};
}

static void add_point(Curve *curve, int64_t step, double loss) {
    if (!isfinite(loss))
        return;
    curve->points++;
    curve->latest = loss;
    if (curve->count == MOST_BINS && curve->bins[curve->count - 1].count == curve->bins[0].count) {
        curve->count /= 2;
        for (int i = 0; i < curve->count; i++)
            curve->bins[i] = joined(curve->bins[2 * i], curve->bins[2 * i + 1]);
    }
    Bin point = {1, (double)step, loss, loss, loss};
    if (curve->count && curve->bins[curve->count - 1].count < curve->bins[0].count)
        curve->bins[curve->count - 1] = joined(curve->bins[curve->count - 1], point);
    else
        curve->bins[curve->count++] = point;
}

void plot_add(LossPlot *plot, const StepRecord *record) {
    int64_t step = record->result.step;
    if (step <= plot->last_step)
        return;
    plot->first_step = plot->first_step ? plot->first_step : step;
    plot->last_step = step;
    add_point(&plot->training, step, record->result.loss);
    if (record->evaluated)
        add_point(&plot->held_out, step, record->held_out_loss);
    if (record->result.skipped)
        add_point(&plot->skipped, step, 0);
}

static Scale loss_scale(const LossPlot *plot) {
    double least = INFINITY, most = -INFINITY;
    const Curve *curves[] = {&plot->training, &plot->held_out};
    for (int i = 0; i < COUNT_OF(curves); i++) {
        for (const Bin *each = curves[i]->bins; each < curves[i]->bins + curves[i]->count; each++) {
            least = fmin(least, each->least);
            most = fmax(most, each->most);
        }
    }
    return least > 0 && most > least * WIDEST_LINEAR_RATIO ? scale_logarithmic(least, most)
                                                           : scale_linear(least, most, 0);
}

static const char *x_text(const LossChart *chart, double step) {
    return chart_coordinate(chart->text.context, WIDTH * scale_fraction(&chart->steps, step));
}

static const char *x_of(const LossChart *chart, const Bin *bin) {
    return x_text(chart, bin->step_sum / (double)bin->count);
}

static const char *y_text(const LossChart *chart, double loss) {
    return chart_coordinate(chart->text.context, HEIGHT * (1 - scale_fraction(&chart->losses, loss)));
}

static const char *y_of(const LossChart *chart, const Bin *bin) {
    return y_text(chart, bin->loss_sum / (double)bin->count);
}

static void print_step_ticks(LossChart *chart) {
    for (int64_t tick = chart->steps.first; tick <= chart->steps.last; tick++) {
        double step = scale_tick(chart->text.context, &chart->steps, tick);
        const char *x = x_text(chart, step);
        text_printf(&chart->text,
                    "<line class=\"axis\" x1=\"%s\" x2=\"%s\" y1=\"%d\" y2=\"%d\"/>"
                    "<text x=\"%s\" y=\"%d\" text-anchor=\"middle\">%.0f</text>\n",
                    x, x, HEIGHT, HEIGHT + 5, x, HEIGHT + 19, step);
    }
}

// Along the highest losses, and back along the lowest.
static void print_range(LossChart *chart, const Curve *curve) {
    text_add(&chart->text, "<path class=\"range\" d=\"");
    for (int i = 0; i < 2 * curve->count; i++) {
        const Bin *bin = &curve->bins[i < curve->count ? i : 2 * curve->count - 1 - i];
        text_printf(&chart->text, "%c%s %s", i ? 'L' : 'M', x_of(chart, bin),
                    y_text(chart, i < curve->count ? bin->most : bin->least));
    }
    text_add(&chart->text, "Z\"/>\n");
}

static void print_curve(LossChart *chart, const Curve *curve, const char *name) {
    if (curve->count == 0)
        return;
    text_printf(&chart->text, "<path class=\"%s\" d=\"", name);
    for (int i = 0; i < curve->count; i++)
        text_printf(&chart->text, "%c%s %s", i ? 'L' : 'M', x_of(chart, &curve->bins[i]),
                    y_of(chart, &curve->bins[i]));
    text_add(&chart->text, "\"/>\n");
    for (int i = 0; curve->count <= MOST_DOTS && i < curve->count; i++)
        text_printf(&chart->text, "<circle class=\"%s\" cx=\"%s\" cy=\"%s\" r=\"3\"/>\n", name,
                    x_of(chart, &curve->bins[i]), y_of(chart, &curve->bins[i]));
}

static void print_skipped(LossChart *chart, const Curve *curve) {
    if (curve->count == 0)
        return;
    text_add(&chart->text, "<path class=\"skipped\" d=\"");
    for (int i = 0; i < curve->count; i++)
        text_printf(&chart->text, "M%s %dv-10", x_of(chart, &curve->bins[i]), HEIGHT);
    text_add(&chart->text, "\"/>\n");
}

// The program never sets a locale, so %g has a decimal point.
static const char *legend_of(Context *context, const LossPlot *plot) {
    Text text = {.context = context};
    text_printf(&text, "<tspan class=\"training\">&#9679; training, last %#.5g</tspan>",
                plot->training.latest);
    if (plot->held_out.count)
        text_printf(&text, "<tspan class=\"held-out\" dx=\"20\">&#9679; held-out, last %#.5g</tspan>",
                    plot->held_out.latest);
    if (plot->skipped.count)
        text_printf(&text,
                    "<tspan class=\"skipped\" dx=\"20\">| %" PRId64 " skipped, as f16 overflowed</tspan>",
                    plot->skipped.points);
    return text_string(&text);
}

static const char *notes_of(const LossChart *chart) {
    const LossPlot *plot = chart->plot;
    Text text = {.context = chart->text.context};
    if (plot->training.bins[0].count > 1)
        text_printf(&text, "; the mean and the range of each %" PRId64, plot->training.bins[0].count);
    if (plot->last_step < chart->last_step)
        text_printf(&text, "; stopped after %" PRId64 " of %" PRId64, plot->last_step, chart->last_step);
    return text_string(&text);
}

// The end of a long path says most.
static const char *title_of(Context *context, const char *path) {
    size_t length = strlen(path);
    const char *end = path + (length > LONGEST_TITLE ? length - LONGEST_TITLE : 0);
    while (end > path && (*end & 0xC0) == 0x80)
        end++;
    return format_string(context, "%s%s", end > path ? "&#8230;" : "", markup_escaped(context, end));
}

static void draw(Context *context, void *argument) {
    LossChart *chart = argument;
    const LossPlot *plot = chart->plot;
    chart->text.context = context;
    chart->steps = scale_linear((double)plot->first_step, (double)plot->last_step, 1);
    chart->losses = loss_scale(plot);
    chart_print_grid(&chart->text, &chart->losses, WIDTH, HEIGHT, "", "");
    print_step_ticks(chart);
    if (plot->training.bins[0].count > 1)
        print_range(chart, &plot->training);
    print_curve(chart, &plot->training, "training");
    print_curve(chart, &plot->held_out, "held-out");
    print_skipped(chart, &plot->skipped);
    const MarkupField fields[] = {{"model", title_of(context, chart->model)},
                                  {"legend", legend_of(context, plot)},
                                  {"plot", text_string(&chart->text)},
                                  {"notes", notes_of(chart)},
                                  {0}};
    const char *picture = markup_filled(context, LOSS_PLOT_TEMPLATE, fields);
    file_write(context, chart->path, (Bytes){picture, strlen(picture)});
}

void plot_save(const LossPlot *plot, const char *path, const char *model, int64_t last_step) {
    if (plot->training.count == 0) {
        fprintf(stderr, "note: there is no step to draw, so %s is not written\n", path);
        return;
    }
    hold_interrupts(path);
    run_reporting(draw, &(LossChart){plot, path, model, .last_step = last_step});
    release_interrupts();
}
